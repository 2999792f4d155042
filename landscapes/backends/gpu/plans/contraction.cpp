#include "landscapes/backends/gpu/plans/contraction.hpp"

#include <algorithm>
#include <cstdlib>

namespace lossland::gpu {

Contraction::Contraction(const Planner& planner, const ContractStep& step, const ContractStep* first,
                         const MapStep* tail)
    : step(step),
      tail(tail),
      is_sum(first != nullptr),
      accumulate(first != nullptr ? first->accumulate : step.accumulate) {
  read_axes(planner, first);
  derive_loops();
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  arrange();
  if (first == nullptr) return;
  axes.insert(axes.begin(), {2, kTerm, Indices(starts.size() + derived.size())});
  axes.front().strides[kSecond] = 1;
}

void Contraction::read_axes(const Planner& planner, const ContractStep* first) {
  const auto access = [&](const scheduling::Operand& operand) {
    return planner.layout().access(operand, step.per_sample);
  };
  std::vector<scheduling::Operand> operands(step.tensors.begin(), step.tensors.end());
  operands.resize(kFirstEpilogue, step.tensors[kOut]);
  for (const scheduling::Epilogue& epilogue : step.epilogues) operands.push_back(epilogue.operand);
  if (tail != nullptr) {
    for (const scheduling::Instruction& instruction : tail->code) {
      if (has_tensor(instruction.op)) operands.push_back(instruction.source);
    }
    operands.push_back(tail->out);
  }
  Shape extents = step.extents;
  if (step.per_sample) extents.push_back(planner.layout().samples());
  for (const Index extent : extents) axes.push_back({extent, kResult, {}});
  for (const scheduling::Operand& operand : operands) {
    const scheduling::Access found = access(operand);
    starts.push_back(planner.locate(found.start));
    for (std::size_t i = 0; i < axes.size(); ++i) axes[i].strides.push_back(found.strides[i]);
  }
  for (Axis& axis : axes) axis.strides[kSecond] = 0;
  if (first == nullptr) return;
  for (const std::size_t side : {kLeft, kRight})
    second_starts[side] = std::exchange(starts[side], planner.locate(access(first->tensors[side]).start));
}

// Of a window's three loops, one moves the result and one runs over the terms. The third follows from them.
void Contraction::derive_loops() {
  for (const graph::Window& window : step.windows) {
    const auto moves_result = [&](Index axis) { return step.tensors[kOut].map.strides[axis] != 0; };
    const bool makes_image = moves_result(window.image);
    Axis& follower = axes[makes_image ? window.position : window.image];
    const Axis& summed = axes[moves_result(window.tap) ? window.position : window.tap];
    const std::size_t owner = follower.strides[kRight] != 0 || summed.strides[kLeft] != 0 ? kRight : kLeft;
    derived.push_back({owner,
                       follower.strides.size(),
                       {{},
                        makes_image ? window.padding : -window.padding,
                        makes_image ? window.stride : 1,
                        std::exchange(follower.extent, 1),
                        follower.strides[owner]}});
    for (Axis& axis : axes) axis.strides.push_back(0);
    axes[makes_image ? window.image : window.position].strides.back() = makes_image ? 1 : window.stride;
    axes[window.tap].strides.back() = makes_image ? -window.dilation : window.dilation;
  }
}

Index Contraction::distance(const Axis& axis, std::size_t operand) const {
  Index sum = std::abs(axis.strides[operand]);
  for (const auto& [owner, tensor, loop] : derived) {
    if (owner == operand) sum += std::abs(axis.strides[tensor]) * std::max<Index>(std::abs(loop.stride), 1);
  }
  return sum;
}

bool Contraction::terms_adjacent(const Axes& over, std::size_t operand, Counter other) const {
  std::array<Index, kCounters> innermost{};
  for (const Axis& axis : over) innermost[axis.counter] = distance(axis, operand);
  return innermost[kTerm] != 0 && (innermost[other] == 0 || innermost[kTerm] < innermost[other]);
}

Axes Contraction::results_and_terms() const {
  Axes over = axes;
  for (Axis& axis : over) axis.counter = axis.counter == kTerm ? kTerm : kResult;
  return over;
}

// Results run in the order of the output, with its innermost axis among the columns. Terms run in the order
// of the larger operand.
void Contraction::arrange() {
  std::array<double, 2> sizes = {1, 1};
  for (const Axis& axis : axes) {
    for (const std::size_t side : {kLeft, kRight})
      sizes[side] *= distance(axis, side) != 0 ? static_cast<double>(axis.extent) : 1;
  }
  larger = sizes[kRight] > sizes[kLeft] ? kRight : kLeft;
  std::ranges::stable_sort(axes, std::greater(), [&](const Axis& axis) {
    return axis.strides[kOut] != 0 ? axis.strides[kOut] : distance(axis, larger);
  });
  const auto is_batch = [&](const Axis& axis) {
    return distance(axis, kLeft) != 0 && distance(axis, kRight) != 0;
  };
  for (const Axis& axis : axes) {
    if (axis.strides[kOut] != 0 && !is_batch(axis))
      sides = distance(axis, kLeft) != 0 ? std::array{kRight, kLeft} : std::array{kLeft, kRight};
  }
  for (Axis& axis : axes) {
    axis.counter = axis.strides[kOut] == 0         ? kTerm
                   : is_batch(axis)                ? kBatch
                   : distance(axis, sides[0]) != 0 ? kRow
                                                   : kColumn;
  }
}

Tensor Contraction::tensor(const Axes& over, std::size_t which) const {
  Tensor made{starts[which], digits_of(over, which)};
  for (const Derived& each : derived) {
    if (each.owner == which) made.derived.emplace_back(each.loop).digits = digits_of(over, each.tensor);
  }
  if (which == kLeft || which == kRight) {
    made.is_second = digits_of(over, kSecond);
    made.second = second_starts[which];
  }
  return made;
}

Code Contraction::finish(const Axes& over) const {
  Code code = {{Op::input}};
  const auto apply = [&](Op op, std::size_t operand) {
    const int total = static_cast<int>(code.size()) - 1;
    if (op != Op::relu) code.push_back({.source = tensor(over, operand)});
    code.push_back(op == Op::relu ? Operation{op, {total, -1, -1}} : Operation{op, {total + 1, total, -1}});
  };
  if (accumulate) apply(Op::add, kOut);
  for (std::size_t i = 0; i < step.epilogues.size(); ++i) apply(step.epilogues[i].op, kFirstEpilogue + i);
  std::size_t next = kFirstEpilogue + step.epilogues.size();
  if (tail != nullptr)
    extend(code, *tail, [&](const scheduling::Operand& /*in turn*/) { return tensor(over, next++); });
  return code;
}

Index Contraction::pack(const std::vector<Counter>& counters) {
  for (Axis& axis : axes) axis.strides[kPacked] = 0;
  Index size = 1;
  for (auto counter = counters.rbegin(); counter != counters.rend(); ++counter) {
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (axis->counter == *counter || (*counter == kResult && axis->counter != kTerm))
        axis->strides[kPacked] = std::exchange(size, size * axis->extent);
    }
  }
  return size;
}

Axes Contraction::as_results(const std::vector<Counter>& counters, std::size_t tensor) const {
  Axes found;
  for (const Axis& axis : axes) {
    if (std::ranges::count(counters, axis.counter) > 0) found.push_back({axis.extent, kResult, axis.strides});
  }
  std::ranges::stable_sort(found, std::greater(), [&](const Axis& axis) { return axis.strides[tensor]; });
  return found;
}

Loop Contraction::unpacking(Location copies, Index count) const {
  const Axes over = as_results({kBatch, kRow, kColumn}, kOut);
  Tensor source{copies, digits_of(over, kPacked)};
  if (count > 1) source.digits.push_back({kTerm, 1, count, results(), true});
  return {.results = results(),
          .terms = count,
          .term = {{.source = source}},
          .finish = finish(over),
          .out = destination(over)};
}

}  // namespace lossland::gpu
