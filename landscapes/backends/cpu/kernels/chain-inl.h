// Runs a map step's chain of cheap operations on a chunk, a few vectors at a time, in registers.
#if defined(LOSSLAND_CPU_CHAIN_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_CHAIN_INL_H
#undef LOSSLAND_CPU_CHAIN_INL_H
#else
#define LOSSLAND_CPU_CHAIN_INL_H
#endif

#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/lanes-inl.h"
#include "landscapes/backends/cpu/kernels/math-inl.h"
#include "landscapes/backends/cpu/plans/map_code.hpp"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// Where a place lies for the current chunk.
template <class T>
struct Cursor {
  T* start;
  // Between the vectors of a group, and between rows.
  Index step, row_step;
  // As `step`, but 0 for a temporary that every group reuses.
  Index pace;
};

// The groups of a chunk: in each of its rows, `groups` from vector `first` on.
struct Groups {
  Index first, groups, rows;
  // Whether to go through the rows before the groups.
  bool down;
};

template <Action kHow, class V>
HWY_INLINE V combine(V x, V y) {
  return kHow == Action::add_to ? hn::Add(x, y) : math::max(x, y);
}

template <Action kHow, bool kScalar, class D, class T>
HWY_INLINE void combine_into(D d, hn::Vec<D> value, T* to) {
  const hn::CappedTag<T, 1> single;
  if constexpr (!kScalar) {
    hn::StoreU(combine<kHow>(hn::LoadU(d, to), value), d, to);
  } else if constexpr (kHow == Action::add_to) {
    *to += hn::GetLane(hn::SumOfLanes(d, value));
  } else {
    HWY_ALIGN T lanes[hn::MaxLanes(d)];
    hn::Store(value, d, lanes);
    for (const T& lane : lanes) combine_into<kHow, false>(single, hn::LoadU(single, &lane), to);
  }
}

template <Action kHow, bool kScalar, int kGroup, class D, class T>
HWY_INLINE void combine_group(D d, hn::Vec<D> (&held)[kGroup], T* to, Index step) {
  if (step != 0) {
    LOSSLAND_EACH(i, kGroup) combine_into<kHow, kScalar>(d, held[i], to + i * step);
    return;
  }
  if constexpr (kGroup == 8) LOSSLAND_EACH(i, 4) held[i] = combine<kHow>(held[i], held[i + 4]);
  if constexpr (kGroup >= 4) {
    held[0] = combine<kHow>(combine<kHow>(held[0], held[2]), combine<kHow>(held[1], held[3]));
  }
  combine_into<kHow, kScalar>(d, held[0], to);
}

// Stores wait in turn for lines that another core has read, so those of a later group are claimed early.
template <int kGroup, class D, class T>
HWY_INLINE void store_group(D d, const hn::Vec<D> (&held)[kGroup], T* to, Index step, Index next_group) {
  constexpr Index kGroupsAhead = 4;
  if (hn::MaxLanes(d) == kLanes<T> && next_group != 0) {
    LOSSLAND_EACH(i, kGroup) fetch_for_writing(to + kGroupsAhead * next_group + i * step);
  }
  LOSSLAND_EACH(i, kGroup) hn::StoreU(held[i], d, to + i * step);
}

// A link with its operands found: x at `start`, and y in the entry after it. Distances are in elements.
template <class T>
struct Bound {
  const void* code;
  T* start;
  Index step, inner, outer;
};

