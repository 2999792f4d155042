#pragma once

#include <cstdint>

#include "landscapes/backends/schedule/schedule.hpp"

// A map step's instructions for a machine with one accumulator, which is several vector registers wide.
// Common operations form chains that stay in the accumulator. The others are calls on whole chunks.
namespace lossland::cpu {

using namespace scheduling;

// a is the accumulator. x and y are places in memory, and y has a number for each lane.
enum class Action : std::uint8_t {
  load,           // a = x
  add,            // a = a + x
  subtract,       // a = a - x
  subtract_from,  // a = x - a
  multiply,       // a = a * x
  divide,         // a = a / x
  max,            // a = max(a, x)
  min,            // a = min(a, x)
  less,           // a = a < x
  greater,        // a = a > x
  equal,          // a = a == x
  gate,           // a = x > 0 ? a : 0
  admit,          // a = a > 0 ? x : 0
  add_product,    // a = a + x * y
  choose,         // a = a != 0 ? x : y
  square,         // a = a * a
  root,           // a = sqrt(a)
  negate,         // a = -a
  relu,           // a = max(a, 0)
  exp,            // a = exp(a), and so on; these four exist only for whole vectors
  tanh,
  sigmoid,
  erf,
  store,   // x = a
  add_to,  // x = x + a
  max_to,  // x = max(x, a)
};

// An action, and whether x has one number for all the lanes of a vector.
constexpr int opcode(Action action, bool scalar) { return 2 * static_cast<int>(action) + (scalar ? 1 : 0); }

constexpr bool reads_y(Action action) { return action == Action::add_product || action == Action::choose; }

// Places are numbered: each result, each load in turn, then the temporaries.
struct Link {
  std::uint16_t opcode, x = 0, y = 0;
};

inline constexpr int kMostLinks = 1024;

struct MapPass {
  std::vector<Link> chain;
  // Called after the chain, unless it is Op::fill. Op::view copies an irregular load.
  Op op = Op::fill;
  std::array<int, 2> operands{};
  int result = 0;
};

struct MapCode {
  std::vector<MapPass> passes;
  int temporaries = 0;

  // If so, its temporaries hold only as many numbers as the accumulator.
  bool is_one_chain() const { return passes.size() == 1 && passes.front().op == Op::fill; }
};

// How a result or a load lies within a chunk.
enum class Spacing { dense, strided, scalar, irregular };

MapCode translate(const MapStep& step, const std::vector<Spacing>& places, bool whole_vectors);

}  // namespace lossland::cpu
