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

// What a thread knows of its place in the loops. A blocked product has a further counter for each axis.
enum Counter : int { kResult, kTerm, kFlat, kPass, kSplit, kRow, kColumn, kBatch, kCounters };

constexpr Counter counter_of_axis(std::size_t axis) { return static_cast<Counter>(kCounters + axis); }

// The numbers that one instruction loads or stores, if their address is a multiple of their size.
inline constexpr Index kRun = 4;
// The threads that a GPU runs in step.
inline constexpr Index kWarp = 32;
// Every OpenCL device gives a group this much memory.
inline constexpr Index kSharedBytes = 32 << 10;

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
  // The caller's own vectors may start anywhere.
  bool is_bank_aligned = true;

  bool is_aligned() const { return is_bank_aligned && offset % kRun == 0; }
};

struct Tensor {
  Location start;
  Digits digits;
  std::vector<DerivedLoop> derived;
  // In a sum of two products, the tensor starts at `second` where `is_second` is not 0.
  Digits is_second;
  Location second;

  bool is_aligned() const { return start.is_aligned() && second.is_aligned(); }
};

// Consecutive values of some counters that a thread takes together. The first is a multiple of `length`.
struct Run {
  Index length = 1;
  std::vector<Counter> counters;
};

// How a tensor's entries lie in the course of a run.
enum class Spread { constant, contiguous, scattered };
Spread spread_of(const Tensor& tensor, const Run& run);

// Op::view loads `source`, Op::put stores its operand there and passes it on, Op::input is the total of the
// terms, and any other op combines earlier operations.
struct Operation {
  Op op = Op::view;
  std::array<int, 3> operands{-1, -1, -1};
  Tensor source;
};

constexpr bool has_tensor(Op op) { return op == Op::view || op == Op::put; }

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
  // A thread takes so many neighbours at a time: terms if those are adjacent, and otherwise results.
  Index run = 1;
  bool maximum = false;
  // Gives the counter kFlat from the others.
  Digits flat;
  Code term, finish;
  Tensor out;
};

// The results of one group and of one thread, as rows and columns.
struct TileShape {
  std::array<Index, 2> group, thread;
  // The terms that a group loads at a time.
  Index depth;

  // The unused numbers after each line in shared memory.
  static constexpr Index kPadding = 4;

  Index threads() const { return group[0] / thread[0] * (group[1] / thread[1]); }
  // There is room for two loads, so that one can arrive while the other is multiplied.
  Index shared_numbers() const { return 2 * depth * (group[0] + group[1] + 2 * kPadding); }
};

// out = finish(the sum over terms of left * right), by tiles that pass through shared memory.
struct TiledProduct {
  // Rows and columns.
  std::array<Index, 2> sides;
  Index terms, batch;
  TileShape shape;
  // Each split sums so many terms, a multiple of the depth.
  Index split_terms;
  // The first moves with the rows, and the second with the columns.
  std::array<Tensor, 2> operands;
  std::array<bool, 2> terms_adjacent;
  Code finish;
  Tensor out;

  Index splits() const { return ceil_div(terms, split_terms); }
  Index tiles(int side) const { return ceil_div(sides[side], shape.group[side]); }
};

// A thread takes `block` consecutive steps of the axis together. A block of terms divides the extent.
struct BlockedAxis {
  Index extent, block;
  bool is_term;

  Index blocks() const { return ceil_div(extent, block); }
};

// The same sum, with a block of results in each thread's registers. A thread loads a number once for all the
// products of its block that need it, such as those of a convolution's overlapping windows.
struct BlockedProduct {
  // Outermost first. Neighbouring threads take neighbouring blocks.
  std::vector<BlockedAxis> axes;
  // As in Loop. Each split sums `split_terms` blocks of terms, a multiple of the lanes.
  Index threads, lanes, splits, split_terms;
  bool terms_adjacent;
  // Their digits are the counters of the axes.
  std::array<Tensor, 2> operands;
  Code finish;
  Tensor out;
};

// As scheduling::LookupStep.
struct Lookup {
  bool put;
  Index table_rows, count, width, samples;
  // A put shares out the table's rows among so many owners, a power of two.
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

using Launch = std::variant<Loop, TiledProduct, BlockedProduct, Lookup, LibraryProduct>;

// A kernel and what it is given: a table of numbers, the pass, and then the memory, start and stride between
// calls of each bank. Addresses are in the table, so that layers of the same shape share their text.
struct KernelCall {
  std::string source;
  Index groups = 0, threads = kGroup;
  std::vector<int> banks;
  Indices table;
  // A short table follows as arguments, which spares each thread a wait for memory.
  bool table_is_in_memory = false;
};

// With less work than `own_kernel_work`, a loop runs in the one kernel that reads all of it from the table.
KernelCall generate(const Loop& loop, Precision precision, Index own_kernel_work);
KernelCall generate(const TiledProduct& product, Precision precision);
KernelCall generate(const BlockedProduct& product, Precision precision);
KernelCall generate(const Lookup& lookup, Precision precision);

}  // namespace lossland::gpu
