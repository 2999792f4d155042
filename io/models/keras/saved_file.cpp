#include "io/models/keras/saved_file.hpp"

#include <algorithm>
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

void unwrap_python_types(Json& json) {
  for (Json& item : json.items) unwrap_python_types(item);
  const std::string& type = json["class_name"].text;
  if (type != "__tuple__" && type != "__numpy__" && type != "__tensor__" && type != "TensorShape") return;
  Json content = json["items"] ? json["items"] : json["config"]["value"];
  content.key = json.key;
  json = std::move(content);
}

Json parse_config(const std::string& text, const std::string& file) {
  Json json = parse_json(text, file);
  unwrap_python_types(json);
  return json;
}

Dialect dialect_of(const std::string& version, const std::string& backend, bool is_archive) {
  Dialect dialect{version, {}, backend == "theano"};
  const char* const end = version.data() + version.size();
  const char* const dot = std::from_chars(version.data(), end, dialect.version.major).ptr;
  if (dot != end) std::from_chars(dot + 1, end, dialect.version.minor);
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
          lists_layers(weights)};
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
  return {name, dialect_of(config("metadata.json")["keras_version"].text, "", true), std::move(model),
          std::move(training), hdf5::open_image(std::as_bytes(std::span(image)), name)};
}

}  // namespace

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
