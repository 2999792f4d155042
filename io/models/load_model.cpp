#include "io/models/load_model.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "io/hdf5/hdf5.hpp"
#include "io/models/keras/keras.hpp"
#include "io/models/keras/saved_file.hpp"
#include "io/models/model_file.hpp"
#include "io/models/onnx/read_onnx.hpp"
#include "io/names.hpp"
#include "io/reports/report_file.hpp"
#include "io/weights/lora.hpp"
#include "io/weights/safetensors.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

namespace fs = std::filesystem;

constexpr Index kStartBytes = 1024;

const std::string kExport = "Export the model to ONNX (docs/models.md)";
const std::string kWeightsOnly =
    "holds only weights, with no architecture. Give an ONNX or Keras model, or a built-in architecture, and "
    "this "
    "file as --weights";
const std::string kTensorFlow =
    "is a TensorFlow SavedModel or graph. Save it from Keras with model.save('model.keras'), or convert it "
    "with tf2onnx";

bool has_at(std::string_view start, std::size_t offset, std::string_view bytes) {
  return start.size() >= offset && start.substr(offset).starts_with(bytes);
}

std::optional<ModelFormat> recognise(const Path& file) {
  if (fs::is_directory(file)) return std::nullopt;
  const std::string start = read_start(file, kStartBytes);
  const bool is_hdf5 = hdf5::is_hdf5(file);
  if (is_hdf5 && is_model_file(hdf5::open(file))) return ModelFormat::lossland;
  if (is_hdf5 || start.starts_with("PK"))
    return io::is_keras_file(file) ? std::optional(ModelFormat::keras) : std::nullopt;
  // Protobuf has no signature, but an ONNX file starts with its field 1, a version of at least 3. A
  // SavedModel has 1 there.
  if (start.size() > 1 && start[0] == 0x08 && start[1] != 1 && !io::is_safetensors(start))
    return ModelFormat::onnx;
  return std::nullopt;
}

// What a file that is no model seems to be, and the way out.
std::string describe(const Path& file) {
  if (fs::exists(file / "saved_model.pb") || file.extension() == ".pb") return kTensorFlow;
  if (fs::is_directory(file)) return "is a folder. Give the .onnx, .keras or .h5 file of a model";
  if (hdf5::is_hdf5(file)) {
    if (const auto run = read_run_record(file))
      return fmt::format("is a report of `lossland {}`, not a model. `lossland plot` draws it", run->command);
    const hdf5::Group root = hdf5::open(file);
    return root.has("inputs") || root.has("train/inputs") ? "holds data, not a model. Give it as --data"
                                                          : kWeightsOnly;
  }
  const std::string start = read_start(file, kStartBytes);
  const auto mentions = [&](std::string_view text) { return start.find(text) != std::string::npos; };
  const bool zip = start.starts_with("PK");
  if (start.empty()) return "is empty. Save or download it again";
  if (io::is_safetensors(start) || (zip && mentions(".npy"))) return kWeightsOnly;
  if (start.starts_with("\x80") || (zip && (mentions(".pkl") || mentions("/.data/") || mentions("/data/"))))
    return "is a PyTorch or Python pickle, which lossland never opens, since that can run code. " + kExport;
  if (zip) return "is a zip archive that holds no Keras model, or is truncated";
  if (start.starts_with("version https://git-lfs"))
    return "is a Git LFS pointer. Fetch the file with `git lfs pull`";
  if (start.starts_with("GGUF") || has_at(start, 4, "TFL3"))
    return "is a GGUF or TensorFlow Lite file. " + kExport;
  if (start.starts_with("\x1f\x8b")) return "is compressed. Unpack it with gunzip";
  if (start.starts_with("{") && mentions("weight_map")) return kWeightsOnly;
  if (start.starts_with("{"))
    return "is JSON, which holds no weights. Save the whole model as .keras, or as ONNX";
  if (start.starts_with("<")) return "is a web page. Download the file itself";
  return "is not an ONNX, Keras or lossland model, or its start is damaged";
}

Model read_any(const Path& file, const ImportOptions& options, std::vector<std::string>* notes = nullptr,
               std::vector<std::string>* unclear = nullptr) {
  const ModelFormat format = model_format(file);
  if (format == ModelFormat::onnx)
    return io::read_onnx(file, options.output, options.sample_shapes, notes, unclear);
  if (format == ModelFormat::keras)
    return io::load_keras(
        file, {options.output, options.loss_is_given, options.sample_shapes, notes, options.fit_batch_size});
  if (!options.output.empty()) refuse("{} has one output. Leave out --output", file.string());
  return read_model(hdf5::open(file));
}

// Gives the tensors that match a pattern this kind, and takes them off the list of unclear ones.
void set_kind(Model& model, const std::string& pattern, TensorKind kind, std::vector<std::string>& unclear) {
  bool any = false;
  for (ModelTensor& tensor : model.tensors) {
    if (tensor.kind == TensorKind::statistic ||
        (tensor.name != pattern && fnmatch(pattern.c_str(), tensor.name.c_str(), 0) != 0))
      continue;
    tensor.kind = kind;
    std::erase(unclear, tensor.name);
    any = true;
  }
  if (!any)
    refuse("--{} '{}' matches no tensor's whole name, BatchNorm's statistics aside",
           kind == TensorKind::frozen ? "freeze" : "unfreeze", pattern);
}

