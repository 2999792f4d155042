#include <numeric>
#include <stdexcept>

#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/backends/cpu/plans/map_plan.hpp"
#include "landscapes/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/map_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/chain-inl.h"

// GCC interleaves independent chains of instructions only if asked.
#if HWY_COMPILER_CLANG
#define LOSSLAND_INTERLEAVED
#else
#define LOSSLAND_INTERLEAVED __attribute__((optimize("schedule-insns", "sched-pressure")))
#endif

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// out = function(x, y), where `count` is a multiple of the vector length. The functions are long chains of
// dependent instructions, so several vectors go through them together.
template <int kTogether, class T, class Function>
LOSSLAND_INTERLEAVED HWY_NOINLINE HWY_FLATTEN void for_vectors(const T* first, const T* second, Index count,
                                                               T* out, Function function) {
  const hn::ScalableTag<T> d;
  const auto at = [=](Index i)
                      HWY_ATTR { return function(hn::LoadU(d, first + i), hn::LoadU(d, second + i)); };
  Index i = 0;
  for (; kTogether > 1 && i + kTogether * kLanes<T> <= count; i += kTogether * kLanes<T>) {
    hn::Vec<decltype(d)> results[kTogether];
    LOSSLAND_EACH(j, kTogether) results[j] = at(i + j * kLanes<T>);
    LOSSLAND_EACH(j, kTogether) hn::StoreU(results[j], d, out + i + j * kLanes<T>);
  }
  for (; i < count; i += kLanes<T>) hn::StoreU(at(i), d, out + i);
}

template <class T>
void call(const MapPass& pass, const Cursor<T>* cursors, Index count) {
  using V = hn::Vec<hn::ScalableTag<T>>;
  const auto operand = [&](int i) { return cursors[pass.operands[i]].start; };
#define LOSSLAND_RUN(together, expression)                                                \
  return for_vectors<together>(operand(0), operand(1), count, cursors[pass.result].start, \
                               [](V x, [[maybe_unused]] V y) HWY_ATTR { return expression; })
#define LOSSLAND_CHEAP(name, expression) \
  case Op::name:                         \
    LOSSLAND_RUN(2, expression)
#define LOSSLAND_COSTLY(name, together) \
  case Op::name:                        \
    LOSSLAND_RUN(together, math::name(x))
#define LOSSLAND_LIBM(name, call) \
  case Op::name:                  \
    LOSSLAND_RUN(1, math::by_lane(x, y, [](T a, [[maybe_unused]] T b) { return call; }))
  switch (pass.op) {
    LOSSLAND_CHEAP(abs, hn::Abs(x));
    LOSSLAND_CHEAP(less_equal, math::indicator(x, hn::Le(x, y)));
    LOSSLAND_COSTLY(sign, 1);
    LOSSLAND_COSTLY(exp, sizeof(T) == 4 ? 4 : 2);
    LOSSLAND_COSTLY(expm1, 1);
    LOSSLAND_COSTLY(log, 1);
    LOSSLAND_COSTLY(log1p, 1);
    LOSSLAND_COSTLY(tanh, sizeof(T) == 4 ? 4 : 2);
    LOSSLAND_COSTLY(sigmoid, sizeof(T) == 4 ? 4 : 2);
    LOSSLAND_COSTLY(softplus, 1);
    LOSSLAND_COSTLY(erf, sizeof(T) == 4 ? 4 : 2);
    LOSSLAND_LIBM(floor, std::floor(a));
    LOSSLAND_LIBM(round, std::nearbyint(a));
    LOSSLAND_LIBM(sin, std::sin(a));
    LOSSLAND_LIBM(cos, std::cos(a));
    LOSSLAND_LIBM(asin, std::asin(a));
    LOSSLAND_LIBM(acos, std::acos(a));
    LOSSLAND_LIBM(atan, std::atan(a));
    LOSSLAND_LIBM(pow, std::pow(a, b));
    default:
      throw std::logic_error("not an elementwise operation");
  }
#undef LOSSLAND_LIBM
#undef LOSSLAND_COSTLY
#undef LOSSLAND_CHEAP
#undef LOSSLAND_RUN
}

template <class T>
void copy_irregular(const MapPart& part, const Walk& walk, Index first, Index length, Index rows,
                    const Memory<T>& memory, T* to) {
  const Access& access = walk.irregular.value();
  for (Index i = 0; i < rows * length * part.width; ++i) {
    const Index vector = i / part.width;
    Index rest = first + vector / length * walk.row_step + vector % length * walk.step + i % part.width,
          offset = 0;
    for (Index axis = std::ssize(access.shape) - 1; axis >= 0; rest /= access.shape[axis--])
      offset += rest % access.shape[axis] * access.strides[axis];
    to[i] = memory[access.start][offset];
  }
}

