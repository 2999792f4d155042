#include <stdexcept>

#include "landscapes/core/parallel.hpp"
#include "landscapes/cpu/map_plan.hpp"
#include "landscapes/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/cpu/map_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "landscapes/cpu/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// out = function(x, y, z), where `count` is a multiple of the vector length. Cheap functions are unrolled.
template <int kUnroll, class T, class Function>
HWY_NOINLINE HWY_FLATTEN void for_vectors(const T* first, const T* second, const T* third, Index count,
                                          T* out, Function function) {
  const hn::ScalableTag<T> d;
  const auto at = [=](Index i) HWY_ATTR {
    hn::StoreU(function(hn::LoadU(d, first + i), hn::LoadU(d, second + i), hn::LoadU(d, third + i)), d,
               out + i);
  };
  Index i = 0;
  for (; kUnroll > 1 && i + kUnroll * kLanes<T> <= count; i += kUnroll * kLanes<T>) {
#pragma GCC unroll 4
    for (int j = 0; j < kUnroll; ++j) at(i + j * kLanes<T>);
  }
  for (; i < count; i += kLanes<T>) at(i);
}

template <class T>
void apply(const MapInstruction& instruction, const T* const* values, Index count, T* out) {
  using V = hn::Vec<hn::ScalableTag<T>>;
  const auto& operands = instruction.operands;
#define LOSSLAND_RUN(unroll, expression)                                                                \
  return for_vectors<unroll>(values[operands[0]], values[operands[1]], values[operands[2]], count, out, \
                             [](V x, [[maybe_unused]] V y, [[maybe_unused]] V z)                        \
                                 HWY_ATTR { return expression; })
#define LOSSLAND_CHEAP(name, expression) \
  case Op::name:                         \
    LOSSLAND_RUN(4, expression)
#define LOSSLAND_COSTLY(name) \
  case Op::name:              \
    LOSSLAND_RUN(1, math::name(x))
#define LOSSLAND_LIBM(name, call) \
  case Op::name:                  \
    LOSSLAND_RUN(1, math::by_lane(x, y, [](T a, [[maybe_unused]] T b) { return call; }))
  if (instruction.multiplies) LOSSLAND_RUN(4, hn::MulAdd(x, z, y));
  switch (instruction.op) {
    LOSSLAND_CHEAP(neg, hn::Neg(x));
    LOSSLAND_CHEAP(abs, hn::Abs(x));
    LOSSLAND_CHEAP(relu, math::relu(x));
    LOSSLAND_CHEAP(add, hn::Add(x, y));
    LOSSLAND_CHEAP(sub, hn::Sub(x, y));
    LOSSLAND_CHEAP(mul, hn::Mul(x, y));
    LOSSLAND_CHEAP(div, hn::Div(x, y));
    LOSSLAND_CHEAP(sqrt, hn::Sqrt(x));
    LOSSLAND_CHEAP(max, math::max(x, y));
    LOSSLAND_CHEAP(min, math::min(x, y));
    LOSSLAND_CHEAP(less, hn::IfThenElseZero(hn::Lt(x, y), math::constant(x, 1)));
    LOSSLAND_CHEAP(less_equal, hn::IfThenElseZero(hn::Le(x, y), math::constant(x, 1)));
    LOSSLAND_CHEAP(equal, hn::IfThenElseZero(hn::Eq(x, y), math::constant(x, 1)));
    LOSSLAND_CHEAP(gate, math::gate(x, y));
    LOSSLAND_CHEAP(select, hn::IfThenElse(hn::Eq(x, math::constant(x, 0)), z, y));
    LOSSLAND_COSTLY(sign);
    LOSSLAND_COSTLY(exp);
    LOSSLAND_COSTLY(expm1);
    LOSSLAND_COSTLY(log);
    LOSSLAND_COSTLY(log1p);
    LOSSLAND_COSTLY(tanh);
    LOSSLAND_COSTLY(sigmoid);
    LOSSLAND_COSTLY(softplus);
    LOSSLAND_COSTLY(erf);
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

inline constexpr int kMaxInstructions = 9 * kMaxInlined;

template <class T>
void run_range(const MapPlan& plan, const Memory<T>& memory, Index begin, Index end) {
  HWY_ALIGN T slots[kMaxInstructions][kMapBlock];
  const T* values[kMaxInstructions];
  const Index last = std::ssize(plan.code) - 1;
  T* const out = memory[plan.out.start];
  for (Index at = begin; at < end; at += kMapBlock) {
    const Index count = std::min(kMapBlock, end - at), padded = round_up(count, kLanes<T>);
    // Whole vectors are read and written where they lie; a ragged end goes through the slots.
    const bool whole = count == padded, stores_directly = whole && plan.combine == Combine::store;
    for (Index i = 0; i <= last; ++i) {
      const MapInstruction& instruction = plan.code[i];
      T* const result =
          i == last && stores_directly && !instruction.uniform ? out + at : slots[instruction.slot];
      values[i] = result;
      if (instruction.op != Op::view) {
        apply(instruction, values, padded, result);
      } else if (instruction.contiguous && whole) {
        values[i] = memory[instruction.source.start] + at;
      } else if (!instruction.uniform || at == begin) {
        gather(memory[instruction.source.start], instruction.source, at, count, result);
        std::fill(result + count, result + padded, T{1});
      }
    }
    if (plan.combine == Combine::add) {
      scatter<Combine::add>(values[last], plan.out, at, count, out);
    } else if (plan.combine == Combine::max) {
      scatter<Combine::max>(values[last], plan.out, at, count, out);
    } else if (values[last] != out + at) {
      std::copy_n(values[last], count, out + at);
    }
  }
}

void run_floats(const MapPlan& plan, const Memory<float>& memory, Index begin, Index end) {
  run_range(plan, memory, begin, end);
}

void run_doubles(const MapPlan& plan, const Memory<double>& memory, Index begin, Index end) {
  run_range(plan, memory, begin, end);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {
namespace {

HWY_EXPORT(run_floats);
HWY_EXPORT(run_doubles);

// The ranges are the same with or without threads, since they fix the order of summation.
template <class T, class Kernel>
void run_ranges(const MapPlan& plan, const Memory<T>& memory, bool parallel, Kernel kernel) {
  if (parallel && plan.size > plan.grain) {
    return parallel_ranges(plan.size, plan.grain,
                           [&](Index begin, Index end) { kernel(plan, memory, begin, end); });
  }
  for (Index at = 0; at < plan.size; at += plan.grain)
    kernel(plan, memory, at, std::min(plan.size, at + plan.grain));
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
