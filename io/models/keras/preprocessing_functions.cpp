// The preprocess_input functions of keras.applications, where a Lambda layer calls one. Applied directly to a
// tensor, they are stored as plain operations instead.
#include <algorithm>

#include "io/models/keras/call.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io::keras {
namespace {

Values preprocess_input(const Call& call) {
  const Tensor x = call.x();
  const std::optional<std::string> mode = stock_preprocessing(call.layer.config);
  if (mode == "none") return {{x}};
  if (mode == "tf") return {{x / 127.5 - 1.0}};
  if (mode != "caffe" && mode != "torch") refuse("its function is not supported");
  // Without this argument the layout is a global setting, which the file lacks but the image's shape shows.
  const std::string format = call["arguments"]["data_format"].text;
  const Index axis = (format.empty() ? x.extent(-1) != 3 : format == "channels_first") ? 1 : x.rank() - 1;
  if (x.rank() != 4 || x.extent(axis) != 3) refuse("preprocess_input needs images with three channels");
  const auto per_channel = [&](std::vector<double> values) {
    return layers::along_axis(x.graph->constant(Array({3}, std::move(values))), x, axis);
  };
  if (mode == "torch")
    return {{(x / 255 - per_channel({0.485, 0.456, 0.406})) / per_channel({0.229, 0.224, 0.225})}};
  // Caffe's networks take the channels as blue, green, red.
  return {{slice(x, axis, 2, 3, -1) - per_channel({103.939, 116.779, 123.68})}};
}

}  // namespace

std::optional<std::string> stock_preprocessing(const Json& config) {
  static const std::map<std::string, std::vector<std::string>> kModules = {
      {"caffe", {"imagenet_utils", "resnet", "resnet50", "vgg16", "vgg19"}},
      {"none", {"convnext", "efficientnet", "efficientnet_v2", "mobilenet_v3", "regnet", "resnet_rs"}},
      {"tf",
       {"inception_resnet_v2", "inception_v3", "mobilenet", "mobilenet_v2", "nasnet", "resnet_v2",
        "xception"}},
      {"torch", {"densenet"}}};
  // Keras 3 names the function. Keras 2 stores its bytecode beside its module, which has no other function
  // of a tensor.
  const Json& function = config["function"];
  if (function.kind == Json::object && function["config"].text != "preprocess_input") return std::nullopt;
  const std::string& module = (function.kind == Json::object ? function : config)["module"].text;
  const std::size_t dot = module.rfind('.');
  const std::string package = module.substr(0, dot), name = module.substr(dot + 1);
  const bool is_stock = package.ends_with(".applications") &&
                        (package.starts_with("keras.") || package.starts_with("tf_keras.") ||
                         package.starts_with("tensorflow.python.keras."));
  for (const auto& [mode, names] : kModules)
    if (is_stock && std::ranges::count(names, name) > 0) return config["arguments"]["mode"].text_or(mode);
  return std::nullopt;
}

void add_preprocessing_functions(Rules& rules) { rules["Lambda"] = {preprocess_input}; }

}  // namespace lossland::io::keras
