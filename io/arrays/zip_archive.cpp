#include "io/arrays/zip_archive.hpp"

#include <zip.h>

#include "io/files.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {

bool is_zip(const std::filesystem::path& path) {
  const std::string start = read_start(path, 4);
  return start == "PK\3\4" || start == "PK\5\6";
}

ZipArchive::ZipArchive(const std::filesystem::path& path) : name_(path.string()) {
  require_file(path);
  zip_t* opened = zip_open(path.c_str(), ZIP_RDONLY, nullptr);
  if (opened == nullptr) refuse("{} is a truncated or damaged zip archive; copy or download it again", name_);
  archive_.reset(opened, zip_discard);
  const zip_int64_t count = zip_get_num_entries(opened, 0);
  for (zip_int64_t i = 0; i < count; ++i) {
    zip_stat_t member;
    if (zip_stat_index(opened, i, 0, &member) != 0) continue;
    members_.emplace_back(member.name);
    unpacked_bytes_ += static_cast<double>(member.size);
  }
  // Members can overlap, or use a method that shrinks them further.
  if (unpacked_bytes_ > kMaxInflation * static_cast<double>(std::filesystem::file_size(path)))
    refuse("{} is damaged, or unpacks past the limit of {} times its size", name_, kMaxInflation);
}

bool ZipArchive::has(const std::string& member) const {
  return zip_name_locate(archive_.get(), member.c_str(), 0) >= 0;
}

ByteStream ZipArchive::open(const std::string& member) const {
  const std::string name = fmt::format("{} in {}", member, name_);
  zip_file_t* opened = zip_fopen(archive_.get(), member.c_str(), 0);
  if (opened == nullptr) refuse("cannot read {}: {}", name, zip_strerror(archive_.get()));
  const std::shared_ptr<zip_file_t> file(opened, [archive = archive_](zip_file_t* f) { zip_fclose(f); });
  zip_stat_t stated{};
  zip_stat(archive_.get(), member.c_str(), 0, &stated);
  const auto size = static_cast<Index>(stated.size);
  // libzip inflates whatever is there, however little the archive states.
  const auto read_some = [file, name, left = std::make_shared<Index>(size)](std::span<char> buffer) {
    const zip_int64_t count = zip_fread(file.get(), buffer.data(), buffer.size());
    if (count < 0) refuse("{} is damaged: {}", name, zip_file_strerror(file.get()));
    if ((*left -= count) < 0) refuse("{} is damaged: it is larger than the archive states", name);
    return static_cast<std::size_t>(count);
  };
  return {name, read_some, size, size};
}

}  // namespace lossland::io
