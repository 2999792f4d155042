#include <algorithm>

#include "landscapes/backends/cpu/kernels/targets.hpp"
#include "landscapes/backends/cpu/ordered_sum.hpp"
#include "landscapes/backends/cpu/plans/winograd_plan.hpp"
#include "landscapes/core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "landscapes/backends/cpu/kernels/winograd/winograd_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "landscapes/backends/cpu/kernels/winograd/products-inl.h"
#include "landscapes/backends/cpu/kernels/winograd/raw_filters-inl.h"
#include "landscapes/backends/cpu/kernels/winograd/transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lossland::cpu::HWY_NAMESPACE {

template <class T>
void run_chunks(const WinogradPlan& plan, const Memory<T>& memory,
                std::span<const WinogradPlan::Chunk> chunks, T* filters, bool parallel) {
  const Patches& patches = plan.patches;
  // Sizes are rounded so that layers share blocks, which are then still in cache.
  const Block block = Block::of<T>(round_up(plan.chunk_size(parallel), 1 << 18));
  const ChunkSpace<T> space{block.as<T>() + plan.source_start(parallel), block.as<T>()};
  const auto transform = [&](const WinogradPlan::Chunk* done, const WinogradPlan::Chunk* next) {
    const auto range = [&](Index first, Index end) {
      transform_channels(plan, memory, done, next, first, end, space);
    };
    const Index channels = std::max(patches.in, patches.out);
    parallel ? parallel_ranges(channels, 16, range) : range(0, channels);
  };
  const Memory<T> transforms{{filters, space.source, space.target}};
  // The chunk whose results are still to be stored, if any.
  const WinogradPlan::Chunk* done = nullptr;
  for (const WinogradPlan::Chunk& chunk : chunks) {
    transform(done, &chunk);
    const WinogradPlan::Products& products = plan.products[chunk.products];
    if (plan.gradient) {
      cpu::run(products.gradient, transforms, parallel);
      continue;
    }
    if (plan.raw) {
      const auto multiply_rows = [&](Index first, Index end) HWY_ATTR {
        for (; first < end; first += FilterBlock<T>::kRows) {
          multiply_raw_filters(plan, *plan.raw, memory, first, space);
          transform_channels(plan, memory, &chunk, nullptr, first,
                             std::min(end, first + FilterBlock<T>::kRows), space);
        }
      };
      parallel ? parallel_ranges(patches.out, FilterBlock<T>::kRows, multiply_rows)
               : multiply_rows(0, patches.out);
      continue;
    }
    const auto multiply_entries = [&](Index first, Index end) HWY_ATTR {
      const auto [entry_stride, output_stride] = patches.filter_strides();
      Stream& stream = Stream::of_this_thread();
      for (Index entry = first; entry < end; ++entry) {
        multiply_entry<T>(
            {filters + entry * entry_stride, space.source + entry * plan.source.pitch,
             space.target + entry * plan.target.pitch, output_stride, plan.chunk_columns, patches.in, stream},
            patches.out, products.vectors[entry]);
      }
    };
    parallel ? parallel_ranges(patches.entries(), 1, multiply_entries)
             : multiply_entries(0, patches.entries());
    done = &chunk;
  }
  if (done != nullptr) transform(done, nullptr);
}

void run_floats(const WinogradPlan& plan, const Memory<float>& memory,
                std::span<const WinogradPlan::Chunk> chunks, float* filters, bool parallel) {
  run_chunks(plan, memory, chunks, filters, parallel);
}

void run_doubles(const WinogradPlan& plan, const Memory<double>& memory,
                 std::span<const WinogradPlan::Chunk> chunks, double* filters, bool parallel) {
  run_chunks(plan, memory, chunks, filters, parallel);
}

}  // namespace lossland::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lossland::cpu {
namespace {

HWY_EXPORT(run_floats);
HWY_EXPORT(run_doubles);

// Chunks run in groups. A gradient's groups are fixed by the plan, and each adds to filters of its own.
template <class T, class Kernel>
void run_groups(const WinogradPlan& plan, const Memory<T>& memory, bool parallel, Kernel kernel) {
  const Index chunks = std::ssize(plan.chunks), filters_size = plan.filters_size();
  const Index groups = plan.gradient             ? std::clamp<Index>(chunks / 8 * 2, 1, 16)
                       : parallel && chunks >= 8 ? std::min<Index>(chunks / 2, 64)
                                                 : 1;
  const bool own_filters = plan.gradient && groups > 1;

  OrderedSum<T> total(groups, own_filters ? round_up(filters_size, 16) : 0);
  const auto run_group = [&](Index group) {
    Block filters = Block::of<T>(own_filters ? round_up(filters_size, 16) : 0);
    if (filters) std::fill_n(filters.as<T>(), round_up(filters_size, 16), T{0});
    const Index first = group * chunks / groups, end = (group + 1) * chunks / groups;
    kernel(plan, memory, std::span(plan.chunks).subspan(first, end - first),
           filters ? filters.as<T>() : memory[plan.filters], parallel && groups == 1);
    if (filters) total.add(group, std::move(filters));
  };
  if (parallel) parallel_for(groups, run_group);
  for (Index group = 0; !parallel && group < groups; ++group) run_group(group);
  if (const Block sum = total.take()) {
    std::transform(sum.as<T>(), sum.as<T>() + filters_size, memory[plan.filters], memory[plan.filters],
                   std::plus());
  }
  if (plan.epilogue_pass) run(*plan.epilogue_pass, memory, parallel);
}

}  // namespace

void run(const WinogradPlan& plan, const Memory<float>& memory, bool parallel) {
  run_groups(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_floats));
}

void run(const WinogradPlan& plan, const Memory<double>& memory, bool parallel) {
  run_groups(plan, memory, parallel, &HWY_DYNAMIC_DISPATCH(run_doubles));
}

}  // namespace lossland::cpu
#endif
