#pragma once

#include "landscapes/backends/gpu/plans/planner.hpp"

namespace lossland::gpu {

// The tensors that a contraction's axes have strides in. Each epilogue's operand follows them, then the
// tensors of the tail, and then each derived loop. kPacked is a dense copy, and kSecond tells the two
// products of a sum apart.
inline constexpr std::size_t kLeft = 0, kRight = 1, kOut = 2, kPacked = 3, kSecond = 4, kFirstEpilogue = 5;

// A contraction over a tile, with each loop sorted into rows, columns, batch or terms.
class Contraction {
 public:
  struct Derived {
    // The operand that it indexes, and its own place among the strides.
    std::size_t owner, tensor;
    DerivedLoop loop;
  };

  // The product of `first`, if given, becomes further terms. It must have the same loops.
  Contraction(const Planner& planner, const ContractStep& step, const ContractStep* first,
              const MapStep* tail);

  Index range(Counter counter) const { return range_of(axes, counter); }
  Index results() const { return range(kBatch) * range(kRow) * range(kColumn); }
  double work() const { return static_cast<double>(results()) * static_cast<double>(range(kTerm)); }
  // About how far one step of the axis moves an operand, and 0 if the operand does not depend on it.
  Index distance(const Axis& axis, std::size_t operand) const;
  // Whether the innermost term lies closer in the operand than the innermost step of another counter.
  bool terms_adjacent(const Axes& over, std::size_t operand, Counter other) const;
  // The axes of a kernel that does not tell rows, columns and batch apart.
  Axes results_and_terms() const;
  // As terms_adjacent(), for such a kernel and the larger operand.
  bool has_adjacent_terms() const { return terms_adjacent(results_and_terms(), larger, kResult); }
  // Whether anything is done to a total, besides adding it to the result.
  bool has_finish() const { return !step.epilogues.empty() || tail != nullptr; }

  // These take the axes as a kernel runs them.
  Tensor tensor(const Axes& over, std::size_t which) const;
  // What is done to a total, and where it is then stored.
  Code finish(const Axes& over) const;
  Tensor destination(const Axes& over) const {
    return tensor(over, tail != nullptr ? starts.size() - 1 : kOut);
  }

  // Gives the axes of these counters, outermost first, the strides of a dense tensor, and returns its size.
  // kResult stands for rows, columns and batch together.
  Index pack(const std::vector<Counter>& counters);
  // The axes of these counters as the results of a loop, in the order in which a tensor lies.
  Axes as_results(const std::vector<Counter>& counters, std::size_t tensor) const;
  // The loop that adds up `count` packed copies of the result, and finishes it.
  Loop unpacking(Location copies, Index count) const;

  const ContractStep& step;
  const MapStep* tail;
  bool is_sum, accumulate;
  Axes axes;
  std::vector<Location> starts;
  std::array<Location, 2> second_starts;
  std::vector<Derived> derived;
  std::size_t larger = kLeft;
  // The operands that move with the rows and with the columns.
  std::array<std::size_t, 2> sides = {kLeft, kRight};

 private:
  void read_axes(const Planner& planner, const ContractStep* first);
  void derive_loops();
  void arrange();
};

}  // namespace lossland::gpu