// Each action jumps straight to the next: with a switch in a loop, choosing it took longer than doing it.
template <int kGroup, class D, class T>
HWY_NOINLINE HWY_FLATTEN void run_groups(D d, std::span<const Link> chain, const Cursor<T>* cursors,
                                         const Groups& all) {
  using V = hn::Vec<D>;
  constexpr bool kHasLanes = hn::MaxLanes(d) > 1;
#define LOSSLAND_BOTH(name) &&name, kHasLanes ? &&name##_scalar : &&name
  // clang-format off
  static const void* const kCodes[] = {
      LOSSLAND_BOTH(load), LOSSLAND_BOTH(add), LOSSLAND_BOTH(subtract), LOSSLAND_BOTH(subtract_from),
      LOSSLAND_BOTH(multiply), LOSSLAND_BOTH(divide), LOSSLAND_BOTH(max), LOSSLAND_BOTH(min), LOSSLAND_BOTH(less),
      LOSSLAND_BOTH(greater), LOSSLAND_BOTH(equal), LOSSLAND_BOTH(gate), LOSSLAND_BOTH(admit),
      LOSSLAND_BOTH(add_product), LOSSLAND_BOTH(choose), &&square, &&square, &&root, &&root, &&negate, &&negate,
      &&relu, &&relu, &&exp, &&exp, &&tanh, &&tanh, &&sigmoid, &&sigmoid, &&erf, &&erf, &&store, &&store, LOSSLAND_BOTH(add_to), LOSSLAND_BOTH(max_to)};
  // clang-format on
  static_assert(std::size(kCodes) == opcode(Action::max_to, true) + 1);
  Bound<T> program[2 * kMostLinks + 1];
  Bound<T>* now = program;
  const auto bind = [&](const void* code, const Cursor<T>& at) {
    const Index across = kGroup * at.pace;
    *now++ = {code, at.start + all.first * at.pace, at.step, all.down ? at.row_step : across,
              all.down ? across : at.row_step};
  };
  for (const Link& link : chain) {
    bind(kCodes[link.opcode], cursors[link.x]);
    if (reads_y(static_cast<Action>(link.opcode / 2))) bind(nullptr, cursors[link.y]);
  }
  now->code = &&next_group;
  V held[kGroup];
  LOSSLAND_EACH(i, kGroup) held[i] = hn::Zero(d);
  const Index inner_end = all.down ? all.rows : all.groups, outer_end = all.down ? all.groups : all.rows;
  Index inner = 0, outer = 0;
  now = program;
  goto * now->code;

#define LOSSLAND_ACTION(label, entries, ...)                                             \
  label : {                                                                              \
    [[maybe_unused]] T* const at = now->start + inner * now->inner + outer * now->outer; \
    [[maybe_unused]] const Index step = now->step;                                       \
    __VA_ARGS__;                                                                         \
    now += (entries);                                                                    \
    goto * now->code;                                                                    \
  }
#define LOSSLAND_UPDATE(label, entries, read, expression) \
  LOSSLAND_ACTION(                                        \
      label, entries, LOSSLAND_EACH(i, kGroup) {          \
        [[maybe_unused]] const V a = held[i], x = read;   \
        held[i] = expression;                             \
      })
#define LOSSLAND_BINARY(name, entries, expression)                        \
  LOSSLAND_UPDATE(name, entries, hn::LoadU(d, at + i * step), expression) \
  LOSSLAND_UPDATE(name##_scalar, entries, hn::Set(d, at[i * step]), expression)
#define LOSSLAND_COMBINE(name)                                                    \
  LOSSLAND_ACTION(name, 1, combine_group<Action::name, false>(d, held, at, step)) \
  LOSSLAND_ACTION(name##_scalar, 1, combine_group<Action::name, kHasLanes>(d, held, at, step))
  LOSSLAND_BINARY(load, 1, x)
  LOSSLAND_BINARY(add, 1, hn::Add(a, x))
  LOSSLAND_BINARY(subtract, 1, hn::Sub(a, x))
  LOSSLAND_BINARY(subtract_from, 1, hn::Sub(x, a))
  LOSSLAND_BINARY(multiply, 1, hn::Mul(a, x))
  LOSSLAND_BINARY(max, 1, math::max(a, x))
  LOSSLAND_BINARY(min, 1, math::min(a, x))
  LOSSLAND_BINARY(gate, 1, math::gate(x, a))
  LOSSLAND_BINARY(admit, 1, math::gate(a, x))
  LOSSLAND_BINARY(divide, 1, hn::Div(a, x))
  LOSSLAND_BINARY(less, 1, math::indicator(x, hn::Lt(a, x)))
  LOSSLAND_BINARY(greater, 1, math::indicator(x, hn::Lt(x, a)))
  LOSSLAND_BINARY(equal, 1, math::indicator(x, hn::Eq(a, x)))
#define LOSSLAND_Y hn::LoadU(d, now[1].start + inner * now[1].inner + outer * now[1].outer + i * now[1].step)
  LOSSLAND_BINARY(add_product, 2, hn::MulAdd(x, LOSSLAND_Y, a))
  LOSSLAND_BINARY(choose, 2, hn::IfThenElse(hn::Eq(a, hn::Zero(d)), LOSSLAND_Y, x))
#undef LOSSLAND_Y
  LOSSLAND_UPDATE(negate, 1, a, hn::Neg(a))
  LOSSLAND_UPDATE(square, 1, a, hn::Mul(a, a))
  LOSSLAND_UPDATE(root, 1, a, hn::Sqrt(a))
  LOSSLAND_UPDATE(relu, 1, a, math::relu(a))
#define LOSSLAND_FUNCTION(name) \
  LOSSLAND_ACTION(              \
      name, 1,                  \
      if constexpr (hn::MaxLanes(d) == kLanes<T>) LOSSLAND_EACH(i, kGroup) held[i] = math::name(held[i]))
  LOSSLAND_FUNCTION(exp)
  LOSSLAND_FUNCTION(tanh)
  LOSSLAND_FUNCTION(sigmoid)
  LOSSLAND_FUNCTION(erf)
#undef LOSSLAND_FUNCTION
  LOSSLAND_ACTION(store, 1, store_group(d, held, at, step, now->inner))
  LOSSLAND_COMBINE(add_to)
  LOSSLAND_COMBINE(max_to)
#undef LOSSLAND_COMBINE
#undef LOSSLAND_BINARY
#undef LOSSLAND_UPDATE
#undef LOSSLAND_ACTION
#undef LOSSLAND_BOTH
next_group:
  now = program;
  if (++inner < inner_end) goto * now->code;
  inner = 0;
  if (++outer < outer_end) goto * now->code;
}

template <class D, class T>
HWY_INLINE void run_chain(D d, std::span<const Link> chain, const Cursor<T>* cursors, Index length,
                          Index rows, bool down) {
  Index done = 0;
  const auto run_fitting = [&]<int kGroup>() HWY_ATTR {
    const Index groups = (length - done) / kGroup;
    if (groups > 0) run_groups<kGroup>(d, chain, cursors, {done, groups, rows, down || groups == 1});
    done += groups * kGroup;
  };
  run_fitting.template operator()<8>();
  if constexpr (hn::MaxLanes(d) == kLanes<T>) run_fitting.template operator()<4>();
  run_fitting.template operator()<1>();
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
