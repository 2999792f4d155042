#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "landscapes/core/array.hpp"

namespace lossland::io {

// Bytes read front to back.
struct ByteStream {
  // For messages.
  std::string name;
  // Fills the buffer unless the bytes end first, and returns how many it wrote.
  std::function<std::size_t(std::span<char>)> read_some;

  // Refuses if fewer are left.
  std::string read(Index count) const;
  // Refuses if more than `limit` are left. Room is made at once for as many as are `expected`.
  std::string read_rest(Index limit, std::size_t expected = 0) const;
  // Refuses if any are left. Reaching the end is also what verifies a checksum.
  void expect_end() const;
};

// Decompresses the file if it is gzipped.
ByteStream open_bytes(const std::filesystem::path& path);

// The machine's memory, which bounds what a file may claim to hold.
Index memory_limit();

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
