#pragma once

#include <vector>

#include "landscapes/backends/cpu/reals.hpp"
#include "landscapes/core/array.hpp"

// Moves numbers between a caller's arrays and a session's buffers, converting their type.
namespace lossland::cpu {

// Gathers copies, so that the threads share them evenly whatever their sizes.
class Copies {
 public:
  // Of equal length. `addend`, if given, is as long as `from` and of its type, and is added to it.
  void add(const Numbers& from, const Reals& to, const void* addend = nullptr);
  void run() const;

 private:
  struct Piece {
    Numbers from;
    Reals to;
    // The start of the addend, and this piece's place in it.
    const void* addend;
    Index first;
  };
  std::vector<Piece> pieces_;
  // Where each task's pieces begin, and how many numbers the last task has.
  Indices starts_;
  Index filled_ = 0;
};

// The matrix `from` has `rows` rows; `to` gets its transpose.
void transpose_into(const Numbers& from, Index rows, const Reals& to);

}  // namespace lossland::cpu
