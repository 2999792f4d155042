// Convolution, pooling, padding, cropping and resizing, in one to three dimensions.
#include <algorithm>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/networks/layers/resampling.hpp"

namespace lossland::io::keras {
namespace {

constexpr Index kMaxExtent = Index{1} << 24;

// A layer's input, seen as an image.
struct Image {
  const Call& call;
  Tensor x;
  Index rank;
  bool channels_last;

  Image(const Call& of, Index dimensions)
      : call(of), x(of.x()), rank(dimensions), channels_last(of["data_format"].text != "channels_first") {
    if (x.rank() != rank + 2)
      refuse("it needs {} axes besides the batch, but its input has {}", rank + 1, x.rank() - 1);
    if (x.size() == 0) refuse("its input of shape {} is empty", to_string(x.shape()));
  }

  Index axis(Index dimension) const { return dimension + (channels_last ? 1 : 2); }
  Index extent(Index dimension) const { return x.extent(axis(dimension)); }
  Index channel_axis() const { return channels_last ? rank + 1 : 1; }
  Index channels() const { return x.extent(channel_axis()); }

  // An option with one entry per dimension, or one for all.
  Indices each(std::string_view key, Index least = 1) const {
    Indices values = call[key] ? call[key].integers() : Indices{least};
    if (values.size() == 1) values.resize(rank, values.front());
    const auto fits = [&](Index value) { return value >= least && value <= kMaxExtent; };
    if (std::ssize(values) != rank || !std::all_of(values.begin(), values.end(), fits))
      refuse("its {} is not valid", key);
    return values;
  }

