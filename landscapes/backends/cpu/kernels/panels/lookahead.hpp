#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "landscapes/core/shape.hpp"

namespace lossland::cpu {

// Some cache lines, which a kernel fetches one by one in the course of its innermost loop.
template <class T>
struct Lines {
  const T* start;
  const Index *next, *last;

  // Into the second-level cache. The last line is repeated, which spares the loop a branch.
  [[gnu::always_inline]] void fetch_one() {
    __builtin_prefetch(start + *next, 0, 2);
    next += next != last ? 1 : 0;
  }
};

// The memory that a kernel will need next. The processor cannot foresee it, since it lies in many short runs.
template <class T>
class Lookahead {
 public:
  // The cache lines at start + outer[i] + inner[j].
  void add(const T* start, std::span<const Index> outer, std::span<const Index> inner) {
    if (end_ < kMostTables) tables_[end_++] = {start, outer, inner};
  }

  bool empty() const { return first_ == end_; }

  Lines<T> take(Index most) {
    Table& table = tables_[first_];
    const Index end = std::min(taken_ + most, std::ssize(table.inner));
    const Lines<T> lines{table.start + table.outer.front(), &table.inner[taken_], &table.inner[end - 1]};
    taken_ = end < std::ssize(table.inner) ? end : 0;
    if (taken_ == 0) table.outer = table.outer.subspan(1);
    if (table.outer.empty()) ++first_;
    return lines;
  }

 private:
  struct Table {
    const T* start;
    std::span<const Index> outer, inner;
  };
  static constexpr int kMostTables = 8;

  std::array<Table, kMostTables> tables_;
  int first_ = 0, end_ = 0;
  Index taken_ = 0;
};

}  // namespace lossland::cpu
