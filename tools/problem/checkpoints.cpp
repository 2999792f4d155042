#include "tools/problem/checkpoints.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "io/files.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/networks/model/architectures.hpp"

namespace lossland {
namespace {

using Files = std::vector<std::string>;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_checkpoint(const Path& file) {
  constexpr std::array kExtensions{".h5", ".hdf5", ".keras", ".onnx", ".safetensors", ".npz"};
  return !file.filename().string().starts_with('.') &&
         std::ranges::find(kExtensions, file.extension().string()) != kExtensions.end();
}

Files files_in(const std::string& folder) {
  Files files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (is_checkpoint(entry.path())) files.push_back(entry.path().string());
  }
  if (error) refuse("{} cannot be listed: {}", folder, error.message());
  if (files.empty()) {
    refuse(
        "{} holds no .h5, .hdf5, .keras, .onnx, .safetensors or .npz file. Give --trajectory the folder that "
        "`train --checkpoints` wrote, or the files themselves",
        folder);
  }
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

Checkpoints list_checkpoints(const Files& files_or_folders) {
  if (files_or_folders.empty()) return {};
  Files files;
  for (const std::string& name : files_or_folders) {
    std::error_code ignored;
    const Files found = std::filesystem::is_directory(name, ignored) ? files_in(name) : Files{name};
    files.insert(files.end(), found.begin(), found.end());
  }
  for (const std::string& file : files) require_file(file);
  if (std::ranges::is_sorted(files_or_folders) || differ_only_in_numbers(files)) {
    std::ranges::stable_sort(files, natural_less);
  }
  return {files, steps_of(files)};
}

void default_to_last_checkpoint(Settings& settings) {
  if (!settings.has("trajectory")) return;
  if (settings.has("function"))
    refuse("--trajectory holds a model's weights. Give a MODEL instead of --function");
  const std::string last = list_checkpoints(settings.texts("trajectory")).files.back();
  if (!settings.has("model")) {
    settings.set("model", last);
  } else if (is_architecture(settings.text("model")) && !settings.has("weights")) {
    settings.set("weights", last);
  }
}

}  // namespace lossland
