#include "landscapes/networks/objective/data_fitting.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/reals.hpp"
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

ColumnPtr column_for(const ModelInput& input, const Model& model, const Dataset& data) {
  if (model.inputs.size() == 1 && data.inputs.size() == 1) return data.inputs[0].column;
  for (const DataInput& candidate : data.inputs) {
    if (candidate.name == input.name) return candidate.column;
  }
  refuse("{}: there is no input named '{}'. The model takes {}; store each as /inputs/<name> in an HDF5 file",
         data.source, input.name, names_of(model.inputs));
}

// The rows of the smallest table that an input is looked up in; 0 if there is none.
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

Index samples_per_read(const Column& column) {
  return 1 + (Index{1} << 16) / std::max<Index>(element_count(column.sample_shape()), 1);
}

Array read_range(const Column& column, Index begin, Index end) {
  Indices samples(end - begin);
  std::iota(samples.begin(), samples.end(), begin);
  return column.read(samples);
}

// Much quicker than looking for the sample at fault.
bool is_finite(const Column& column) {
  if (column.dtype() == Dtype::uint8 || column.dtype() == Dtype::int64) return true;
  std::atomic<bool> finite = true;
  parallel_ranges(column.samples(), samples_per_read(column), [&](Index begin, Index end) {
    const Array values = read_range(column, begin, end);
    const auto* const floats = std::get_if<std::span<const float>>(&values.numbers());
    if (floats != nullptr ? !std::isfinite(dot(*floats, *floats))
                          : !all_finite(std::get<ConstSpan>(values.as(Dtype::float64).numbers())))
      finite = false;
  });
  return finite;
}

void check_numbers(const Column& column, Index vocabulary, const std::string& source) {
  if (vocabulary == 0 && is_finite(column)) return;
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
  const auto per_channel = [&](const Vector& values, double usual) {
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

}  // namespace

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
    const Vector values = read_range(column, first, first + count).to_doubles();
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
    const ColumnPtr column = column_for(input, model, data);
    const Shape& shape = graph[input.node].shape;
    const Tensor raw = graph.sample_input(column->sample_shape());
    if (!fit_shape(raw, shape)) {
      refuse(
          "{}: a sample has the shape {} ({} numbers), but the model's input '{}' has the shape {} ({} "
          "numbers). Use data of the size that the model was made for",
          data.source, to_string(raw.shape()), raw.size(), input.name, to_string(shape),
          element_count(shape));
    }
    const Index vocabulary = vocabulary_of(*model.graph, input.node);
    check_numbers(*column, vocabulary, data.source);
    fitted.columns.push_back(column);
    fitted.raw.push_back(raw);
    if (input.integer || vocabulary > 0) {
      fitted.prepared.push_back(fit_shape(raw, shape));
      continue;
    }
    if (column->dtype() == Dtype::uint8 && !model.preprocessing.scale) {
      const std::string doubt =
          expects_raw_pixels(graph, model, input.node)
              ? fmt::format("the model scales '{}' itself, as one that takes 0 to 255 does", input.name)
          : holds_flags(*column) ? "they are all 0 or 1, as flags are"
                                 : "";
      if (!doubt.empty())
        refuse(
            "{} holds uint8 values, which are divided by 255 by default, but {}. Give --scale 1 to pass them "
            "on as they are, or --scale 1/255",
            data.source, doubt);
    }
    const double scale = model.preprocessing.scale.value_or(column->dtype() == Dtype::uint8 ? 1.0 / 255 : 1);
    fitted.prepared.push_back(preprocess(raw, shape, scale, model.preprocessing, data.source));
    // One remembered scale cannot stand for the defaults of several inputs.
    if (model.inputs.size() == 1) fitted.preprocessing.scale = scale;
  }
  return fitted;
}

}  // namespace lossland
