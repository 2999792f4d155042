#pragma once

#include <array>
#include <string>
#include <variant>
#include <vector>

#include "landscapes/backends/gpu/runtimes/runtime.hpp"
#include "landscapes/graph/node.hpp"

// The kinds of work that a step becomes on a device. Each is described for one call, with the samples as one
// more loop. A launch repeats it for many calls.
namespace lossland::gpu {

using graph::Op;

// What a thread knows of its place in the loops.
enum Counter { kResult, kTerm, kFlat, kPass, kSplit, kRow, kColumn, kBatch, kCounters };

// counter / place % extent * stride. The counter's highest digit needs no remainder.
struct Digit {
  Counter counter;
  Index place, extent, stride;
  bool is_highest = false;
};
using Digits = std::vector<Digit>;

// The loop of a convolution that follows from two others: (offset + digits) / divisor. Where that is not a
// whole number in [0, extent), the tensor reads as 0.
struct DerivedLoop {
  Digits digits;
  Index offset, divisor, extent, stride;
};

// A bank is an allocation, with a part for each call if calls differ in it.
struct Location {
  int bank = 0;
  Index offset = 0;
};

struct Tensor {
  Location start;
  Digits digits;
  std::vector<DerivedLoop> derived;
};

// Op::view loads `source`, Op::input is the total of the terms, and any other op combines earlier operations.
struct Operation {
  Op op = Op::view;
  std::array<int, 3> operands{-1, -1, -1};
  Tensor source;
};
// Its value is that of the last operation.
using Code = std::vector<Operation>;

// For each result: out = finish(the sum or maximum of term).
//
// `lanes` threads of a group share a result's terms, and so do `splits` groups, each of which stores its own
// total. A launch for each of `passes` serves results that would collide.
struct Loop {
  Index results = 1, terms = 0, passes = 1;
  Index lanes = 1, splits = 1;
  // Whether neighbouring terms lie closer in memory than neighbouring results.
  bool terms_adjacent = false;
  bool maximum = false;
  // Gives the counter kFlat from the others.
  Digits flat;
  Code term, finish;
  Tensor out;
};

// The results of one group and of one thread, as rows and columns.
struct TileShape {
  std::array<Index, 2> group, thread;
};
// The terms that a group holds in its shared memory at a time, and the unused numbers after each line of
// them.
inline constexpr Index kTileDepth = 16, kTilePadding = 4;

// out = finish(the sum over terms of left * right), by tiles that pass through shared memory.
struct TiledProduct {
  // Rows and columns.
  std::array<Index, 2> sides;
  Index terms, batch;
  TileShape shape;
  // Each split sums so many terms, a multiple of kTileDepth.
  Index split_terms;
  // The first moves with the rows, and the second with the columns.
  std::array<Tensor, 2> operands;
  std::array<bool, 2> terms_adjacent;
  Code finish;
  Tensor out;

  Index splits() const { return ceil_div(terms, split_terms); }
  Index tiles(int side) const { return ceil_div(sides[side], shape.group[side]); }
};

// As scheduling::LookupStep.
struct Lookup {
  bool put;
  Index table_rows, count, width, samples;
  // The threads that share out the table's rows in a put: a power of two.
  Index owners;
  // Of the table, the rows and the picked entries.
  std::array<Location, 3> starts;
  std::array<bool, 3> per_sample;
};

// The offsets of `product` count from the start of these banks.
struct LibraryProduct {
  MatrixProduct product;
  std::array<int, 3> banks;
};

using Launch = std::variant<Loop, TiledProduct, Lookup, LibraryProduct>;

// A kernel and what it is given: a table of numbers, the pass, and then the memory, start and stride between
// calls of each bank. Addresses are in the table, so that layers of the same shape share their text.
struct KernelCall {
  std::string source;
  Index groups = 0, passes = 1;
  std::vector<int> banks;
  Indices table;
};

// With less work than `own_kernel_work`, a loop runs in the one kernel that reads all of it from the table.
KernelCall generate(const Loop& loop, Precision precision, Index own_kernel_work);
KernelCall generate(const TiledProduct& product, Precision precision);
KernelCall generate(const Lookup& lookup, Precision precision);

}  // namespace lossland::gpu
