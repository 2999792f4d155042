#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

constexpr double kDefaultEpsilon = 1e-3;

// The extents of x on `axes`: alone, and with 1 on every other axis.
struct Extents {
  Shape own, broadcast;

  Extents(Tensor x, const Indices& axes) : broadcast(x.rank(), 1) {
    for (const Index axis : axes) own.push_back(broadcast[axis] = x.extent(axis));
  }
};

std::vector<std::string> affine_weights(const Json& config, const Dialect& /*dialect*/) {
  const bool rms = config["rms_scaling"].is_set();
  std::vector<std::string> roles;
  if (config["scale"].flag_or(true) || rms) roles.emplace_back("gamma");
  if (config["center"].flag_or(true) && !rms) roles.emplace_back("beta");
  return roles;
}

Tensor affine(const Call& call, Tensor x, const Indices& axes) {
  const Extents extents(x, axes);
  if (const Tensor gamma = call.weight("gamma", extents.own)) x = x * reshape(gamma, extents.broadcast);
  if (const Tensor beta = call.weight("beta", extents.own)) x = x + reshape(beta, extents.broadcast);
  return x;
}

Values batch_normalization(const Call& call) {
  const Index axis = call.axis(call["axis"]);
  const Shape shape{call.x().extent(axis)};
  if (call.scope.training == true && call.layer.trainable)
    refuse(
        "it is called with training=True, so Keras never uses its stored statistics. Rebuild the model "
        "without that argument, and give --batch-norm batch");
  // Keras 2 leaves padded steps out of the statistics from version 2.12 on, but not in its fused kernel for
  // images.
  const Tensor x = call.x(), mask = call.mask();
  const bool uses_mask =
      mask && mask.rank() == x.rank() - 1 &&
      (call.dialect().keras3() || (call.dialect().version >= Version{2, 12} && x.rank() < 4));
  return call.masked(layers::batch_norm(x, {.scale = call.weight("gamma", shape),
                                            .shift = call.weight("beta", shape),
                                            .mean = call.weight("moving_mean", shape),
                                            .variance = call.weight("moving_variance", shape),
                                            .axis = axis,
                                            .epsilon = call["epsilon"].number_or(kDefaultEpsilon),
                                            .momentum = 1 - call["momentum"].number_or(0.99),
                                            .mask = uses_mask ? mask_for(mask, x) : Tensor{}}));
}

Values layer_normalization(const Call& call) {
  const Tensor x = call.x();
  const Indices axes = call.axes(call["axis"]);
  const double epsilon = call["epsilon"].number_or(kDefaultEpsilon);
  if (!call["rms_scaling"].is_set())
    return call.masked(affine(call, layers::standardize(x, axes, epsilon), axes));
  // Despite its name, this divides by the standard deviation.
  const Tensor variance = mean(power(x - mean(x, axes, true), 2), axes, true);
  return call.masked(affine(call, x / sqrt(variance + epsilon), axes));
}

Values group_normalization(const Call& call) {
  const Tensor x = call.x();
  if (call.inputs().front().mask && !call.dialect().keras3()) refuse("a masked input is not supported");
  const Index axis = call.axis(call["axis"]);
  const Index groups = call["groups"].integer() == -1 ? x.extent(axis) : call["groups"].integer();
  if (groups < 1 || x.extent(axis) % groups != 0)
    refuse("{} channels do not form {} groups", x.extent(axis), groups);
  Shape grouped = x.shape();
  grouped[axis] /= groups;
  grouped.insert(grouped.begin() + axis, groups);
  Indices within = index_range(x.rank() + 1);
  std::erase_if(within, [&](Index other) { return other == 0 || other == axis; });
  const Tensor standard =
      layers::standardize(reshape(x, grouped), within, call["epsilon"].number_or(kDefaultEpsilon));
  return call.masked(affine(call, reshape(standard, x.shape()), {axis}));
}

Values rms_normalization(const Call& call) {
  const Tensor x = call.x();
  const Indices axes = call.axes(call["axis"]);
  const Tensor scale = call.weight("scale", Extents(x, axes).own);
  return {{x / sqrt(mean(x * x, axes, true) + call["epsilon"].number_or(1e-6)) * scale}};
}

Values unit_normalization(const Call& call) {
  return call.masked(unit_length(call.x(), call.axes(call["axis"]), call.dialect().keras3() ? 1e-24 : 1e-12));
}

// A mask ends at a preprocessing layer of Keras 2.
Values preprocessed(const Call& call, Tensor result) {
  return call.dialect().keras3() ? call.masked(result) : Values{{result}};
}

Values normalization(const Call& call) {
  const Tensor x = call.x();
  const Extents extents(x, call["axis"] ? call.axes(call["axis"]) : Indices{});
  const auto statistic = [&](const char* role) {
    const Tensor values = call.has_weight(role) ? call.weight(role, extents.own) : call.constant(call[role]);
    return reshape(broadcast_to(values, extents.own), extents.broadcast);
  };
  const Tensor centre = statistic("mean");
  const Tensor deviation = maximum(sqrt(statistic("variance")), scalar_like(x, 1e-7));
  return preprocessed(call, call["invert"].is_set() ? centre + x * deviation : (x - centre) / deviation);
}

Values rescaling(const Call& call) {
  const Tensor scaled = call.x() * call.constant(call["scale"]);
  return preprocessed(call, call["offset"].is_set() ? scaled + call.constant(call["offset"]) : scaled);
}

}  // namespace

void add_normalization_layers(Rules& rules) {
  using Roles = std::vector<std::string>;
  rules["BatchNormalization"] = {batch_normalization, [](const Json& config, const Dialect& dialect) {
                                   Roles roles = affine_weights(config, dialect);
                                   roles.insert(roles.end(), {"moving_mean", "moving_variance"});
                                   return roles;
                                 }};
  rules["BatchNormalization"].mask_place = 2;
  // What TensorFlow 1.13 called it, and what several devices make of it.
  rules["BatchNormalizationV1"] = rules["SyncBatchNormalization"] = rules["BatchNormalization"];
  rules["LayerNormalization"] = {layer_normalization, affine_weights};
  rules["GroupNormalization"] = {group_normalization, affine_weights};
  rules["RMSNormalization"] = {rms_normalization, [](const Json&, const Dialect&) { return Roles{"scale"}; }};
  rules["UnitNormalization"] = {unit_normalization};
  rules["Normalization"] = {normalization, [](const Json& config, const Dialect&) {
                              return config["mean"] ? Roles{} : Roles{"mean", "variance", "count"};
                            }};
  rules["Rescaling"] = {rescaling};
}

}  // namespace lossland::io::keras
