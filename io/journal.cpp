#include "io/journal.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "landscapes/backends/backend.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

// It is followed by the key, and then by each part with a head of its own: the numbers, then each vector.
struct RecordHead {
  Index key_bytes = 0;
  Index parts = 0;
  std::uint64_t checksum = 0;
};
struct PartHead {
  Index size = 0;
  Index bytes_per_number = 0;
};

// The run's header is mixed in, so that no record of another run can pass for one of this.
std::uint64_t checksum(const std::string& header, const std::string& key, const std::vector<Array>& parts) {
  const std::string names = header + key;
  std::uint64_t sum = XXH3_64bits(names.data(), names.size());
  for (const Array& part : parts)
    sum = XXH3_64bits_withSeed(part.bytes().data(), part.bytes().size(), sum + part.size());
  return sum;
}

std::string header_of(const std::string& id) { return "lossland journal 2 " + id + "\n"; }

[[noreturn]] void refuse_to_write(const Path& file) {
  refuse("cannot write {}: {}", file.string(), std::generic_category().message(errno));
}

bool is_still_named(int descriptor, const Path& file) {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor, &opened) == 0 && stat(file.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

Journal::Journal(Path file, const Path& output) : file_(std::move(file)) {
  while (true) {
    descriptor_ = ::open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor_ < 0) refuse_to_write(errno == ELOOP || errno == EISDIR ? file_ : output);
    // Any other failure is a file system without locks, on which the run is still worth doing.
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      close(descriptor_);
      refuse("another run is writing {}. Wait for it, or choose another -o", output.string());
    }
    // The run that held the lock may have removed the file since it was opened.
    if (is_still_named(descriptor_, file_)) return;
    close(descriptor_);
  }
}

Journal::~Journal() {
  if (file_size() <= std::ssize(header_)) remove();
  close(descriptor_);
}

Index Journal::file_size() const {
  struct stat status {};
  return fstat(descriptor_, &status) == 0 ? status.st_size : 0;
}

bool Journal::holds_other_than(const std::string& id) const {
  const std::string header = header_of(id);
  std::string start(std::min(file_size(), std::ssize(header)), '\0');
  read_at(0, start.data(), std::ssize(start));
  if (header.starts_with(start)) return false;
  const bool only_a_header = start.starts_with("lossland journal ") && file_size() <= std::ssize(header);
  return !only_a_header;
}

void Journal::begin(const std::string& id) {
  header_ = header_of(id);
  end_ = std::ssize(header_);
  Index next = end_;
  while (const auto record = read_record(next)) {
    places_[record->first] = end_;
    end_ = next;
  }
  if (ftruncate(descriptor_, places_.empty() ? 0 : end_) != 0) refuse_to_write(file_);
  write_at(0, header_.data(), std::ssize(header_));
}

void Journal::remove() {
  // Only once: the name may belong to another run by then.
  if (!std::exchange(removed_, true)) unlink(file_.c_str());
}

std::optional<Record> Journal::find(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return std::nullopt;
  Index offset = place->second;
  auto record = read_record(offset);
  return record ? std::optional(std::move(record->second)) : std::nullopt;
}

void Journal::append(const std::string& key, const Record& record) {
  std::vector<Array> parts = {Array({std::ssize(record.numbers)}, ConstSpan(record.numbers), nullptr)};
  for (const Vector& vector : record.vectors) parts.push_back(vector.download());
  const RecordHead head{std::ssize(key), std::ssize(parts), checksum(header_, key, parts)};
  const std::lock_guard lock(mutex_);
  Index next = end_;
  const auto write = [&](const void* from, Index bytes) {
    write_at(next, from, bytes);
    next += bytes;
  };
  write(&head, sizeof head);
  write(key.data(), head.key_bytes);
  for (const Array& part : parts) {
    const PartHead part_head{part.size(), part.dtype() == Dtype::float32 ? 4 : 8};
    write(&part_head, sizeof part_head);
    write(part.bytes().data(), std::ssize(part.bytes()));
  }
  places_[key] = std::exchange(end_, next);
}

std::optional<std::pair<std::string, Record>> Journal::read_record(Index& offset) const {
  const Index end = file_size();
  Index next = offset;
  const auto read = [&](void* to, Index bytes) {
    return read_at(std::exchange(next, next + bytes), to, bytes);
  };
  RecordHead head;
  if (!read(&head, sizeof head) || head.key_bytes < 0 || head.key_bytes > end - next || head.parts < 1)
    return std::nullopt;
  std::string key(head.key_bytes, '\0');
  if (!read(key.data(), head.key_bytes)) return std::nullopt;
  std::vector<Array> parts;
  const auto read_part = [&]<class T>(Index size, T /*type*/) {
    if (size < 0 || size > (end - next) / Index{sizeof(T)}) return false;
    std::vector<T> values(size);
    if (!read(values.data(), size * Index{sizeof(T)})) return false;
    parts.emplace_back(Shape{size}, std::move(values));
    return true;
  };
  for (PartHead part; std::ssize(parts) < head.parts;) {
    if (!read(&part, sizeof part) ||
        !(part.bytes_per_number == 4 ? read_part(part.size, 0.0F)
                                     : part.bytes_per_number == 8 && read_part(part.size, 0.0)))
      return std::nullopt;
  }
  if (checksum(header_, key, parts) != head.checksum) return std::nullopt;
  offset = next;
  Record record(parts.front().to_doubles());
  for (const Array& part : std::span(parts).subspan(1)) record.vectors.push_back(host_vector(part));
  return std::pair(std::move(key), std::move(record));
}

bool Journal::read_at(Index offset, void* to, Index bytes) const {
  for (Index done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

void Journal::write_at(Index offset, const void* from, Index bytes) {
  for (Index done = 0; done < bytes;) {
    const ssize_t count =
        pwrite(descriptor_, static_cast<const char*>(from) + done, bytes - done, offset + done);
    if (count < 0) refuse_to_write(file_);
    done += count;
  }
}

}  // namespace lossland
