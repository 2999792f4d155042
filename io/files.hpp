#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "landscapes/core/shape.hpp"

// A failure is refused with the file's name and the system's reason.
namespace lossland {

using Path = std::filesystem::path;

// Refuses a file that is missing, unreadable or not a regular file.
void require_file(const Path& file);
std::string read_file(const Path& file);
// The first `count` bytes, or all of a shorter file.
std::string read_start(const Path& file, Index count);

// `write` makes a temporary file beside `file`, with the same extension, which is then synced and renamed.
// So `file` is always whole, and a failure leaves it as it was.
void write_atomically(const Path& file, const std::function<void(const Path& temporary)>& write);
void write_file(const Path& file, std::string_view bytes);
// From now on, those two do nothing: of several processes, one writes.
void discard_writes();
// Removes the temporary files that killed runs left of `file`. No other run may be writing it.
void remove_partial_files(const Path& file);

// Whether `path` lies in `folder` or below it, once links and ".." are resolved.
bool is_within(const Path& path, const Path& folder);
// 32 hexadecimal digits (XXH3).
std::string hash_of(std::string_view bytes);
// Of a file's bytes, or of the names and bytes of all files below a folder.
std::string content_hash(const Path& path);

// Compares runs of digits as numbers: "step2" comes before "step10".
bool natural_less(std::string_view a, std::string_view b);

// What the system records of a file's last change. It is much cheaper than a hash.
class FileStamp {
 public:
  explicit FileStamp(Path file);
  // Refuses if the file has been written, replaced or removed since.
  void require_unchanged() const;

 private:
  Path file_;
  std::array<std::int64_t, 6> status_{};
};

// While one exists, the files that readers open on this thread are listed in it. That is how a report knows
// its inputs, external tensors included. The functions above and hdf5::open() call note_input().
class InputLog {
 public:
  InputLog();
  ~InputLog();
  InputLog(const InputLog&) = delete;
  InputLog& operator=(const InputLog&) = delete;

  // Call this once the files have been hashed. It refuses if one has changed since it was first opened, and
  // so does any later attempt to open it. A result is therefore never filed under the hash of other content.
  void pin();

  std::vector<Path> files;

 private:
  friend void note_input(const Path& file);

  InputLog* outer_;
  std::map<Path, FileStamp> stamps_;
  bool is_pinned_ = false;
};
void note_input(const Path& file);

}  // namespace lossland
