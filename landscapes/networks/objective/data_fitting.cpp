#include "landscapes/networks/objective/data_fitting.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <numeric>

#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/objective/own_scaling.hpp"

namespace lossland {
namespace {

using graph::NodeId;
using graph::Op;
using graph::Tensor;

// Whether `flat` is `shape` with some neighbouring axes merged.
bool is_flattening(const Shape& flat, const Shape& shape) {
  const Indices coarse = row_major_strides(flat), fine = row_major_strides(shape);
  return std::includes(fine.begin(), fine.end(), coarse.begin(), coarse.end(), std::greater());
}

template <class Named>
std::string names_of(const std::vector<Named>& inputs) {
  std::string names;
  for (const Named& input : inputs) names += (names.empty() ? "'" : ", '") + input.name + "'";
  return names;
}

const DataInput& data_for(const ModelInput& input, const Model& model, const Dataset& data) {
  if (model.inputs.size() == 1 && data.inputs.size() == 1) return data.inputs[0];
  for (const DataInput& candidate : data.inputs) {
    if (candidate.name == input.name) return candidate;
  }
  refuse("{}: there is no input named '{}'. The model takes {}; store each as /inputs/<name> in an HDF5 file",
         data.source, input.name, names_of(model.inputs));
}

Index samples_per_read(const Column& column) {
  return 1 + (Index{1} << 16) / std::max<Index>(element_count(column.sample_shape()), 1);
}

Array read_range(const Column& column, Index begin, Index end) {
  Indices samples(end - begin);
  std::iota(samples.begin(), samples.end(), begin);
  return column.read(samples);
}

// The exponent field of a double: 0 for zero, and kNotFinite for infinity and NaN.
constexpr int kNotFinite = 0x7ff;
int exponent_of(double value) {
  return static_cast<int>(std::bit_cast<std::uint64_t>(value) >> 52) & kNotFinite;
}

int largest_exponent(const Array& values) {
  const auto* const floats = std::get_if<std::span<const float>>(&values.numbers());
  if (floats == nullptr) {
    int largest = 0;
    for (const double value : values.to_doubles()) largest = std::max(largest, exponent_of(value));
    return largest;
  }
  // Magnitudes are ordered as their bits are, with NaN last. The compiler vectorises the loop over the lanes.
  std::array<std::int32_t, 16> lanes{};
  const auto bits = [&](std::size_t i) { return std::bit_cast<std::int32_t>((*floats)[i]) & INT32_MAX; };
  std::size_t i = 0;
  for (; i + lanes.size() <= floats->size(); i += lanes.size())
    for (std::size_t lane = 0; lane < lanes.size(); ++lane)
      lanes[lane] = std::max(lanes[lane], bits(i + lane));
  for (; i < floats->size(); ++i) lanes[0] = std::max(lanes[0], bits(i));
  return exponent_of(std::bit_cast<float>(std::ranges::max(lanes)));
}

struct Magnitudes {
  bool are_finite = true;
  bool have_outliers = false;
};

// The largest magnitude is that of all numbers. The median is estimated from some in each block.
Magnitudes magnitudes_of(const Column& column) {
  constexpr Index kProbesPerBlock = 256;
  constexpr int kOutlierBits = 10;
  if (column.dtype() == Dtype::uint8) return {};
  std::mutex mutex;
  std::vector<Index> counts(kNotFinite + 1);
  int largest = 0;
  parallel_ranges(column.samples(), samples_per_read(column), [&](Index begin, Index end) {
    const Array values = read_range(column, begin, end);
    const int exponent = largest_exponent(values);
    const std::lock_guard lock(mutex);
    largest = std::max(largest, exponent);
    for (Index i = 0; i < values.size(); i += (values.size() / kProbesPerBlock) | 1)
      ++counts[exponent_of(values[i])];
  });
  counts[0] = 0;
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  const Index median = std::ranges::lower_bound(counts, (counts.back() + 1) / 2) - counts.begin();
  return {largest<kNotFinite, counts.back()> 0 && largest - median >= kOutlierBits};
}

void check_numbers(const Column& column, Index vocabulary, const std::string& source) {
  for_each_sample(column, [&](Index sample, ConstSpan values) {
    for (const double value : values) {
      if (!std::isfinite(value)) {
        refuse(
            "{}: the inputs of sample {} hold {}, which is not a finite number. Remove the sample or fill in "
            "the value",
            source, sample, std::isnan(value) ? "NaN" : "infinity");
      }
      if (vocabulary > 0 &&
          (value < 0 || value >= static_cast<double>(vocabulary) || value != std::floor(value))) {
        refuse(
            "{}: sample {} holds the token {}, outside the model's range of whole numbers from 0 to {}. "
            "Encode the data with the model's own vocabulary",
            source, sample, value, vocabulary - 1);
      }
    }
  });
}

// The first or last axis of x, of those longer than 1, that has `channels` entries.
std::optional<Index> channel_axis(Tensor x, Index channels) {
  const Shape shape = without_ones(x.shape());
  if (shape.empty() || (shape.front() != channels && shape.back() != channels)) return std::nullopt;
  if (shape.size() > 1 && shape.front() == shape.back()) {
    refuse(
        "--mean and --std give {} values, and a sample of shape {} could have its channels first or last. "
        "Normalise the data itself instead",
        channels, to_string(x.shape()));
  }
  const auto& all = x.shape();
  return shape.front() == channels ? std::find(all.begin(), all.end(), channels) - all.begin()
                                   : all.rend() - std::find(all.rbegin(), all.rend(), channels) - 1;
}

Tensor preprocess(Tensor raw, const Shape& shape, double scale, const Preprocessing& steps,
                  const std::string& source) {
  const Index channels = std::max(std::ssize(steps.mean), std::ssize(steps.std));
  if (std::count(steps.std.begin(), steps.std.end(), 0) > 0) refuse("--std cannot be 0");
  // A model that takes flat vectors no longer shows where the channels are, but the data does.
  Tensor x = fit_shape(raw, shape);
  if (channels > 1 && !channel_axis(x, channels)) x = raw;
  const auto per_channel = [&](const Doubles& values, double usual) {
    if (values.size() <= 1) return scalar_like(x, values.empty() ? usual : values[0]);
    const std::optional<Index> axis = channel_axis(x, std::ssize(values));
    if (!axis || std::ssize(values) != channels) {
      refuse(
          "{}: --mean or --std gives {} values, but a sample has the shape {}. Give one value, or one for "
          "each channel",
          source, values.size(), to_string(raw.shape()));
    }
    return layers::along_axis(x.graph->constant(Array({channels}, values)), x, *axis);
  };
  return fit_shape((x * scale - per_channel(steps.mean, 0)) / per_channel(steps.std, 1), shape);
}

// Grey image files get three equal channels where the model needs colour, as torchvision and Keras load them.
Tensor in_model_colours(Tensor raw, const DataInput& given, const Shape& shape) {
  if (given.white == 0 || raw.extent(-1) != 1 || fit_shape(raw, shape)) return raw;
  return broadcast_to(raw, {raw.extent(0), raw.extent(1), 3});
}

// Over all numbers of all samples.
struct Moments {
  double root_mean_square = 0, largest = 0;
};

Moments moments_of(const Column& column) {
  Moments moments;
  double squares = 0;
  for_each_sample(column, [&](Index, ConstSpan values) {
    for (const double value : values) {
      squares += value * value;
      moments.largest = std::max(moments.largest, value);
    }
  });
  const Index count = column.samples() * element_count(column.sample_shape());
  moments.root_mean_square = std::sqrt(squares / static_cast<double>(count));
  return moments;
}

// A scale that a model remembers may be meant for images of the other bit depth.
void check_bit_depth(double scale, const DataInput& given, const std::string& source) {
  const bool too_large =
      given.white == 65535 && scale == 1.0 / 255 && moments_of(*given.column).largest > 255;
  if (too_large || (given.white == 255 && scale == 1.0 / 65535))
    refuse(
        "{} holds images with values up to {}, but the scale 1/{:.0f} is meant for another bit depth. Give "
        "--scale 1/{}",
        source, given.white, 1 / scale, given.white);
}

// Pixels are brought into [0, 1], unless the model or the data shows that this would be wrong.
double default_scale(graph::Graph& graph, const Model& model, const ModelInput& input, const DataInput& given,
                     const std::string& source) {
  // The statistics of training data and the data at hand may differ by this factor.
  constexpr double kAgreement = 1.5;
  const Column& column = *given.column;
  const double white = given.white > 0 ? given.white : column.dtype() == Dtype::uint8 ? 255 : 1;
  if (white == 1) return 1;
  const OwnScaling own = own_scaling(graph, model, input.node);
  if (own.trained_size > 0 && model.preprocessing.mean.empty() && model.preprocessing.std.empty()) {
    const double ratio = moments_of(column).root_mean_square / own.trained_size;
    if (ratio < kAgreement && ratio > 1 / kAgreement) return 1;
  }
  if (own.expects_raw_pixels || holds_flags(column)) {
    refuse(
        "{} holds {} values, which are divided by {} by default, but {}. Give --scale 1 to pass them on as "
        "they are, or --scale 1/{}",
        source, white == 255 ? "uint8" : "16-bit", white,
        own.expects_raw_pixels
            ? fmt::format("the model scales '{}' itself, as one that takes 0 to {} does", input.name, white)
            : "they are all 0 or 1, as flags are",
        white);
  }
  return 1 / white;
}

}  // namespace

Index vocabulary_of(const graph::Graph& graph, NodeId input) {
  std::vector<bool> carries(graph.size());
  carries[input] = true;
  Index rows = 0;
  for (NodeId id = input + 1; id < graph.size(); ++id) {
    const auto& [op, from] = std::tie(graph[id].op, graph[id].operands);
    if (op == Op::reshape || op == Op::view || op == Op::floor || op == Op::round)
      carries[id] = carries[from[0]];
    if (op == Op::select) carries[id] = carries[from[1]] || carries[from[2]];
    if (op == Op::take && carries[from[1]] && (rows == 0 || graph[from[0]].shape[0] < rows))
      rows = graph[from[0]].shape[0];
  }
  return rows;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Tensor fit_shape(Tensor x, const Shape& shape) {
  if (x.size() != element_count(shape)) return {};
  const Shape from = without_ones(x.shape()), to = without_ones(shape);
  if (is_flattening(from, to) || is_flattening(to, from)) return reshape(x, shape);
  if (x.rank() != std::ssize(shape)) return {};
  const Tensor first = move_axis(x, -1, 0), last = move_axis(x, 0, -1);
  return first.shape() == shape ? first : last.shape() == shape ? last : Tensor{};
}

void for_each_sample(const Column& column, const std::function<void(Index, ConstSpan)>& visit) {
  const Index size = element_count(column.sample_shape()), block = samples_per_read(column);
  for (Index first = 0; first < column.samples(); first += block) {
    const Index count = std::min(block, column.samples() - first);
    const Doubles values = read_range(column, first, first + count).to_doubles();
    for (Index i = 0; i < count; ++i) visit(first + i, ConstSpan(values).subspan(i * size, size));
  }
}

bool holds_only_bits(const Column& column) {
  const auto are_bits = [](ConstSpan values) {
    return std::ranges::all_of(values, [](double value) { return value == 0 || value == 1; });
  };
  // The first sample settles it for most data, which may be large.
  bool bits = are_bits(column.read(Indices{0}).to_doubles());
  if (bits) for_each_sample(column, [&](Index, ConstSpan values) { bits = bits && are_bits(values); });
  return bits;
}

bool holds_flags(const Column& column) {
  bool ones = false;
  if (holds_only_bits(column))
    for_each_sample(column,
                    [&](Index, ConstSpan values) { ones = ones || std::ranges::count(values, 1) > 0; });
  return ones;
}

FittedInputs fit_inputs(graph::Graph& graph, const Model& model, const Dataset& data) {
  FittedInputs fitted{.preprocessing = model.preprocessing};
  for (const ModelInput& input : model.inputs) {
    const DataInput& given = data_for(input, model, data);
    const ColumnPtr& column = given.column;
    const Shape& shape = graph[input.node].shape;
    const Tensor raw = graph.sample_input(column->sample_shape()), x = in_model_colours(raw, given, shape);
    if (!fit_shape(x, shape)) {
      refuse(
          "{}: a sample has the shape {} ({} numbers), but the model's input '{}' has the shape {} ({} "
          "numbers). Use data of the size that the model was made for",
          data.source, to_string(raw.shape()), raw.size(), input.name, to_string(shape),
          element_count(shape));
    }
    const Index vocabulary = vocabulary_of(*model.graph, input.node);
    const Magnitudes magnitudes = vocabulary > 0 ? Magnitudes{} : magnitudes_of(*column);
    if (vocabulary > 0 || !magnitudes.are_finite) check_numbers(*column, vocabulary, data.source);
    fitted.columns.push_back(column);
    fitted.raw.push_back(raw);
    if (input.integer || vocabulary > 0) {
      fitted.prepared.push_back(fit_shape(x, shape));
      continue;
    }
    fitted.has_outliers = fitted.has_outliers || magnitudes.have_outliers;
    const double scale = model.preprocessing.scale ? *model.preprocessing.scale
                                                   : default_scale(graph, model, input, given, data.source);
    check_bit_depth(scale, given, data.source);
    fitted.prepared.push_back(preprocess(x, shape, scale, model.preprocessing, data.source));
    // One remembered scale cannot stand for the defaults of several inputs.
    if (model.inputs.size() == 1) fitted.preprocessing.scale = scale;
  }
  return fitted;
}

Preprocessing standardization(const Model& model, const Dataset& table) {
  const Column& column = *table.inputs.at(0).column;
  const Shape& taken = (*model.graph)[model.inputs.at(0).node].shape;
  const std::size_t groups = without_ones(taken).size() > 1 ? 1 : element_count(column.sample_shape());
  // Welford's update is exact for a constant column, and loses nothing to a large mean.
  std::vector<double> mean(groups), deviation(groups);
  double count = 0;
  for_each_sample(column, [&](Index, ConstSpan values) {
    for (std::size_t first = 0; first < values.size(); first += groups) {
      const double weight = 1 / ++count;
      for (std::size_t group = 0; group < groups; ++group) {
        const double value = values[first + group], step = value - mean[group];
        mean[group] += step * weight;
        deviation[group] += step * (value - mean[group]);
      }
    }
  });
  for (double& spread : deviation) spread = spread > 0 ? std::sqrt(spread / count) : 1;
  // One-hot inputs stay 0 or 1, since standardising would make those of a rare category huge.
  std::size_t input = 0;
  for (const auto& categories : table.encoding.categories) {
    for (std::size_t i = input; groups > 1 && i < input + categories.size(); ++i)
      std::tie(mean[i], deviation[i]) = std::pair(0, 1);
    input += std::max<std::size_t>(categories.size(), 1);
  }
  return {1, mean, deviation};
}

}  // namespace lossland
