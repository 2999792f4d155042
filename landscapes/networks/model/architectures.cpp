#include "landscapes/networks/model/architectures.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "landscapes/core/error.hpp"
#include "landscapes/networks/model/network_builder.hpp"

namespace lossland {
namespace {

using graph::Tensor;

constexpr Index kMaxLayers = 2000;
constexpr Index kMaxClasses = 1'000'000;
constexpr Index kDefaultClasses = 10;

// 0 unless all of `text` is a positive whole number.
Index positive_number(std::string_view text) {
  Index value = 0;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end && value > 0 ? value : 0;
}

// "56" of "resnet56-noskip".
std::string_view depth_text(std::string_view name) {
  name.remove_prefix(std::string_view("resnet").size());
  if (name.ends_with("-noskip")) name.remove_suffix(std::string_view("-noskip").size());
  return name;
}

const Shape& sample_shape(std::string_view name, const Dataset& data) {
  if (data.inputs.size() != 1) {
    refuse("{} takes one input, but {} has {}. Use a model file with as many inputs.", name, data.source,
           data.inputs.size());
  }
  return data.inputs.front().column->sample_shape();
}

// Colour channels are few; failing that, images tend to be square and larger than they are deep.
bool has_channels_last(const Shape& shape) {
  constexpr Index kColours = 4;
  if ((shape[0] <= kColours) != (shape[2] <= kColours)) return shape[2] <= kColours;
  if (shape[1] == shape[2] || shape[0] == shape[1]) return shape[1] != shape[2];
  return shape[2] < shape[0];
}

// As CxHxW.
Shape image_shape(std::string_view name, const Dataset& data) {
  const Shape& shape = sample_shape(name, data);
  if (shape.size() == 3) return has_channels_last(shape) ? Shape{shape[2], shape[0], shape[1]} : shape;
  if (shape.size() == 2) return {1, shape[0], shape[1]};
  if (shape.size() == 1) {
    const Index side = std::llround(std::sqrt(shape[0]));
    if (side * side == shape[0]) return {1, side, side};
  }
  refuse(
      "{} takes images (HxW, CxHxW or HxWxC), but a sample of {} has shape {}. Try mlp:{}-200-200-CLASSES.",
      name, data.source, to_string(shape), element_count(shape));
}

Index output_count(std::string_view name, const Dataset& data, std::optional<LossKind> loss) {
  if (!data.targets) refuse("{} needs labels or target values, but {} has none.", name, data.source);
  const Index per_sample = element_count(data.targets->sample_shape());
  if (per_sample != 1) return per_sample;
  const Array targets = data.targets->read(index_range(data.samples()));
  if (loss ? *loss != LossKind::cross_entropy : !targets.is_integer()) return 1;
  double largest = 1;
  for (Index i = 0; i < targets.size(); ++i) largest = std::max(largest, targets[i]);
  if (largest >= kMaxClasses) {
    refuse("{} has the label {}, but {} takes at most {} classes. Number them from 0, or use --loss mse.",
           data.source, largest, name, kMaxClasses);
  }
  return static_cast<Index>(largest) + 1;
}

Indices layer_widths(std::string_view name) {
  Indices widths;
  for (std::size_t start = std::string_view("mlp:").size(); start <= name.size();) {
    const std::size_t end = std::min(name.find('-', start), name.size());
    widths.push_back(positive_number(name.substr(start, end - start)));
    start = end + 1;
  }
  if (widths.size() < 2 || std::ssize(widths) > kMaxLayers ||
      std::count(widths.begin(), widths.end(), 0) > 0) {
    refuse("{} is not an MLP: give 2 to {} positive widths, inputs first, as in mlp:784-200-200-10.", name,
           kMaxLayers);
  }
  return widths;
}

Tensor mlp(NetworkBuilder& net, std::string_view name, const Dataset* data) {
  const Indices widths = layer_widths(name);
  const Shape shape = data ? sample_shape(name, *data) : Shape{widths.front()};
  if (element_count(shape) != widths.front()) {
    refuse("{} takes {} inputs, but a sample of {} has {}. Start the name with mlp:{}-.", name,
           widths.front(), data->source, element_count(shape), element_count(shape));
  }
  Tensor x = graph::reshape(net.input(shape), {1, -1});
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    x = net.dense(fmt::format("fc{}", layer), x, widths[layer]);
    if (layer + 1 < widths.size()) x = net.activate(net.normalize(fmt::format("bn{}", layer), x));
  }
  return x;
}

Tensor lenet(NetworkBuilder& net, const Shape& image, Index outputs) {
  constexpr Index kSmallestSide = 16;
  if (std::min(image[1], image[2]) < kSmallestSide) {
    refuse("lenet needs images of at least {0}x{0} pixels, but these have {1}x{2}. Try resnet8 or an MLP.",
           kSmallestSide, image[1], image[2]);
  }
  Tensor x = net.input(image);
  x = net.activate_and_pool(net.normalize("bn1", net.convolution("conv1", x, {.channels = 6, .side = 5})));
  x = net.activate_and_pool(net.normalize("bn2", net.convolution("conv2", x, {.channels = 16, .side = 5})));
  x = graph::reshape(x, {1, -1});
  x = net.activate(net.normalize("bn3", net.dense("fc1", x, 120)));
  x = net.activate(net.normalize("bn4", net.dense("fc2", x, 84)));
  return net.dense("fc3", x, outputs);
}

// He et al. 2016 for CIFAR: three stages of 16, 32 and 64 channels, with 1x1 convolutions on the shortcuts
// that change shape.
Tensor resnet(NetworkBuilder& net, std::string_view name, const Shape& image, Index outputs) {
  const Index depth = positive_number(depth_text(name));
  if (depth < 8 || depth % 6 != 2 || depth > kMaxLayers) {
    refuse("There is no {}: the depth must be 6n + 2, from 8 to {}, such as 20, 32, 56 or 110.", name,
           kMaxLayers);
  }
  const bool skip = !name.ends_with("-noskip");
  const Index blocks = depth / 6;
  const bool bare = !net.normalizes_activations();
  // Without normalisation, each block would double the variance.
  const double branch_gain = skip && bare ? 1 / std::sqrt(3.0 * static_cast<double>(blocks)) : 1;
  const auto layer = [&](const std::string& convolution, const std::string& norm, Tensor x,
                         NetworkBuilder::Convolution shape) {
    shape.padding = shape.side / 2;
    shape.bias = bare;
    return net.normalize(norm, net.convolution(convolution, x, shape));
  };

  Tensor x = net.activate(layer("conv1", "bn1", net.input(image), {.channels = 16}));
  for (Index stage = 0; stage < 3; ++stage) {
    for (Index block = 0; block < blocks; ++block) {
      const std::string prefix = fmt::format("layer{}.{}.", stage + 1, block);
      const Index channels = Index{16} << stage;
      const Index stride = stage > 0 && block == 0 ? 2 : 1;
      Tensor y =
          net.activate(layer(prefix + "conv1", prefix + "bn1", x, {.channels = channels, .stride = stride}));
      y = layer(prefix + "conv2", prefix + "bn2", y, {.channels = channels, .gain = branch_gain});
      if (skip && stride > 1) {
        x = layer(prefix + "downsample.0", prefix + "downsample.1", x,
                  {.channels = channels, .side = 1, .stride = stride});
      }
      x = net.activate(skip ? y + x : y);
    }
  }
  return net.dense("fc", graph::mean(x, {2, 3}), outputs);
}

}  // namespace

