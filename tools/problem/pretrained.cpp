#include "tools/problem/pretrained.hpp"

#include <algorithm>
#include <regex>

namespace lossland {
namespace {

namespace fs = std::filesystem;

// An unpacked Keras model has a config.json too.
bool holds_model(const Path& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::is_regular_file(folder / name, ignored); };
  return (has("config.json") && !has("model.weights.h5")) || has("adapter_config.json");
}

bool is_hub_name(const std::string& name) {
  constexpr std::size_t kLongestName = 256;
  static const std::regex kName(R"(\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?)");
  static const std::regex kFile(R"(.*\.(h5|hdf5|keras|onnx|safetensors|npz|json|pt|pth|bin|ckpt))");
  std::error_code ignored;
  return name.size() <= kLongestName && std::regex_match(name, kName) && !std::regex_match(name, kFile) &&
         !fs::exists(*Path(name).begin(), ignored);
}

}  // namespace

bool names_pretrained_model(const std::string& name) {
  std::error_code ignored;
  const auto is_checkpoint = [](const Path& folder) {
    return folder.filename().string().starts_with("checkpoint") && holds_model(folder);
  };
  return is_hub_name(name) || holds_model(name) ||
         std::ranges::any_of(fs::directory_iterator(name, ignored), is_checkpoint);
}

bool asks_for_pretrained_model(const Settings& settings) {
  if (!settings.declares("model") || settings.has("function")) return false;
  if (settings.has("model")) return names_pretrained_model(settings.text("model"));
  return settings.declares("trajectory") && settings.has("trajectory") &&
         names_pretrained_model(settings.texts("trajectory").back());
}

}  // namespace lossland
