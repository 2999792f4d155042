#include "io/models/load_model.hpp"

#include <optional>

#include "io/hdf5/hdf5.hpp"
#include "io/models/keras/keras.hpp"
#include "io/models/keras/saved_file.hpp"
#include "io/models/model_file.hpp"
#include "io/models/onnx/read_onnx.hpp"
#include "io/reports/report_file.hpp"
#include "io/weights/safetensors.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

namespace fs = std::filesystem;

constexpr Index kStartBytes = 1024;

const std::string kExport = "Export the model to ONNX (docs/onnx.md)";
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
  if (start.starts_with("{"))
    return "is JSON, which holds no weights. Save the whole model as .keras, or as ONNX";
  if (start.starts_with("<")) return "is a web page. Download the file itself";
  return "is not an ONNX, Keras or lossland model, or its start is damaged";
}

}  // namespace

ModelFormat model_format(const Path& file) {
  if (const auto format = recognise(file)) return *format;
  refuse("{} {}", file.string(), describe(file));
}

Model load_model(const Path& file, const ImportOptions& options, std::vector<std::string>* notes) {
  const ModelFormat format = model_format(file);
  if (format == ModelFormat::onnx) return io::read_onnx(file, options.output, options.sample_shapes, notes);
  if (format == ModelFormat::keras)
    return io::load_keras(file, {options.output, options.loss_is_given, options.sample_shapes, notes});
  if (!options.output.empty()) refuse("{} has one output. Leave out --output", file.string());
  return read_model(hdf5::open(file));
}

Model with_tensors_from(Model model, const Path& file, const ImportOptions& options) {
  const std::optional<ModelFormat> format = recognise(file);
  if (!format || format == ModelFormat::keras)
    return io::load_weights(std::move(model), file, options.model_file);
  const Model other = load_model(file, format == ModelFormat::onnx ? options : ImportOptions{});
  std::vector<io::NamedArray> tensors;
  for (const ModelTensor& tensor : other.tensors) tensors.push_back({tensor.name, tensor.values});
  return io::with_weights(std::move(model), tensors, file.string());
}

std::vector<Path> companion_files(const Path& file) {
  if (!hdf5::is_hdf5(file))
    return recognise(file) == ModelFormat::onnx ? io::onnx_data_files(file) : std::vector<Path>{};
  const hdf5::Group root = hdf5::open(file);
  const InputLog log;
  root.all_datasets();
  return log.files;
}

void visit_hdf5_in(const Path& file) try {
  visit_structure(hdf5::is_hdf5(file) ? hdf5::open(file) : io::keras::open_saved_file(file).weights);
} catch (const InputError&) {
  // Whoever reads the file will say so.
}

}  // namespace lossland
