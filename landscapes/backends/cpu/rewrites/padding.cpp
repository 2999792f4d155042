#include "landscapes/backends/cpu/rewrites/padding.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "landscapes/backends/schedule/windows.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland::cpu {
namespace {

using namespace scheduling;

constexpr int kResult = 2;

// A contraction in which every result has all its taps, and the zeros that this puts before each loop.
struct Padded {
  graph::Contraction loops;
  int tensor = -1;
  Indices before;
};

std::optional<Padded> padded(const graph::Contraction& loops) {
  Padded result{loops, -1, Indices(loops.axes.size())};
  for (graph::Window& window : result.loops.windows) {
    const auto extent = [&](Index axis) { return loops.axes[axis].extent; };
    // The transpose that makes the image reads the positions instead.
    const bool backward = loops.axes[window.image].strides[kResult] != 0;
    const Index axis = backward ? window.position : window.image;
    const Index reach = (extent(window.tap) - 1) * window.dilation - window.padding;
    const Index last = backward ? (extent(window.image) - 1 + window.padding) / window.stride
                                : (extent(window.position) - 1) * window.stride + reach;
    const Index before = std::max<Index>(0, backward ? reach / window.stride : window.padding),
                after = std::max<Index>(0, last + 1 - extent(axis));
    if (before + after == 0) continue;
    if (extent(axis) == 1) return std::nullopt;
    const int tensor = graph::moved_tensor(loops.axes[axis]);
    if (tensor == kResult || (result.tensor >= 0 && result.tensor != tensor)) return std::nullopt;
    result.tensor = tensor;
    result.before[axis] = before;
    result.loops.axes[axis].extent += before + after;
    window.padding += backward ? before * window.stride : -before;
  }
  return result.tensor < 0 ? std::nullopt : std::optional(std::move(result));
}

}  // namespace

bool append_padded(const graph::Contraction& loops, const ContractStep& step, Stage stage, bool few_samples,
                   ScheduleBuilder& schedule) {
  // Many samples make even a corner's box wide, except in the filters' gradient, whose boxes are its taps.
  const bool sums_samples = !schedule.buffers()[step.tensors[kResult].buffer].per_sample;
  const std::optional<Padded> plan = few_samples || sums_samples ? padded(loops) : std::nullopt;
  if (!plan || !schedule.buffers()[step.tensors[plan->tensor].buffer].per_sample) return false;

  ContractStep whole = step;
  whole.windows = plan->loops.windows;
  for (std::size_t i = 0; i < whole.extents.size(); ++i) whole.extents[i] = plan->loops.axes[i].extent;
  // The copy keeps the order of the image's axes.
  const Operand& image = step.tensors[plan->tensor];
  Indices order = index_range(std::ssize(step.extents));
  std::erase_if(order, [&](Index axis) { return loops.axes[axis].strides[plan->tensor] == 0; });
  std::ranges::stable_sort(order, std::greater(),
                           [&](Index axis) { return std::abs(image.map.strides[axis]); });
  StridedMap from{{}, {}, image.map.offset}, inside;
  Shape shape;
  for (const Index axis : order) {
    from.shape.push_back(step.extents[axis]);
    from.strides.push_back(image.map.strides[axis]);
    shape.push_back(whole.extents[axis]);
  }
  const Index size = element_count(shape);
  // The copy must be used often, and the zeros must be few.
  constexpr double kLeastUses = 48, kMostGrowth = 1.3;
  const double multiplications = count_multiplications(loops);
  if (multiplications < kLeastUses * static_cast<double>(size) ||
      count_multiplications(plan->loops) > kMostGrowth * multiplications) {
    return false;
  }

  const BufferId copy = schedule.add_buffer({size, true, kScratch, stage});
  whole.tensors[plan->tensor] = {copy, {whole.extents, Indices(whole.extents.size()), 0}};
  inside = {from.shape, row_major_strides(shape), 0};
  for (std::size_t i = 0; i < order.size(); ++i) {
    whole.tensors[plan->tensor].map.strides[order[i]] = inside.strides[i];
    inside.offset += plan->before[order[i]] * inside.strides[i];
  }
  for (Operand& tensor : whole.tensors) tensor.map.shape = whole.extents;
  for (Epilogue& epilogue : whole.epilogues) epilogue.operand.map.shape = whole.extents;
  const Operand zeros{schedule.constant(Array({1}, std::vector{0.0})), {{size}, {0}, 0}};
  schedule.append(MapStep{{{.source = zeros}}, {copy, graph::identity_map({size})}, Combine::store, true},
                  stage);
  schedule.append(MapStep{{{.source = {image.buffer, from}}}, {copy, inside}, Combine::store, true}, stage);
  schedule.append(std::move(whole), stage);
  return true;
}

}  // namespace lossland::cpu
