#include "landscapes/backends/cpu/plans/winograd.hpp"

#include <algorithm>
#include <map>

#include "landscapes/backends/schedule/windows.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland::cpu {
namespace {

constexpr Index kNoLoop = -1;

// G (x) G, as (entries, taps, taps).
Array filter_coefficients(const Patches& patches, const std::array<Index, 2>& taps) {
  Doubles values;
  for (Index entry = 0; entry < patches.entries(); ++entry) {
    for (Index tap = 0; tap < taps[0] * taps[1]; ++tap) {
      values.push_back(filter_coefficient(entry / kPatch, tap / taps[1], taps[0]) *
                       filter_coefficient(entry % kPatch, tap % taps[1], taps[1]));
    }
  }
  return {{patches.entries(), taps[0], taps[1]}, std::move(values)};
}

// Which tensor of a convolution is which, and the loops over each one's (channel, y, x).
struct Roles {
  int filter, image, positions;
  Indices image_loops{kNoLoop, kNoLoop, kNoLoop}, position_loops{kNoLoop, kNoLoop, kNoLoop};
  std::array<Index, 2> tap_loops{kNoLoop, kNoLoop}, taps{1, 1}, padding{};
};

std::optional<Roles> roles_of(const graph::Contraction& loops) {
  const auto& axes = loops.axes;
  std::vector<graph::Window> windows = loops.windows;
  if (windows.empty() || windows.size() > 2) return std::nullopt;
  if (axes[windows.back().tap].extent == 1) std::reverse(windows.begin(), windows.end());
  const graph::Window& x = windows.back();
  if (axes[x.tap].extent == 1 || axes[x.image].extent == 1 || axes[x.position].extent == 1)
    return std::nullopt;
  Roles roles{graph::moved_tensor(axes[x.tap]), graph::moved_tensor(axes[x.image]),
              graph::moved_tensor(axes[x.position])};
  for (std::size_t i = 2 - windows.size(); const graph::Window& window : windows) {
    const Index taps = axes[window.tap].extent;
    const auto moves = [&](Index axis, int tensor) {
      return axes[axis].extent == 1 || graph::moved_tensor(axes[axis]) == tensor;
    };
    if (window.stride != 1 || window.dilation != 1 || taps == 2 || taps > 5 ||
        !moves(window.tap, roles.filter) || !moves(window.image, roles.image) ||
        !moves(window.position, roles.positions)) {
      return std::nullopt;
    }
    roles.image_loops[1 + i] = window.image;
    roles.position_loops[1 + i] = window.position;
    roles.tap_loops[i] = window.tap;
    roles.taps[i] = taps;
    roles.padding[i++] = window.padding;
  }
  for (Index axis = 0; axis < std::ssize(axes); ++axis) {
    const auto& [extent, strides] = axes[axis];
    const auto slides = [&](const graph::Window& w) {
      return axis == w.position || axis == w.tap || axis == w.image;
    };
    if (extent == 1 || std::any_of(windows.begin(), windows.end(), slides)) continue;
    Index& channel = (strides[roles.image] != 0 ? roles.image_loops : roles.position_loops)[0];
    if (channel != kNoLoop || strides[roles.filter] == 0 ||
        (strides[roles.image] != 0) == (strides[roles.positions] != 0)) {
      return std::nullopt;
    }
    channel = axis;
  }
  if (roles.image_loops[0] == kNoLoop || roles.position_loops[0] == kNoLoop) return std::nullopt;
  return roles;
}

Operand over_loops(const Operand& operand, const Shape& extents, const Indices& loops) {
  Operand result{operand.buffer, {{}, {}, operand.map.offset}};
  for (const Index loop : loops) {
    result.map.shape.push_back(loop == kNoLoop ? 1 : extents[loop]);
    result.map.strides.push_back(result.map.shape.back() == 1 ? 0 : operand.map.strides[loop]);
  }
  return result;
}

bool is_cheaper(const Patches& patches, double direct_multiplications, bool stores_for_few) {
  const auto count = static_cast<double>(patches.counts[0] * patches.counts[1]);
  const auto in = static_cast<double>(patches.in), out = static_cast<double>(patches.out);
  // The transformed filters are larger, and the samples must repay making and reading them.
  if (count < (stores_for_few && in * out > 256 * 256 ? 16 : 4)) return false;
  // In multiply-adds of the direct kernel, as measured: a sum costs about 6 more than its terms, and so does
  // transforming an entry.
  return count * static_cast<double>(patches.entries()) * (1.05 * (in + 6) * out + 6 * (in + out)) <
         0.9 * direct_multiplications;
}

// The step between the filters and their transforms. Towards the image, filters are turned by half a circle.
ContractStep conversion_of(const Operand& filters, const Patches& patches, bool gradient, bool turned) {
  const Index height = filters.map.shape[2], width = filters.map.shape[3], taps = height * width,
              sign = turned ? -1 : 1;
  const Shape extents = {patches.entries(), patches.out, patches.in, height, width};
  Operand over_entries = filters;
  over_entries.map.shape = extents;
  over_entries.map.strides.insert(over_entries.map.strides.begin(), 0);
  const Operand coefficients{-1, {extents, {taps, 0, 0, sign * width, sign}, turned ? taps - 1 : 0}};
  const auto [entry_stride, output_stride] = patches.filter_strides();
  const Operand transforms{-1, {extents, {entry_stride, output_stride, 1, 0, 0}, 0}};
  return {
      .extents = extents,
      .tensors = {coefficients, gradient ? transforms : over_entries, gradient ? over_entries : transforms}};
}

struct WinogradSteps {
  WinogradStep samples;
  // Between the filters and their transforms: before `samples`, or after it for a gradient. Its first
  // tensor is `coefficients`; that buffer and the transforms' are still to be filled in.
  ContractStep filters;
  Array coefficients;
  Index transforms_size;
};

std::optional<WinogradSteps> as_winograd(const graph::Contraction& loops, const ContractStep& step,
                                         const std::vector<Buffer>& buffers, bool few_samples) {
  std::optional<Roles> roles = roles_of(loops);
  if (!roles || step.exact) return std::nullopt;
  const auto per_sample = [&](int tensor) { return buffers[step.tensors[tensor].buffer].per_sample; };
  if (per_sample(roles->filter) || !per_sample(roles->image) || !per_sample(roles->positions))
    return std::nullopt;
  const bool gradient = roles->filter == kC, backward = roles->image == kC;
  if (backward) {
    std::swap(roles->image, roles->positions);
    std::swap(roles->image_loops, roles->position_loops);
    for (const int axis : {0, 1}) roles->padding[axis] = roles->taps[axis] - 1 - roles->padding[axis];
  }
  WinogradStep samples{
      .gradient = gradient,
      .source = over_loops(step.tensors[roles->image], step.extents, roles->image_loops),
      .target = over_loops(step.tensors[roles->positions], step.extents, roles->position_loops),
      .taps = roles->taps,
      .padding = roles->padding,
      .accumulate = step.accumulate || gradient,
      .epilogue_pass = step.epilogue_pass};
  for (const Operand* image : {&samples.source, &samples.target}) {
    if (image->map.strides[1] < 0 || image->map.strides[2] < 0) return std::nullopt;
  }
  const Patches patches(samples);
  const bool takes_raw = few_samples && !gradient && roles->taps == std::array<Index, 2>{3, 3} &&
                         patches.counts[0] * patches.counts[1] <= 16 && patches.in * patches.out >= 128 * 128;
  if (!is_cheaper(patches, count_multiplications(loops), few_samples && !takes_raw)) return std::nullopt;
  for (const Epilogue& epilogue : step.epilogues)
    samples.epilogues.push_back(
        {epilogue.op, over_loops(epilogue.operand, step.extents, roles->position_loops)});

  const Operand filters =
      over_loops(step.tensors[roles->filter], step.extents,
                 {roles->position_loops[0], roles->image_loops[0], roles->tap_loops[0], roles->tap_loops[1]});
  if (takes_raw) {
    StridedMap& map = samples.raw_filters.emplace(filters).map;
    for (const int axis : {2, 3}) {
      map.offset += backward ? (map.shape[axis] - 1) * map.strides[axis] : 0;
      map.strides[axis] *= backward ? -1 : 1;
    }
    samples.filters = filters.buffer;
  }
  ContractStep conversion = conversion_of(filters, patches, gradient, backward);
  conversion.accumulate = gradient && step.accumulate;
  return WinogradSteps{std::move(samples), std::move(conversion), filter_coefficients(patches, roles->taps),
                       patches.entries() * patches.in * patches.out};
}

// The transforms of each set of filters, by strides, shape, buffer, offset, direction and whether they are of
// a gradient.
using Transforms = std::map<Indices, BufferId>;

CustomStep step_of(const WinogradStep& samples) {
  CustomStep step{{samples.source.buffer, samples.filters}, samples.target.buffer, samples};
  if (samples.gradient) std::swap(step.read[1], step.written);
  for (const Epilogue& epilogue : samples.epilogues) step.read.push_back(epilogue.operand.buffer);
  return step;
}

void append_steps(WinogradSteps steps, Stage stage, Transforms& made, ScheduleBuilder& schedule) {
  auto& [samples, conversion, coefficients, size] = steps;
  if (samples.raw_filters) return schedule.append(step_of(samples), stage);
  const bool gradient = samples.gradient;
  Operand &filters = conversion.tensors[gradient ? 2 : 1], &transforms = conversion.tensors[gradient ? 1 : 2];
  const Buffer owner = schedule.buffers()[filters.buffer];
  Indices key = filters.map.strides;
  key.insert(key.end(), filters.map.shape.begin(), filters.map.shape.end());
  key.insert(key.end(), {filters.buffer, filters.map.offset, conversion.tensors[0].map.offset, gradient});
  const auto [known, converts] = made.try_emplace(key);
  if (converts) {
    known->second = schedule.add_buffer({size, false, gradient ? owner.region : kScratch, owner.stage});
    conversion.tensors[0].buffer = schedule.constant(coefficients);
  }
  samples.filters = transforms.buffer = known->second;

  if (converts && !gradient) schedule.append(conversion, owner.stage);
  schedule.append(step_of(samples), stage);
  if (converts && gradient) schedule.append(conversion, owner.stage);
}

}  // namespace

Patches::Patches(const WinogradStep& step) : in(step.source.map.shape[0]), out(step.target.map.shape[0]) {
  for (const int axis : {0, 1}) {
    size[axis] = step.taps[axis] == 1 ? 1 : kPatch;
    results[axis] = size[axis] + 1 - step.taps[axis];
    counts[axis] = ceil_div(step.target.map.shape[1 + axis], results[axis]);
    const Index overhang = counts[axis] * results[axis] - step.target.map.shape[1 + axis];
    shift[axis] = overhang > 0 && overhang >= std::min<Index>(2, results[axis] - 1) ? 1 : 0;
  }
}

ContractionRule winograd_rule(const Signature& signature) {
  return [few_samples = signature.few_samples, made = Transforms()](const graph::Contraction& loops,
                                                                    const ContractStep& step, Stage stage,
                                                                    ScheduleBuilder& schedule) mutable {
    std::optional<WinogradSteps> steps = as_winograd(loops, step, schedule.buffers(), few_samples);
    if (steps) append_steps(std::move(*steps), stage, made, schedule);
    return steps.has_value();
  };
}

}  // namespace lossland::cpu
