#include "tools/problem/checkpoints.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "io/reports/report.hpp"
#include "io/weights/weights.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/networks/model/architectures.hpp"

namespace lossland {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<std::string>;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_checkpoint(const Path& file) {
  constexpr std::array kExtensions{".h5", ".hdf5", ".keras", ".onnx", ".safetensors", ".npz"};
  return std::ranges::find(kExtensions, file.extension().string()) != kExtensions.end();
}

// Trainers put the optimiser's state beside these files, so the folder's other files are no checkpoints.
std::optional<Path> pretrained_weights(const Path& folder, const HeldInputs& held) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "adapter_model.safetensors",
                           "pytorch_model.bin", "adapter_model.bin"}) {
    const Path file = folder / name;
    if (file.extension() == ".bin" ? held.contains(file) : fs::exists(file)) return file;
  }
  return std::nullopt;
}

// The program that runs lossland may read whole folders, such as a Trainer's checkpoints.
Files held_models_in(const Path& folder, const HeldInputs& held) {
  Files models;
  for (const auto& [name, read] : held) {
    if (name == folder / Path(name).filename() && name != folder && fs::is_directory(name))
      models.push_back(name);
  }
  std::ranges::sort(models, natural_less);
  return models.empty() && held.contains(folder) ? Files{folder} : models;
}

Files files_in(const Path& folder, const HeldInputs& held, bool may_descend) {
  if (const Files models = held_models_in(folder, held); !models.empty()) return models;
  if (const auto weights = pretrained_weights(folder, held)) return {*weights};
  Files files, in_folders;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (!entry.is_directory()) {
      if (is_checkpoint(entry.path()) || held.contains(entry.path())) files.push_back(entry.path());
    } else if (may_descend) {
      std::ranges::copy(files_in(entry.path(), held, false), std::back_inserter(in_folders));
    }
  }
  if (error && may_descend) refuse("{} cannot be listed: {}", folder.string(), error.message());
  if (files.empty()) files = in_folders;
  std::ranges::sort(files, natural_less);
  return files;
}

bool differ_only_in_numbers(const Files& files) {
  const auto pattern = [](std::string name) {
    std::erase_if(name, is_digit);
    return name;
  };
  return std::ranges::all_of(files,
                             [&](const std::string& file) { return pattern(file) == pattern(files[0]); });
}

Indices steps_of(const Files& files) {
  const std::string& first = files.front();
  std::size_t common = first.size();
  for (const std::string& file : files) {
    common = std::min<std::size_t>(common, std::ranges::mismatch(first, file).in1 - first.begin());
  }
  // A lone file differs from nothing; its step is the number that ends its stem.
  if (files.size() == 1) common -= Path(first).extension().string().size();
  while (common > 0 && is_digit(first[common - 1])) --common;
  Indices steps;
  for (const std::string& file : files) {
    Index step = 0;
    const bool found = is_digit(file[common]) &&
                       std::from_chars(&file[common], file.data() + file.size(), step).ec == std::errc();
    if (!found || (!steps.empty() && step <= steps.back())) return index_range(std::ssize(files));
    steps.push_back(step);
  }
  return steps;
}

}  // namespace

Option trajectory_option(std::string help) {
  return {.name = "trajectory",
          .type = OptionType::inputs,
          .help = std::move(help),
          .placeholder = "DIR|FILE..."};
}

Checkpoints list_checkpoints(const Files& files_or_folders, const HeldInputs& held) {
  if (files_or_folders.empty()) return {};
  Files files;
  for (const std::string& name : files_or_folders) {
    std::error_code ignored;
    const Files found = fs::is_directory(name, ignored) ? files_in(name, held, true) : Files{name};
    if (found.empty()) {
      refuse(
          "{} holds no .h5, .hdf5, .keras, .onnx, .safetensors or .npz file. Give --trajectory the folder "
          "that "
          "`train --checkpoints` wrote, or the files themselves",
          name);
    }
    files.insert(files.end(), found.begin(), found.end());
  }
  for (const std::string& file : files) {
    if (!held.contains(file)) require_file(file);
  }
  if (std::ranges::is_sorted(files_or_folders) || differ_only_in_numbers(files)) {
    std::ranges::stable_sort(files, natural_less);
  }
  return {files, steps_of(files)};
}

Model with_checkpoint(Model model, const std::string& name, const HeldInputs& held,
                      const ImportOptions& import) {
  if (!held.contains(name)) return with_tensors_from(std::move(model), name, import);
  const Report given = held.at(name)();
  std::vector<io::NamedArray> tensors;
  for (const Report::Entry& entry : given.entries()) tensors.push_back({entry.key, given.array(entry.key)});
  return io::with_weights(std::move(model), tensors, name);
}

Problem at_checkpoint(const Problem& problem, const std::string& name, const HeldInputs& held) {
  const Weights& weights = problem.weights();
  if (!weights.model) refuse("{} holds a model's weights, which a formula does not have", name);
  return problem.at_model(with_checkpoint(*weights.model, name, held, weights.import), Path(name).filename());
}

double checkpoint_bytes(const Problem& problem) {
  return problem.weights().tensor_bytes() + problem.weights().point_bytes();
}

void default_to_last_checkpoint(Settings& settings) {
  if (!settings.has("trajectory")) return;
  if (settings.has("function"))
    refuse("--trajectory holds a model's weights. Give a MODEL instead of --function");
  const std::string last = list_checkpoints(settings.texts("trajectory"), settings.held).files.back();
  if (!settings.has("model")) {
    settings.set("model", last);
  } else if (is_architecture(settings.text("model")) && !settings.has("weights")) {
    settings.set("weights", last);
  }
}

}  // namespace lossland
