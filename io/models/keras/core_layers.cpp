// Dense and embedding layers, reshaping, and the layers that only act while training.
#include <algorithm>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

Values dense(const Call& call) {
  const Index units = call["units"].integer();
  const Tensor product = matmul(call.x(), call.weight("kernel", {call.x().extent(-1), units}));
  return call.masked(call.activate(plus(product, call.weight("bias", {units}))));
}

Values embedding(const Call& call) {
  const Tensor ids = call.x();
  const Tensor table = call.weight("embeddings", {call["input_dim"].integer(), call["output_dim"].integer()});
  call.lowering.indices.push_back(ids.id);
  return {
      {take(table, ids, 0), call["mask_zero"].is_set() ? 1.0 - equal(ids, scalar_like(ids, 0)) : Tensor{}}};
}

Values masking(const Call& call) {
  const Tensor x = call.x();
  const Tensor differs =
      1.0 - equal(x, call.constant(call["mask_value"] ? call["mask_value"] : Json{Json::number}));
  const Tensor mask = less(scalar_like(x, 0), sum(differs, {-1}));
  return {{gate(mask_for(mask, x), x), mask}};
}

Values flatten(const Call& call) {
  const Tensor x = call.x();
  const bool channels_first = call["data_format"].text == "channels_first" && x.rank() > 2;
  return {{reshape(channels_first ? move_axis(x, 1, x.rank() - 1) : x, {x.extent(0), -1})}};
}

Values reshape_layer(const Call& call) {
  Shape shape = call["target_shape"].integers();
  shape.insert(shape.begin(), call.x().extent(0));
  return {{reshape(call.x(), shape)}};
}

Values permute(const Call& call) {
  Indices order = call["dims"].integers();
  order.insert(order.begin(), 0);
  return {{transpose(call.x(), order)}};
}

Values repeat_vector(const Call& call) {
  const Tensor x = call.x();
  return {{broadcast_to(reshape(x, {x.extent(0), 1, x.extent(-1)}),
                        {x.extent(0), call["n"].integer(), x.extent(-1)})}};
}

// Keras 3 returns the very object that it was given, where Keras 2 makes another.
Values unchanged(const Call& call, Tensor result) {
  if (!call.dialect().keras3()) return call.masked(result);
  Value value = call.inputs().front();
  value.tensor = result;
  return {value};
}

// Dropout, noise and augmentation are the identity outside training.
Tensor outside_training(const Call& call) {
  if (call.scope.training == true)
    call.lowering.note(
        "layers that are called with training=True add no noise to this loss, though they do in "
        "Keras's evaluate()");
  return call.x();
}

Values dropout(const Call& call) {
  const Tensor x = outside_training(call);
  return unchanged(call, call["noise_shape"] ? x : call.dropout(x, call["rate"].number_or(0)));
}

Values noise(const Call& call) { return unchanged(call, outside_training(call)); }

Values augmentation(const Call& call) { return {{outside_training(call)}}; }

Values identity(const Call& call) {
  Values values = call.inputs();
  if (!call.dialect().keras3())
    for (Value& value : values) value = {value.tensor};
  return values;
}

Values activity_regularization(const Call& call) {
  // The description may also repeat the factors as an activity_regularizer, which lower() applies.
  if (!call["activity_regularizer"]) {
    Json regulariser;
    regulariser.set("config", call.layer.config);
    call.penalize_activity(regulariser, call.x());
  }
  return call.inputs();
}

}  // namespace

void add_core_layers(Rules& rules) {
  rules["Dense"] = {dense, [](const Json& config, const Dialect&) { return with_bias({"kernel"}, config); }};
  rules["Embedding"] = {embedding,
                        [](const Json&, const Dialect&) { return std::vector<std::string>{"embeddings"}; }};
  rules["Masking"] = {masking};
  rules["Flatten"] = {flatten};
  rules["Reshape"] = {reshape_layer};
  rules["Permute"] = {permute};
  rules["RepeatVector"] = {repeat_vector};
  rules["Dropout"] = {dropout};
  rules["ActivityRegularization"] = {activity_regularization};
  rules["InputLayer"] = {[](const Call& call) { return call.inputs(); }};
  rules["Identity"] = {identity};
  for (const char* name : {"AlphaDropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D",
                           "SpatialDropout2D", "SpatialDropout3D"})
    rules[name] = {noise};
  for (const char* name : {"AugMix",
                           "CutMix",
                           "MixUp",
                           "RandAugment",
                           "RandomBrightness",
                           "RandomColorDegeneration",
                           "RandomColorJitter",
                           "RandomContrast",
                           "RandomElasticTransform",
                           "RandomErasing",
                           "RandomFlip",
                           "RandomGaussianBlur",
                           "RandomGrayscale",
                           "RandomHeight",
                           "RandomHue",
                           "RandomInvert",
                           "RandomPerspective",
                           "RandomPosterization",
                           "RandomRotation",
                           "RandomSaturation",
                           "RandomSharpness",
                           "RandomShear",
                           "RandomTranslation",
                           "RandomWidth",
                           "RandomZoom"})
    rules[name] = {augmentation};
}

}  // namespace lossland::io::keras