template <class T>
void run_chunks(const MapPart& part, const Memory<T>& memory, Index begin, Index end) {
  constexpr Index kFewTemporaries = 8, kMostPlaces = 1024, kMostLoops = 64;
  HWY_ALIGN T few[kFewTemporaries * kMapChunk];
  const Index walks = std::ssize(part.walks), loops = std::ssize(part.chunks),
              temporaries = part.code.temporaries;
  const Block many = temporaries > kFewTemporaries ? Block::of<T>(temporaries * kMapChunk) : Block();
  if (walks + temporaries > kMostPlaces) throw std::logic_error("a map step is too long");
  Cursor<T> cursors[kMostPlaces];
  Index at[kMostLoops];
  for (Index axis = loops - 1, rest = begin; axis >= 0; --axis) {
    at[axis] = rest == 0 ? 0 : rest % part.chunks[axis];
    if (rest > 0) rest /= part.chunks[axis];
  }
  const auto offset_in = [&](const Walk& walk) {
    return std::inner_product(at, at + loops, walk.strides.begin(), walk.start.offset);
  };
  const bool down = part.row_axis > part.length_axis;
  const Index moving = part.code.is_one_chain() ? 0 : part.width;
  for (Index chunk = begin; chunk < end; ++chunk) {
    const Index length = std::min(part.chunk_length, part.length - at[part.length_axis] * part.chunk_length);
    const Index rows = std::min(part.chunk_rows, part.rows - at[part.row_axis] * part.chunk_rows);
    for (Index i = 0; i < walks; ++i) {
      const Walk& walk = part.walks[i];
      if (!walk.irregular)
        cursors[i] = {memory.regions[walk.start.region] + offset_in(walk), walk.step, walk.row_step,
                      walk.step};
    }
    for (Index i = 0; i < temporaries; ++i) {
      cursors[walks + i] = {(many ? many.as<T>() : few) + i * kMapChunk, part.width, moving * length, moving};
    }

    for (const MapPass& pass : part.code.passes) {
      if (!pass.chain.empty()) {
        if (part.width == kLanes<T>) {
          run_chain(hn::ScalableTag<T>(), pass.chain, cursors, length, rows, down);
        } else if (part.width == 4) {
          run_chain(hn::CappedTag<T, 4>(), pass.chain, cursors, length, rows, down);
        } else {
          run_chain(hn::CappedTag<T, 1>(), pass.chain, cursors, length, rows, down);
        }
      }
      if (pass.op == Op::view) {
        const Walk& walk = part.walks[pass.operands[0]];
        copy_irregular(part, walk, offset_in(walk), length, rows, memory, cursors[pass.result].start);
      } else if (pass.op != Op::fill) {
        // Only temporaries have ragged ends.
        const Index count = length * rows * part.width, padded = round_up(count, kLanes<T>);
        for (const int operand : pass.operands)
          std::fill(cursors[operand].start + count, cursors[operand].start + padded, T{1});
        call(pass, cursors, padded);
      }
    }
    for (Index axis = loops - 1; axis >= 0 && ++at[axis] == part.chunks[axis]; --axis) at[axis] = 0;
  }
}

void run_floats(const MapPart& part, const Memory<float>& memory, Index begin, Index end) {
  run_chunks(part, memory, begin, end);
}

void run_doubles(const MapPart& part, const Memory<double>& memory, Index begin, Index end) {
  run_chunks(part, memory, begin, end);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {
namespace {

HWY_EXPORT(run_floats);
HWY_EXPORT(run_doubles);

template <class T, class Kernel>
void run_ranges(const MapPlan& plan, const Memory<T>& memory, bool parallel, Kernel kernel) {
  for (const MapPart& part : plan.parts) {
    const Index chunks = std::accumulate(part.chunks.begin(), part.chunks.end(), Index{1}, std::multiplies());
    if (parallel && chunks > part.grain) {
      parallel_ranges(chunks, part.grain, [&](Index begin, Index end) { kernel(part, memory, begin, end); });
    } else {
      kernel(part, memory, 0, chunks);
    }
  }
}

}  // namespace

void run(const MapPlan& plan, const Memory<float>& memory, bool parallel) {
  run_ranges(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_floats));
}

void run(const MapPlan& plan, const Memory<double>& memory, bool parallel) {
  run_ranges(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_doubles));
}

}  // namespace lossland::cpu
#endif
