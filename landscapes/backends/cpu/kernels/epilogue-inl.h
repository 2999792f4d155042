// What is done to a tile of sums before it is stored.
#if defined(LOSSLAND_CPU_EPILOGUE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_EPILOGUE_INL_H
#undef LOSSLAND_CPU_EPILOGUE_INL_H
#else
#define LOSSLAND_CPU_EPILOGUE_INL_H
#endif

#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/lanes-inl.h"
#include "landscapes/backends/cpu/kernels/math-inl.h"
#include "landscapes/backends/schedule/schedule.hpp"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// A batch of matrices, addressed through tables of offsets.
template <class T>
struct Matrices {
  T* start = nullptr;
  const Index *batches = nullptr, *rows = nullptr;

  explicit operator bool() const { return start != nullptr; }
  T* row(Index batch, Index i) const { return start + batches[batch] + rows[i]; }
};

// result = relu or gate of (sums + biases + addends) * scale * factor, and after relu no more than the
// ceiling. The biases and the scale have one number for a row; the others have the result's columns.
template <class T>
struct Epilogues {
  Matrices<const T> bias, scale, factor, gate, addends[kMaxEpilogues + 1], more_biases[kMaxEpilogues];
  int addend_count = 0, more_bias_count = 0;
  bool relu = false;
  const T* ceiling = nullptr;
  // Whether there is more to do than the bias and relu.
  bool reads = false;

  void append(Op op, Matrices<const T> operand, bool has_columns) {
    if (op == Op::relu) {
      relu = true;
    } else if (op == Op::min) {
      ceiling = operand.start;
    } else if (op == Op::add && !has_columns) {
      reads = reads || static_cast<bool>(bias);
      (bias ? more_biases[more_bias_count++] : bias) = operand;
    } else {
      (op == Op::add    ? addends[addend_count++]
       : op == Op::gate ? gate
       : has_columns    ? factor
                        : scale) = operand;
      reads = true;
    }
  }

  template <class Visit>
  void for_each_with_columns(Visit visit) const {
    for (int i = 0; i < addend_count; ++i) visit(addends[i]);
    if (factor) visit(factor);
    if (gate) visit(gate);
  }
};

// Starts to bring a row of results and their operands into the cache, `ahead` numbers further on.
template <int kColumns, class T>
HWY_INLINE void fetch_results(const Epilogues<T>& epilogues, const Matrices<T>& results, Index batch,
                              Index row, const Index (&columns)[kColumns], Index ahead) {
  const auto fetch = [&](const auto& matrices) {
    const T* const start = matrices.row(batch, row) + ahead;
    LOSSLAND_EACH(j, kColumns) __builtin_prefetch(start + columns[j]);
  };
  LOSSLAND_EACH(j, kColumns) fetch_for_writing(results.row(batch, row) + ahead + columns[j]);
  if (epilogues.reads) epilogues.for_each_with_columns(fetch);
}

// Applies all but the first bias, and stores. Where columns repeat, the last one's result stays.
template <int kRows, int kColumns, class T, class V>
HWY_INLINE void store_with_epilogue(V (&sums)[kRows][kColumns], const Epilogues<T>& epilogues, Index batch,
                                    Index row, T* const (&rows)[kRows], const Index (&columns)[kColumns]) {
  const hn::DFromV<V> d;
#define LOSSLAND_FINISH(operand, load, expression)       \
  LOSSLAND_EACH(i, kRows) {                              \
    const T* const from = (operand).row(batch, row + i); \
    LOSSLAND_EACH(j, kColumns) {                         \
      const V x = sums[i][j], y = load;                  \
      sums[i][j] = expression;                           \
    }                                                    \
  }
  if (HWY_UNLIKELY(epilogues.reads)) {
    for (int k = 0; k < epilogues.addend_count; ++k) {
      LOSSLAND_FINISH(epilogues.addends[k], hn::LoadU(d, from + columns[j]), hn::Add(x, y))
    }
    for (int k = 0; k < epilogues.more_bias_count; ++k) {
      LOSSLAND_FINISH(epilogues.more_biases[k], hn::Set(d, *from), hn::Add(x, y))
    }
    if (epilogues.scale) LOSSLAND_FINISH(epilogues.scale, hn::Set(d, *from), hn::Mul(x, y))
    if (epilogues.factor) LOSSLAND_FINISH(epilogues.factor, hn::LoadU(d, from + columns[j]), hn::Mul(x, y))
    if (epilogues.gate) LOSSLAND_FINISH(epilogues.gate, hn::LoadU(d, from + columns[j]), math::gate(y, x))
  }
#undef LOSSLAND_FINISH
  if (epilogues.relu) {
    LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kColumns) sums[i][j] = math::relu(sums[i][j]);
    if (epilogues.ceiling != nullptr) {
      const V top = hn::Set(d, *epilogues.ceiling);
      LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kColumns) sums[i][j] = math::capped(sums[i][j], top);
    }
  }
  LOSSLAND_EACH(i, kRows) LOSSLAND_EACH(j, kColumns) hn::StoreU(sums[i][j], d, rows[i] + columns[j]);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
