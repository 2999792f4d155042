// Between the images of a convolution and a chunk of their transformed patches.
#if defined(LOSSLAND_CPU_WINOGRAD_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOSSLAND_CPU_WINOGRAD_TRANSFORMS_INL_H
#undef LOSSLAND_CPU_WINOGRAD_TRANSFORMS_INL_H
#else
#define LOSSLAND_CPU_WINOGRAD_TRANSFORMS_INL_H
#endif

#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/epilogue-inl.h"
#include "landscapes/backends/cpu/kernels/winograd/patches-inl.h"
#include "landscapes/backends/cpu/plans/winograd_plan.hpp"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

// With four samples, kJoined units share a vector. `UnitTag` is then the vector of one.
template <int kJoined, class D>
using UnitTag = hn::CappedTag<hn::TFromD<D>, hn::MaxLanes(D()) / kJoined>;

// One channel of some units into a chunk: patches of the source, or the smaller ones of a gradient's target.
template <int kSize, int kJoined, bool kFlat, class Last, class D, class T>
HWY_NOINLINE HWY_FLATTEN void transform_in(D d, const WinogradPlan& plan,
                                           std::span<const WinogradPlan::Unit> units, const T* image,
                                           Index next_channel, Index pitch, T* chunk) {
  using V = hn::Vec<D>;
  constexpr int kRows = kFlat ? 1 : kPatch;
  const Last down(hn::Zero(d), plan.patches.results[0]), across(hn::Zero(d), plan.patches.results[1]);
  const Index width = plan.width;
  for (const WinogradPlan::Unit* unit = units.data(); unit != units.data() + units.size(); unit += kJoined) {
    V half[kRows][kSize];
    transform_columns<kFlat ? 1 : kSize>(
        [&](int i, int j) HWY_ATTR {
          const auto load = [&](auto part, int k) HWY_ATTR {
            const Index offset = unit[k].offsets[i][j];
            // The columns before these belong to the patch on the left too.
            if (j >= kSize - kMostResults) __builtin_prefetch(image + offset + next_channel);
            return offset < 0 ? hn::Zero(part) : hn::LoadU(part, image + offset);
          };
          if constexpr (kJoined == 1) {
            return load(d, 0);
          } else {
            return join_fours(d, load);
          }
        },
        half, down);
    T* to = chunk;
    LOSSLAND_EACH(i, kRows) {
      V entries[kPatch];
      transform(half[i], entries, across);
      LOSSLAND_EACH(j, kPatch) {
        hn::StoreU(entries[j], d, to);
        to += pitch;
      }
    }
    chunk += kJoined * width;
  }
}

// The target of a convolution, with its epilogues. To them, a channel is a batch.
template <class T>
struct Target {
  Target(const WinogradPlan& plan, const Memory<T>& memory)
      : image{memory[plan.target.start], plan.target_channels.data(), rows} {
    static constexpr Index kNowhere[kMostResults] = {};
    if (plan.accumulate) epilogues.append(Op::add, {image.start, image.batches, rows}, true);
    for (const WinogradPlan::Epilogue& epilogue : plan.epilogues) {
      const bool follows = epilogue.follows_target;
      epilogues.append(epilogue.op,
                       {memory[epilogue.start], epilogue.channels.data(), follows ? rows : kNowhere},
                       follows);
    }
  }
  Target(const Target&) = delete;

  // The rows of the patch that is being stored.
  Index rows[kMostResults] = {};
  Matrices<T> image;
  Epilogues<T> epilogues;
};