  Tensor finish(Tensor y) const {
    const Tensor bias = call.weight("bias", {y.extent(channel_axis())});
    return call.activate(bias ? y + layers::along_axis(bias, y, channel_axis()) : y);
  }
};

Index dilated(Index window, Index dilation) { return (window - 1) * dilation + 1; }

// TensorFlow puts the odd entry of `same` padding at the end. Theano pads the start by the window alone.
layers::Sliding sliding(const Image& image, const Shape& window, const Indices& strides, bool pooling) {
  layers::Sliding result{strides, image.each("dilation_rate"), {}, {}, image.channels_last};
  const std::string padding = image.call["padding"].text_or("valid");
  for (Index d = 0; d < image.rank; ++d) {
    const Index reach = dilated(window[d], result.dilations[d]), n = image.extent(d);
    Index before = 0, after = 0;
    if (padding == "same") {
      const Index total = std::max<Index>((ceil_div(n, strides[d]) - 1) * strides[d] + reach - n, 0);
      const Index theano = !pooling ? reach / 2 : reach > 2 && reach % 2 == 1 ? reach - 2 : reach - 1;
      before = image.call.dialect().theano() ? theano : total / 2;
      after = std::max<Index>(total - before, 0);
    } else if (padding == "causal" || padding == "full") {
      before = reach - 1;
      after = padding == "full" ? before : 0;
    } else if (padding != "valid") {
      refuse("its padding '{}' is not supported", padding);
    }
    result.pad_before.push_back(before);
    result.pad_after.push_back(after);
  }
  return result;
}

// Keras stores (window..., a, b); the result is (b, a, window...).
Tensor channels_to_front(Tensor kernel) {
  Indices order = index_range(kernel.rank() - 2);
  order.insert(order.begin(), {kernel.rank() - 1, kernel.rank() - 2});
  return transpose(kernel, order);
}

Shape kernel_shape(Shape window, Index a, Index b) {
  window.insert(window.end(), {a, b});
  return window;
}

// Theano convolves where the other back ends correlate.
Tensor full_kernel(const Image& image, const Shape& window, Index a, Index b) {
  Tensor kernel = image.call.weight("kernel", kernel_shape(window, a, b));
  if (image.call.dialect().theano())
    for (Index d = 0; d < image.rank; ++d) kernel = slice(kernel, d, window[d] - 1, window[d], -1);
  return channels_to_front(kernel);
}

Tensor convolution(const Image& image) {
  const Shape window = image.each("kernel_size");
  const Index groups = image.call["groups"].integer_or(1);
  if (groups < 1) refuse("its groups is not valid");
  const Tensor kernel =
      full_kernel(image, window, image.channels() / groups, image.call["filters"].integer());
  return image.finish(
      layers::convolution(image.x, kernel, sliding(image, window, image.each("strides"), false), groups));
}

Tensor per_channel(const Image& image) {
  const Shape window = image.each("kernel_size");
  const Index multiplier = image.call["depth_multiplier"].integer_or(1);
  const char* role = image.call.has_weight("kernel") ? "kernel" : "depthwise_kernel";
  const Tensor stored = image.call.weight(role, kernel_shape(window, image.channels(), multiplier));
  const Tensor kernel = channels_to_front(reshape(stored, kernel_shape(window, 1, -1)));
  return layers::convolution(image.x, kernel, sliding(image, window, image.each("strides"), false),
                             image.channels());
}

Tensor depthwise(const Image& image) { return image.finish(per_channel(image)); }

Tensor separable(const Image& image) {
  const Tensor y = per_channel(image);
  const Shape shape =
      kernel_shape(Shape(image.rank, 1), y.extent(image.channel_axis()), image.call["filters"].integer());
  const Tensor kernel = channels_to_front(image.call.weight("pointwise_kernel", shape));
  return image.finish(layers::convolution(y, kernel, {.channels_last = image.channels_last}));
}

Tensor transposed(const Image& image) {
  const Call& call = image.call;
  const Shape window = image.each("kernel_size");
  const std::string padding = call["padding"].text_or("valid");
  if (padding != "same" && padding != "valid") refuse("its padding '{}' is not supported", padding);
  const Indices extra = image.each("output_padding", 0);
  layers::Sliding slide{image.each("strides"), image.each("dilation_rate"), {}, {}, image.channels_last};
  for (Index d = 0; d < image.rank; ++d) {
    const Index reach = dilated(window[d], slide.dilations[d]), stride = slide.strides[d];
    // What is cut from the full result, (n - 1) stride + reach.
    Index cut = padding == "same" ? reach - stride : std::min<Index>(reach - stride, 0);
    if (call["output_padding"]) cut = (padding == "same" ? reach / 2 * 2 : 0) - extra[d];
    slide.pad_before.push_back(call.dialect().theano() && padding == "same" ? reach / 2
                                                                            : std::max<Index>(cut, 0) / 2);
    slide.pad_after.push_back(cut - slide.pad_before.back());
  }
  const Tensor kernel = full_kernel(image, window, call["filters"].integer(), image.channels());
  return image.finish(layers::transposed_convolution(image.x, kernel, slide));
}

Tensor pool(const Image& image, bool maximum) {
  const Shape window = image.each("pool_size");
  const layers::Sliding slide =
      sliding(image, window, image.call["strides"] ? image.each("strides") : window, true);
  return maximum ? layers::max_pool(image.x, window, slide) : layers::average_pool(image.x, window, slide);
}

Tensor global_pool(const Image& image, bool maximum) {
  Indices axes;
  for (Index d = 0; d < image.rank; ++d) axes.push_back(image.axis(d));
  const bool keep = image.call["keepdims"].is_set();
  if (maximum) return reduce_max(image.x, axes, keep);
  const Tensor mask = image.call.mask();
  if (!mask || image.rank != 1) return mean(image.x, axes, keep);
  Shape shape{image.x.extent(0), 1, 1};
  shape[axes.front()] = -1;
  const Tensor counted = reshape(mask, shape);
  return sum(gate(counted, image.x), axes, keep) / sum(counted, axes, keep);
}

// Amounts are one number, one per dimension, or a pair per dimension; in one dimension, just the pair.
Tensor pad_or_crop(const Image& image, const char* key, Index sign) {
  const Json& amounts = image.call[key];
  Indices before(image.x.rank()), after(image.x.rank());
  for (Index d = 0; d < image.rank; ++d) {
    const bool nested = image.rank > 1 ? std::ssize(amounts.items) == image.rank : amounts.items.size() == 1;
    const Indices pair = (nested ? amounts.items[d] : amounts).integers();
    if (pair.empty() || pair.size() > 2) refuse("its {} is not valid", key);
    before[image.axis(d)] = sign * pair.front();
    after[image.axis(d)] = sign * pair.back();
  }
  return pad(image.x, before, after);
}

layers::Resampling resampling(const Call& call, const std::string& method) {
  using layers::Interpolation;
  static const std::map<std::string, Interpolation> kMethods = {{"nearest", Interpolation::nearest},
                                                                {"bilinear", Interpolation::linear},
                                                                {"bicubic", Interpolation::cubic},
                                                                {"lanczos3", Interpolation::lanczos3},
                                                                {"lanczos5", Interpolation::lanczos5}};
  if (!kMethods.contains(method)) refuse("its interpolation '{}' is not supported", method);
  return {.interpolation = kMethods.at(method),
          .rounding = layers::Rounding::half_up,
          .cubic_coefficient = -0.5,
          .exclude_outside = true,
          .antialias = call["antialias"].is_set()};
}

Tensor upsampling(const Image& image) {
  const Indices size = image.each("size");
  const std::string method = image.call["interpolation"].text_or("nearest");
  layers::Resampling how = resampling(image.call, method);
  // TensorFlow 1 did not align the centres of pixels.
  const Dialect& dialect = image.call.dialect();
  if (method != "nearest" &&
      (dialect.theano() || (dialect.version < Version{2, 3} && dialect.name.ends_with("-tf"))))
    refuse(
        "the file does not tell how Keras {} aligned its pixels; load it in the Keras that you use and save "
        "it again",
        dialect.name);
  if (dialect.standalone()) how.alignment = layers::Alignment::asymmetric;
  Tensor y = image.x;
  for (Index d = 0; d < image.rank; ++d)
    y = method == "nearest" ? layers::repeat(y, image.axis(d), size[d])
                            : layers::resample(y, image.axis(d), image.extent(d) * size[d], how);
  return y;
}

Shape target_size(const Call& call) {
  const Shape size{call["height"].integer(), call["width"].integer()};
  if (std::min(size[0], size[1]) < 1 || std::max(size[0], size[1]) > kMaxExtent)
    refuse("its size is not valid");
  return size;
}

Tensor centre(const Image& image, const Shape& size) {
  Tensor y = image.x;
  for (Index d = 0; d < 2; ++d) y = slice(y, image.axis(d), (image.extent(d) - size[d]) / 2, size[d]);
  return y;
}

Tensor resize(const Image& image, bool crop_to_aspect) {
  const Shape size = target_size(image.call);
  Tensor y = image.x;
  if (crop_to_aspect)
    y = centre(image, {std::clamp<Index>(image.extent(1) * size[0] / size[1], 1, image.extent(0)),
                       std::clamp<Index>(image.extent(0) * size[1] / size[0], 1, image.extent(1))});
  const layers::Resampling how = resampling(image.call, image.call["interpolation"].text_or("bilinear"));
  for (Index d = 0; d < 2; ++d) y = layers::resample(y, image.axis(d), size[d], how);
  return y;
}

Tensor center_crop(const Image& image) {
  const Shape size = target_size(image.call);
  return image.extent(0) >= size[0] && image.extent(1) >= size[1] ? centre(image, size) : resize(image, true);
}

Tensor random_crop(const Image& image) {
  if (target_size(image.call) == Shape{image.extent(0), image.extent(1)}) return image.x;
  if (image.call.dialect().version < Version{2, 7} || image.call.dialect().keras3())
    refuse("what it does outside training differs between versions of Keras; use CenterCrop in its place");
  return resize(image, true);
}

Rule on_image(Index rank, std::function<Tensor(const Image&)> lower, std::vector<std::string> kernels = {}) {
  Rule rule{
      [rank, lower = std::move(lower)](const Call& call) { return Values{{lower(Image(call, rank))}}; }};
  if (!kernels.empty())
    rule.weights = [kernels = std::move(kernels)](const Json& config, const Dialect& dialect) {
      const bool renamed = dialect.keras3() && kernels.back() == "depthwise_kernel";
      return with_bias(renamed ? std::vector<std::string>{"kernel"} : kernels, config);
    };
  return rule;
}

}  // namespace

void add_spatial_layers(Rules& rules) {
  for (const Index rank : {1, 2, 3}) {
    const std::string d = std::to_string(rank) + "D";
    rules["Conv" + d] = on_image(rank, convolution, {"kernel"});
    rules["Conv" + d + "Transpose"] = on_image(rank, transposed, {"kernel"});
    for (const bool maximum : {false, true}) {
      const std::string name = (maximum ? "MaxPooling" : "AveragePooling") + d;
      rules[name] = on_image(rank, [maximum](const Image& image) { return pool(image, maximum); });
      rules["Global" + name] =
          on_image(rank, [maximum](const Image& image) { return global_pool(image, maximum); });
    }
    rules["ZeroPadding" + d] =
        on_image(rank, [](const Image& image) { return pad_or_crop(image, "padding", 1); });
    rules["Cropping" + d] =
        on_image(rank, [](const Image& image) { return pad_or_crop(image, "cropping", -1); });
    rules["UpSampling" + d] = on_image(rank, upsampling);
    if (rank == 3) continue;
    rules["DepthwiseConv" + d] = on_image(rank, depthwise, {"depthwise_kernel"});
    rules["SeparableConv" + d] = on_image(rank, separable, {"depthwise_kernel", "pointwise_kernel"});
  }
  rules["GlobalAveragePooling1D"].mask_place = 1;
  rules["Resizing"] = on_image(
      2, [](const Image& image) { return resize(image, image.call["crop_to_aspect_ratio"].is_set()); });
  rules["CenterCrop"] = on_image(2, center_crop);
  rules["RandomCrop"] = on_image(2, random_crop);
}

}  // namespace lossland::io::keras
