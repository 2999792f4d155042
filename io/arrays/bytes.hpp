#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "landscapes/core/array.hpp"

namespace lossland::io {

// The most that deflate, the method of gzip and zip, can shrink anything.
inline constexpr Index kMaxInflation = 1032;

// Bytes read front to back.
struct ByteStream {
  // For messages.
  std::string name;
  // Fills the buffer unless the bytes end first, and returns how many it wrote.
  std::function<std::size_t(std::span<char>)> read_some;
  // Bounds on how many there are in all, from what is stored.
  Index least_bytes = 0, most_bytes = INT64_MAX;

  // Refuses if fewer are left.
  std::string read(Index count) const;
  // Refuses if more than `limit` are left.
  std::string read_rest(Index limit) const;
  // With a quarter of the memory for a limit, which leaves room for what is made from them.
  std::string read_rest() const;
  // Refuses if any are left. Reaching the end is also what verifies a checksum.
  void expect_end() const;
};

// Decompresses the file if it is gzipped.
ByteStream open_bytes(const std::filesystem::path& path);

struct NumberFormat {
  enum Kind { boolean, unsigned_integer, signed_integer, ieee, bfloat };
  Kind kind = ieee;
  Index bytes = 4;
  bool big_endian = false;
};

// Row-major numbers. Of the integers only unsigned bytes keep their type, since only they are taken for
// pixels; the rest become int64. 16-bit floats become float32.
Array read_numbers(const ByteStream& stream, const Shape& shape, const NumberFormat& format);

// An unsigned field of a header.
std::uint64_t read_unsigned(const ByteStream& stream, Index bytes, bool big_endian = false);

}  // namespace lossland::io