// Statistics of the same table differ by rounding if its rows come in another order.
bool scale_alike(const Preprocessing& a, const Preprocessing& b) {
  if (a.mean.size() != b.mean.size() || a.std.size() != b.std.size() ||
      (a.scale && b.scale && a.scale != b.scale))
    return false;
  for (std::size_t i = 0; i < std::max(a.mean.size(), a.std.size()); ++i) {
    const auto entry = [i](const auto& values, double usual) {
      return values.empty() ? usual : values[i % values.size()];
    };
    if (std::abs(entry(a.mean, 0) - entry(b.mean, 0)) + std::abs(entry(a.std, 1) - entry(b.std, 1)) >
        1e-6 * entry(a.std, 1))
      return false;
  }
  return true;
}

// Where a LoRA adapter is merged into. It is read again, since the model at hand may have another adapter in
// it.
Model base_model(const Path& adapter, const ImportOptions& options) {
  if (options.model_file.empty())
    refuse("{} is a LoRA adapter, which needs the file of its base model as MODEL", adapter.string());
  Model base = read_any(options.model_file, options);
  if (options.base_weights.empty()) return base;
  const std::vector<io::NamedArray> weights = io::read_weights(options.base_weights);
  return io::needs_merging(base, weights) ? base
                                          : io::with_weights(base, weights, options.base_weights.string());
}

}  // namespace

ModelFormat model_format(const Path& file) {
  if (const auto format = recognise(file)) return *format;
  refuse("{} {}", file.string(), describe(file));
}

Model load_model(const Path& file, const ImportOptions& options, std::vector<std::string>* notes) {
  std::vector<std::string> unclear;
  Model model = read_any(file, options, notes, &unclear);
  for (const std::string& pattern : options.freeze) set_kind(model, pattern, TensorKind::frozen, unclear);
  for (const std::string& pattern : options.unfreeze)
    set_kind(model, pattern, TensorKind::parameter, unclear);
  if (!unclear.empty() && !options.only_is_given) {
    refuse(
        "{} does not say whether these tensors were trained, or are fixed, as the mean of the inputs is: {}. "
        "Give "
        "--freeze NAME for each fixed one and --unfreeze NAME for each trained one. PyTorch's exporter "
        "records this with dynamo=True",
        file.string(), list_names(unclear));
  }
  return model;
}

Model lossland_model_in(const Path& file) {
  return recognise(file) == ModelFormat::lossland ? read_model(hdf5::open(file)) : Model();
}

Model with_tensors_from(Model model, const Path& file_or_folder, const ImportOptions& options) {
  const Path file = io::weights_file(file_or_folder);
  const std::optional<ModelFormat> format = recognise(file);
  if (options.stored_scaling == StoredScaling::required && format != ModelFormat::lossland)
    refuse(
        "{} does not record whether its weights expect the table to be standardised. Give --scale 1 for the "
        "table as it is, or --mean and --std",
        file.string());
  if (format == ModelFormat::keras) return io::load_weights(std::move(model), file, options.model_file);
  std::vector<io::NamedArray> tensors;
  if (!format) {
    tensors = io::read_weights(file);
    if (io::needs_merging(model, tensors))
      tensors = io::merged_with_lora(base_model(file, options), tensors, file);
    return io::with_weights(std::move(model), tensors, file.string());
  }
  const Model other = read_any(file, format == ModelFormat::onnx ? options : ImportOptions{});
  for (const ModelTensor& tensor : other.tensors) tensors.push_back({tensor.name, tensor.values});
  model = io::with_weights(std::move(model), tensors, file.string());
  if (format == ModelFormat::lossland && options.stored_scaling != StoredScaling::adopted &&
      other.encoding.categories != model.encoding.categories) {
    refuse(
        "{} was trained with other categories in its text columns than the model has, so their inputs mean "
        "different "
        "things. Train both on the same table",
        file.string());
  }
  const Preprocessing& stored = other.preprocessing;
  const bool remembers = stored.scale || !stored.mean.empty() || !stored.std.empty();
  if (!remembers || options.stored_scaling == StoredScaling::ignored) return model;
  if (options.stored_scaling == StoredScaling::adopted) {
    model.preprocessing = stored;
  } else if (!scale_alike(model.preprocessing, stored)) {
    refuse(
        "{} was trained with another scale, mean or std of its inputs than the model has, so the two lie on "
        "different landscapes. Train both with the same, or give --scale, --mean or --std to use the model's "
        "for both",
        file.string());
  }
  return model;
}

std::vector<Path> companion_files(const Path& file) {
  if (recognise(file) == ModelFormat::onnx) return io::onnx_data_files(file);
  if (file.filename().string().starts_with("adapter_model") && fs::exists(io::lora_config_of(file)))
    return {io::lora_config_of(file)};
  if (!hdf5::is_hdf5(file)) return io::shard_files(file);
  const hdf5::Group root = hdf5::open(file);
  const InputLog log;
  root.all_datasets();
  return log.files;
}

void visit_hdf5_in(const Path& file) try {
  visit_structure(hdf5::is_hdf5(file) ? hdf5::open_data(file) : io::keras::open_saved_file(file).weights);
} catch (const InputError&) {
  // Whoever reads the file will say so.
}

}  // namespace lossland
