#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "io/arrays/bytes.hpp"

struct zip;

namespace lossland::io {

// By its first bytes, so a truncated archive counts.
bool is_zip(const std::filesystem::path& path);

// Members are only ever read into memory, never unpacked to disk.
class ZipArchive {
 public:
  explicit ZipArchive(const std::filesystem::path& path);

  const std::vector<std::string>& members() const { return members_; }
  double unpacked_bytes() const { return unpacked_bytes_; }
  bool has(const std::string& member) const;
  ByteStream open(const std::string& member) const;

 private:
  std::string name_;
  std::shared_ptr<zip> archive_;
  std::vector<std::string> members_;
  double unpacked_bytes_ = 0;
};

}  // namespace lossland::io