bool is_architecture(std::string_view name) {
  if (name == "lenet" || name.starts_with("mlp:")) return true;
  return name.starts_with("resnet") &&
         depth_text(name).find_first_not_of("0123456789") == std::string_view::npos;
}

Model make_architecture(std::string_view name, const Dataset* data, const ArchitectureOptions& options) {
  if (!is_architecture(name))
    refuse("There is no architecture {}. Choose from {}.", name, kArchitectureNames);
  const bool is_resnet = name.starts_with("resnet");
  const char* usual_normalization = is_resnet ? "batch" : "none";
  NetworkBuilder net(options.normalization.empty() ? usual_normalization : options.normalization,
                     options.activation.empty() ? "relu" : options.activation);
  if (name.starts_with("mlp:")) {
    if (options.normalization == "instance") {
      refuse("Instance normalisation averages over positions, which {} lacks. Try --normalization layer.",
             name);
    }
    return net.finish(mlp(net, name, data), options.seed);
  }
  const Shape usual_image = is_resnet ? Shape{3, 32, 32} : Shape{1, 28, 28};
  const Shape image = data ? image_shape(name, *data) : usual_image;
  const Index outputs = data ? output_count(name, *data, options.loss) : kDefaultClasses;
  return net.finish(is_resnet ? resnet(net, name, image, outputs) : lenet(net, image, outputs), options.seed);
}

}  // namespace lossland