// One channel of some units from a chunk into the target.
template <int kJoined, bool kFlat, class Last, class D, class T>
HWY_NOINLINE HWY_FLATTEN void transform_out(D d, const WinogradPlan& plan,
                                            std::span<const WinogradPlan::Unit> units, const T* chunk,
                                            Target<T>& target, Index channel, Index lane) {
  using V = hn::Vec<D>;
  constexpr int kRows = kFlat ? 1 : kMostResults;
  const Last down(hn::Zero(d), plan.patches.results[0]), across(hn::Zero(d), plan.patches.results[1]);
  const Index pitch = plan.target.pitch, width = plan.width;
  T* const image = target.image.start + target.image.batches[channel];
  const V bias = target.epilogues.bias ? hn::Set(d, *target.epilogues.bias.row(channel, 0)) : hn::Zero(d);
  const auto store_row = [&]<class W>(const WinogradPlan::Unit& unit, int i,
                                      W(&results)[1][kMostResults]) HWY_ATTR {
    Index columns[kMostResults];
    LOSSLAND_EACH(j, kMostResults) columns[j] = unit.columns[j];
    target.rows[i] = unit.offsets[i][1] + lane;
    fetch_results(target.epilogues, target.image, channel, i, columns, plan.target.strides[0]);
    store_with_epilogue(results, target.epilogues, channel, i, {image + target.rows[i]}, columns);
  };
  for (const WinogradPlan::Unit* unit = units.data(); unit != units.data() + units.size(); unit += kJoined) {
    V half[kRows][kPatch];
    transform_columns<kFlat ? 1 : kPatch>(
        [&](int i, int j) HWY_ATTR {
          // Entry (1, 1) goes into every result, unscaled.
          const V entry = hn::LoadU(d, chunk + (i * kPatch + j) * pitch);
          return i == (kFlat ? 0 : 1) && j == 1 ? hn::Add(entry, bias) : entry;
        },
        half, down);
    LOSSLAND_EACH(i, kRows) {
      if (kJoined == 1 && unit->offsets[i][1] < 0) continue;
      V results[kMostResults];
      transform(half[i], results, across);
      HWY_ALIGN T joined[kMostResults][hn::MaxLanes(d)];
      if constexpr (kJoined > 1) LOSSLAND_EACH(j, kMostResults) hn::Store(results[j], d, joined[j]);
      for (int k = 0; k < kJoined; ++k) {
        if (kJoined > 1 && unit[k].offsets[i][1] < 0) continue;
        hn::Vec<UnitTag<kJoined, D>> stored[1][kMostResults];
        LOSSLAND_EACH(j, kMostResults) {
          if constexpr (kJoined == 1) {
            stored[0][j] = results[kStoringOrder[j]];
          } else {
            stored[0][j] = hn::Load(UnitTag<kJoined, D>(), joined[kStoringOrder[j]] + 4 * k);
          }
        }
        store_row(unit[k], i, stored);
      }
    }
    chunk += kJoined * width;
  }
}

// A transformed chunk, as (entries, channels, columns).
template <class T>
struct ChunkSpace {
  T *source, *target;
};

// Channels [first, end): stores the results of chunk `done`, and transforms the inputs of chunk `next`.
// Either may be absent. They take turns, since the second writes the cache lines that the first has just
// read.
template <class T>
void transform_channels(const WinogradPlan& plan, const Memory<T>& memory, const WinogradPlan::Chunk* done,
                        const WinogradPlan::Chunk* next, Index first, Index end, ChunkSpace<T> space) {
  Target<T> target(plan, memory);
  // Units [from, to) of the chunk, from this lane of each.
  const auto one = [&]<int kJoined, bool kFlat, class Last, class D>(D d, Index channel, Index from, Index to,
                                                                     Index lane, bool stores) HWY_ATTR {
    const auto units = [&](const WinogradPlan::Image& image) {
      return std::span(image.units).subspan((stores ? done : next)->first_unit + from, to - from);
    };
    const Index place = channel * plan.chunk_columns + from * plan.width + lane;
    if (stores)
      return transform_out<kJoined, kFlat, Last>(d, plan, units(plan.target), space.target + place, target,
                                                 channel, lane);
    const auto start = [&](const Access& image) {
      return memory[image.start] + channel * image.strides[0] + lane;
    };
    if (channel < plan.patches.in) {
      transform_in<kPatch, kJoined, kFlat, FourthResult>(d, plan, units(plan.source), start(plan.source),
                                                         plan.source.strides[0], plan.source.pitch,
                                                         space.source + place);
    }
    if (plan.gradient && channel < plan.patches.out) {
      transform_in<kMostResults, kJoined, kFlat, Last>(d, plan, units(plan.target), start(plan.target),
                                                       plan.target.strides[0], plan.target.pitch,
                                                       space.target + place);
    }
  };
  const auto all_lanes = [&](Index channel, bool stores) HWY_ATTR {
    const auto [down, across] = plan.patches.results;
    const bool flat = down == 1, usual = down == kMostResults && across == kMostResults;
    const Index units = (stores ? done : next)->units;
    Index joined = 0;
    if constexpr (constexpr int kJoined = kLanes<T> / 4; kJoined > 1) {
      joined = usual && plan.width == 4 ? units - units % kJoined : 0;
      if (joined > 0)
        one.template operator()<kJoined, false, FourthResult>(hn::ScalableTag<T>(), channel, 0, joined, 0,
                                                              stores);
    }
    for_lanes<T>(joined < units ? plan.width : 0, [&](auto d, Index lane) HWY_ATTR {
      using General = LastResult<hn::Vec<decltype(d)>>;
      using Usual = std::conditional_t<hn::MaxLanes(d) >= 4, FourthResult, General>;
      if (flat) return one.template operator()<1, true, General>(d, channel, joined, units, lane, stores);
      if (usual) return one.template operator()<1, false, Usual>(d, channel, joined, units, lane, stores);
      one.template operator()<1, false, General>(d, channel, joined, units, lane, stores);
    });
  };
  for (Index channel = first; channel < end; ++channel) {
    if (done != nullptr && channel < plan.patches.out) all_lanes(channel, true);
    if (next != nullptr) all_lanes(channel, false);
  }
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
