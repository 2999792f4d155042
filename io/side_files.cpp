#include "io/side_files.hpp"

#include <algorithm>
#include <cctype>
#include <mutex>

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

namespace fs = std::filesystem;

std::mutex allowed_mutex;
std::vector<Path> allowed;

bool is_allowed(const Path& file) {
  const std::lock_guard lock(allowed_mutex);
  return std::ranges::any_of(allowed, [&](const Path& given) { return is_within(file, given); });
}

// With links and ".." followed. It is empty if the system cannot tell.
Path resolved(const Path& path) {
  std::error_code failure;
  return fs::weakly_canonical(fs::absolute(path), failure);
}

// "model" for model.onnx, and also for model.weights.h5 and model.safetensors.index.json.
std::string stem_of(const Path& file) {
  std::string stem = file.stem().string();
  for (const char* format : {".safetensors", ".weights"}) stem = stem.substr(0, stem.find(format));
  return stem;
}

// A letter may not follow, or a model called s.onnx could read secrets.txt.
bool starts_with_stem(const std::string& name, const std::string& stem) {
  return !stem.empty() && name.starts_with(stem) &&
         std::isalpha(static_cast<unsigned char>(name[stem.size()])) == 0;
}

// In Hugging Face's cache, a model and its side files are links into one folder called blobs.
bool is_cached_beside(const Path& file, const Path& owner) {
  const Path blobs = resolved(owner).parent_path();
  return fs::is_symlink(owner) && blobs.filename() == "blobs" && resolved(file).parent_path() == blobs;
}

}  // namespace

void SideFiles::require(const Path& file) const {
  if (owner.empty()) refuse("{}, but a file within an archive may name no other", file.string());
  const Path folder = resolved(fs::absolute(owner).parent_path());
  const Path place =
      (is_cached_beside(file, owner) ? resolved(fs::absolute(file).parent_path()) / file.filename()
                                     : resolved(file))
          .lexically_relative(folder);
  // That covers "..", and .ssh in a home folder.
  const auto is_hidden = [](const Path& part) { return part.native().starts_with('.'); };
  const std::string stem = stem_of(owner);
  const std::string fault =
      place.empty() || std::any_of(place.begin(), place.end(), is_hidden)
          ? "which is hidden or outside the file's folder"
      : any_name || starts_with_stem(place.string(), stem)
          ? ""
          : fmt::format("whose name does not start with the word '{}', as those of its own parts do", stem);
  if (!fault.empty() && !is_allowed(file))
    refuse("{}, {}. If you trust {}, allow this with --side-file", file.string(), fault,
           owner.filename().string());
  if (std::error_code ignored; !fs::exists(file, ignored))
    refuse("{}, which is missing. Keep it beside {}, under the same name", file.string(),
           owner.filename().string());
  require_file(file);
}

void allow_side_files(const std::vector<std::string>& files_or_folders) {
  const std::lock_guard lock(allowed_mutex);
  allowed.clear();
  for (const std::string& name : files_or_folders) {
    if (!fs::is_directory(name)) require_file(name);
    allowed.push_back(resolved(name));
  }
}

}  // namespace lossland
