#include "io/models/keras/saved_file.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "io/arrays/bytes.hpp"
#include "io/arrays/zip_archive.hpp"
#include "io/models/keras/keras.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace keras {
namespace {

constexpr const char* kConfigMember = "config.json";
constexpr const char* kWeightsMember = "model.weights.h5";
// from_keras() adds this member, since it knows the backend that Keras leaves unrecorded.
constexpr const char* kBackendMember = "backend.txt";

// Python writes Infinity, -Infinity and NaN, which JSON lacks. They become objects for unwrap_python_types().
std::string wrap_nonfinite_numbers(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords = {"-Infinity", "Infinity", "NaN"};
  std::string wrapped;
  bool in_string = false;
  while (!text.empty()) {
    const auto starts_here = [&](std::string_view word) { return text.starts_with(word); };
    const auto word = in_string ? kWords.end() : std::ranges::find_if(kWords, starts_here);
    std::size_t length = in_string && text.front() == '\\' ? 2 : 1;
    if (word != kWords.end()) {
      wrapped += fmt::format(R"({{"__float__":"{}"}})", *word);
      length = word->size();
    } else {
      wrapped += text.substr(0, length);
      in_string ^= text.front() == '"';
    }
    text.remove_prefix(std::min(length, text.size()));
  }
  return wrapped;
}

void unwrap_python_types(Json& json) {
  for (Json& item : json.items) unwrap_python_types(item);
  if (const Json& word = json["__float__"]) {
    json = {.kind = Json::number, .value = std::strtod(word.text.c_str(), nullptr), .key = json.key};
    return;
  }
  const std::string& type = json["class_name"].text;
  if (type != "__tuple__" && type != "__numpy__" && type != "__tensor__" && type != "TensorShape") return;
  Json content = json["items"] ? json["items"] : json["config"]["value"];
  content.key = json.key;
  json = std::move(content);
}

Json parse_config(const std::string& text, const std::string& file) {
  Json json = parse_json(wrap_nonfinite_numbers(text), file);
  unwrap_python_types(json);
  return json;
}

Dialect dialect_of(const std::string& version, const std::string& backend, bool is_archive) {
  Dialect dialect{version, {}, backend};
  const char* const end = version.data() + version.size();
  const char* const dot = std::from_chars(version.data(), end, dialect.version.major).ptr;
  if (dot != end) std::from_chars(dot + 1, end, dialect.version.minor);
  if (is_archive && !dialect.keras3()) dialect.backend = "tensorflow";
  dialect.marks_shared_layers = is_archive || (dialect.version >= Version{2, 5} && !dialect.keras3());
  return dialect;
}

bool lists_layers(const hdf5::Group& group) {
  return group.has_attribute("layer_names") || group.has_attribute("layer_names0");
}

bool numbers_weights(const hdf5::Group& root) {
  const std::vector<std::string> children = root.children();
  return root.has_group("vars") && std::any_of(children.begin(), children.end(), [](const std::string& name) {
           return name.starts_with("layers") || name.starts_with("_layer_checkpoint_dependencies");
         });
}

SavedFile open_hdf5(const Path& path) {
  const hdf5::Group root = hdf5::open(path);
  const hdf5::Group weights = root.has_group("model_weights") ? root.group("model_weights") : root;
  const auto text = [&](const std::string& name) {
    return root.has_attribute(name) ? root.text(name) : weights.has_attribute(name) ? weights.text(name) : "";
  };
  const auto config = [&](const std::string& name) {
    return root.has_attribute(name) ? parse_config(root.text(name), path.string()) : Json{};
  };
  return {path.string(),
          dialect_of(text("keras_version"), text("backend"), false),
          config("model_config"),
          config("training_config"),
          weights,
          lists_layers(weights),
          root.has_group("optimizer_weights") ? listed_names(root.group("optimizer_weights"), "weight_names")
                                              : std::vector<std::string>{}};
}

SavedFile open_archive(const Path& path) {
  const ZipArchive archive(path);
  const std::string name = path.string();
  const auto config = [&](const std::string& member) {
    return parse_config(archive.open(member).read_rest(kMaxJsonBytes), name);
  };
  if (!archive.has(kWeightsMember))
    refuse("{} has no {}; save it again with model.save('model.keras'), without sharding", name,
           kWeightsMember);
  Json model = config(kConfigMember);
  Json training = model["compile_config"];
  const std::string image = archive.open(kWeightsMember).read_rest();
  const std::string backend = archive.has(kBackendMember) ? archive.open(kBackendMember).read_rest(100) : "";
  return {name, dialect_of(config("metadata.json")["keras_version"].text, backend, true), std::move(model),
          std::move(training), hdf5::open_image(std::as_bytes(std::span(image)), name)};
}

}  // namespace

void Dialect::require_checked(std::string_view subject) const {
  if (version > kNewestChecked)
    refuse(
        "versions of Keras differ on {0}, and lossland knows those up to {1}.{2}, not {3}. Save the model "
        "with Keras {1}.{2}, or export it to ONNX",
        subject, kNewestChecked.major, kNewestChecked.minor, name);
}

SavedFile open_saved_file(const Path& path) { return is_zip(path) ? open_archive(path) : open_hdf5(path); }

std::vector<std::string> listed_names(const hdf5::Group& group, const std::string& attribute) {
  if (group.has_attribute(attribute)) return group.texts(attribute);
  std::vector<std::string> names;
  for (Index part = 0; group.has_attribute(attribute + std::to_string(part)); ++part)
    for (std::string& name : group.texts(attribute + std::to_string(part))) names.push_back(std::move(name));
  return names;
}

}  // namespace keras

bool is_keras_file(const Path& path) {
  if (is_zip(path)) {
    const ZipArchive archive(path);
    return archive.has(keras::kConfigMember) && archive.has("metadata.json");
  }
  if (!hdf5::is_hdf5(path)) return false;
  const hdf5::Group root = hdf5::open(path);
  return root.has_attribute("model_config") || keras::lists_layers(root) || keras::numbers_weights(root);
}

}  // namespace lossland::io
