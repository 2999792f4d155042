#include "io/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

namespace fs = std::filesystem;
using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

thread_local InputLog* current_log = nullptr;
bool writes_are_discarded = false;

[[noreturn]] void refuse_with_errno(std::string_view action, const Path& file) {
  refuse("cannot {} {}: {}", action, file.string(), std::generic_category().message(errno));
}

Stream open_to_read(const Path& file) {
  require_file(file);
  Stream stream(std::fopen(file.c_str(), "rb"), std::fclose);
  if (!stream) refuse_with_errno("read", file);
  return stream;
}

std::size_t read_some(const Stream& stream, std::string& buffer, const Path& file) {
  const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), stream.get());
  if (std::ferror(stream.get()) != 0) refuse_with_errno("read", file);
  return count;
}

bool sync_to_disk(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool synced = fsync(descriptor) == 0;
  return close(descriptor) == 0 && synced;
}

std::string partial_prefix(const Path& file) {
  return "." + hash_of(file.filename().string()).substr(0, 16) + ".partial-";
}

std::string hexadecimal(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

std::string hash_of_file(const Path& file) {
  const Stream stream = open_to_read(file);
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  std::string buffer(std::min<std::uintmax_t>(fs::file_size(file) + 1, 1 << 20), '\0');
  while (const std::size_t count = read_some(stream, buffer, file))
    XXH3_128bits_update(&state, buffer.data(), count);
  return hexadecimal(XXH3_128bits_digest(&state));
}

// Removes the leading digits from `text`, and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

}  // namespace

void require_file(const Path& file) {
  if (access(file.c_str(), R_OK) != 0) refuse_with_errno("read", file);
  if (fs::is_directory(file)) refuse("cannot read {}: it is a folder", file.string());
  if (!fs::is_regular_file(file)) refuse("cannot read {}: it is not a regular file", file.string());
  note_input(file);
}

std::string read_file(const Path& file) { return read_start(file, INT64_MAX); }

std::string read_start(const Path& file, Index count) {
  const Stream stream = open_to_read(file);
  std::string bytes(std::min<std::uintmax_t>(fs::file_size(file), count), '\0');
  bytes.resize(read_some(stream, bytes, file));
  return bytes;
}

void write_atomically(const Path& file, const std::function<void(const Path& temporary)>& write) {
  if (writes_are_discarded) return;
  const Path target = fs::weakly_canonical(fs::absolute(file));
  if (fs::exists(target) && !fs::is_regular_file(target))
    refuse("cannot write {}: it is not a regular file", file.string());
  const Path temporary = target.parent_path() /
                         fmt::format("{}{}{}", partial_prefix(target), getpid(), file.extension().string());
  try {
    if (!Stream(std::fopen(temporary.c_str(), "wb"), std::fclose)) refuse_with_errno("write", file);
    write(temporary);
    if (!sync_to_disk(temporary) || std::rename(temporary.c_str(), target.c_str()) != 0)
      refuse_with_errno("write", file);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
  // Some file systems cannot sync a folder. The file is whole either way.
  sync_to_disk(target.parent_path());
}

void write_file(const Path& file, std::string_view bytes) {
  write_atomically(file, [&](const Path& temporary) {
    const Stream stream(std::fopen(temporary.c_str(), "wb"), std::fclose);
    if (!stream || std::fwrite(bytes.data(), 1, bytes.size(), stream.get()) != bytes.size() ||
        std::fflush(stream.get()) != 0)
      refuse_with_errno("write", file);
  });
}

void discard_writes() { writes_are_discarded = true; }

void remove_partial_files(const Path& file) {
  const Path target = fs::weakly_canonical(fs::absolute(file));
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(target.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with(partial_prefix(target)))
      fs::remove(entry.path(), ignored);
  }
}

bool is_within(const Path& path, const Path& folder) {
  std::error_code failure;
  const Path relative =
      fs::relative(fs::absolute(path), fs::absolute(folder.empty() ? "." : folder), failure);
  return !relative.empty() && *relative.begin() != "..";
}

std::string hash_of(std::string_view bytes) { return hexadecimal(XXH3_128bits(bytes.data(), bytes.size())); }

std::string content_hash(const Path& path) {
  if (!fs::is_directory(path)) return hash_of_file(path);
  std::vector<std::string> lines;
  for (const auto& entry : fs::recursive_directory_iterator(path)) {
    if (entry.is_regular_file())
      lines.push_back(entry.path().lexically_relative(path).string() + '\0' + hash_of_file(entry.path()));
  }
  std::sort(lines.begin(), lines.end());
  std::string all;
  for (const std::string& line : lines) all += line;
  return hash_of(all);
}

bool natural_less(std::string_view a, std::string_view b) {
  const bool on_tie = a < b;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  while (!a.empty() && !b.empty()) {
    if (is_digit(a[0]) && is_digit(b[0])) {
      const std::string_view x = take_number(a);
      const std::string_view y = take_number(b);
      if (x != y) return x.size() != y.size() ? x.size() < y.size() : x < y;
    } else if (a[0] != b[0]) {
      return a < b;
    } else {
      a.remove_prefix(1);
      b.remove_prefix(1);
    }
  }
  return a.empty() && b.empty() ? on_tie : a.empty();
}

FileStamp::FileStamp(Path file) : file_(std::move(file)) {
  struct stat status {};
  if (::stat(file_.c_str(), &status) != 0) return;
  status_ = {static_cast<std::int64_t>(status.st_ino),
             status.st_size,
             status.st_mtim.tv_sec,
             status.st_mtim.tv_nsec,
             status.st_ctim.tv_sec,
             status.st_ctim.tv_nsec};
}

void FileStamp::require_unchanged() const {
  if (FileStamp(file_).status_ != status_)
    refuse(
        "{} changed while it was in use, so the result would mix its old and new content. Run the command "
        "again, on a copy if another program writes the file",
        file_.string());
}

InputLog::InputLog() : outer_(current_log) { current_log = this; }
InputLog::~InputLog() { current_log = outer_; }

void InputLog::pin() {
  for (const auto& [file, stamp] : stamps_) stamp.require_unchanged();
  is_pinned_ = true;
}

void note_input(const Path& file) {
  for (InputLog* log = current_log; log != nullptr; log = log->outer_) {
    if (!log->is_pinned_) {
      log->files.push_back(file);
      log->stamps_.try_emplace(file, file);
    } else if (const auto pinned = log->stamps_.find(file); pinned != log->stamps_.end()) {
      pinned->second.require_unchanged();
    }
  }
}

}  // namespace lossland
