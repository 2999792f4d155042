#include "landscapes/backends/gpu/plans/planner.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "landscapes/graph/strided.hpp"

namespace lossland::gpu {
namespace {

using scheduling::Access;
using scheduling::Combine;

Index power_of_two_below(Index n) {
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::max<Index>(n, 1))));
}

Axes axes_of(const Access& access, Counter counter) {
  const graph::StridedMap map = graph::simplified({access.shape, access.strides, 0});
  const Indices places = row_major_strides(map.shape);
  Axes axes;
  for (std::size_t i = 0; i < places.size(); ++i)
    axes.push_back({map.shape[i], counter, {map.strides[i], places[i]}});
  return axes;
}

// It is enough that each stride is longer than all the shorter ones can go together.
bool reaches_each_place_once(Axes axes) {
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.strides[0]); });
  Index span = 0;
  for (const Axis& axis : axes) {
    if (std::abs(axis.strides[0]) <= span) return false;
    span += std::abs(axis.strides[0]) * (axis.extent - 1);
  }
  return true;
}

// Loops that leave the result in place hold its terms. Where the others overlap, as the windows of a pool do,
// the shortest become passes.
void assign_counters(Axes& axes) {
  Indices longest_first = index_range(std::ssize(axes));
  std::ranges::stable_sort(longest_first, std::greater(), [&](Index i) { return axes[i].extent; });
  Axes results;
  for (const Index i : longest_first) {
    Axis& axis = axes[i];
    results.push_back(axis);
    axis.counter = axis.strides[0] == 0 ? kTerm : reaches_each_place_once(results) ? kResult : kPass;
    if (axis.counter != kResult) results.pop_back();
  }
}

// Whether a thread can take several neighbours, and then loads or stores some of them together.
bool takes_runs(const Loop& loop) {
  const Run run{kRun, {loop.terms_adjacent ? kTerm : kResult, kFlat}};
  const auto is_contiguous = [&](const Tensor& tensor) {
    return spread_of(tensor, run) == Spread::contiguous;
  };
  if ((loop.terms_adjacent ? loop.terms : loop.results) % kRun != 0 ||
      (!loop.flat.empty() && !is_contiguous({.digits = loop.flat})))
    return false;
  if (loop.terms == 0) return is_contiguous(loop.out);
  return std::ranges::any_of(loop.term, is_contiguous, &Operation::source);
}

}  // namespace

Index range_of(const Axes& axes, Counter counter) {
  Index range = 1;
  for (const Axis& axis : axes) range *= axis.counter == counter ? axis.extent : 1;
  return range;
}

Digits digits_of(const Axes& axes, std::size_t tensor) {
  Digits digits;
  for (int number = 0; number < counter_of_axis(axes.size()); ++number) {
    const auto counter = static_cast<Counter>(number);
    graph::StridedMap map;
    for (const Axis& axis : axes) {
      if (axis.counter != counter) continue;
      map.shape.push_back(axis.extent);
      map.strides.push_back(axis.strides[tensor]);
    }
    map = graph::simplified(map);
    const Indices places = row_major_strides(map.shape);
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (map.strides[i] != 0) digits.push_back({counter, places[i], map.shape[i], map.strides[i], i == 0});
    }
  }
  return digits;
}

void extend(Code& code, const MapStep& map, const std::function<Tensor(const scheduling::Operand&)>& locate) {
  const int known = static_cast<int>(code.size());
  for (const auto& [op, operands, source, repeated] : map.code) {
    Operation& operation = code.emplace_back(Operation{op, operands});
    for (int& operand : operation.operands) operand += operand < 0 ? 0 : known;
    if (has_tensor(op)) operation.source = locate(source);
    if (op == Op::input) operation = {Op::stop_gradient, {known - 1, -1, -1}};
  }
}

Location Planner::locate(scheduling::Address address) const {
  const Location start = region_starts_[address.region];
  return {start.bank, start.offset + address.offset, start.bank < kFirstFixedInput};
}

Location Planner::reserve(Index size) {
  constexpr Index kAlignment = 64;
  const Index offset = reserved_.end;
  reserved_.end += round_up(size, kAlignment);
  workspace_ = std::max(workspace_, reserved_.end);
  return {kWorkspace, offset};
}

// Steps take the workspace in turn, so that neighbours need not wait for each other.
std::pair<std::vector<Launch>, Stretch> Planner::take() {
  const Index round = device_.tuning().working_bytes / 256 / bytes_per_number(precision_);
  const Index next = reserved_.end < round ? reserved_.end : 0;
  return {std::exchange(launches_, {}), std::exchange(reserved_, {kWorkspace, next, next})};
}

void Planner::append(Loop loop, bool may_split) {
  constexpr Index kLeastTermsEach = 4, kTermsWorthALaunch = 32;
  loop.run = takes_runs(loop) ? kRun : 1;
  const Index results = loop.results / (loop.terms_adjacent ? 1 : loop.run),
              terms = loop.terms / (loop.terms_adjacent ? loop.run : 1);
  const Index wanted = std::max(kEnoughThreads / (results * calls_), loop.terms_adjacent ? kWarp : 1);
  const Index ways = power_of_two_below(std::min(wanted, loop.terms / kLeastTermsEach));
  // Neighbouring threads must stay on neighbouring results, if those are what lies together. A line of the
  // cache is enough.
  const Index side_by_side =
      loop.terms_adjacent ? 1 : std::min(kWarp / loop.run, power_of_two_below(2 * results - 1));
  loop.lanes = std::min(ways, kGroup / side_by_side);
  if (!may_split || loop.passes > 1 || ways == loop.lanes || terms <= loop.lanes * kTermsWorthALaunch) {
    launches_.emplace_back(std::move(loop));
    return;
  }
  loop.splits = ways / loop.lanes;
  const Location totals = reserve(loop.splits * loop.results);
  const auto partial = [&](Counter split) {
    return Tensor{totals, {{kResult, 1, loop.results, 1, true}, {split, 1, loop.splits, loop.results, true}}};
  };
  Loop second{.results = loop.results,
              .terms = loop.splits,
              .maximum = loop.maximum,
              .flat = loop.flat,
              .term = {{.source = partial(kTerm)}},
              .finish = std::exchange(loop.finish, {{Op::input}}),
              .out = std::exchange(loop.out, partial(kSplit))};
  std::erase_if(second.flat, [](const Digit& digit) { return digit.counter == kTerm; });
  launches_.emplace_back(std::move(loop));
  append(std::move(second), false);
}

void Planner::add(const FusedStep& step) {
  const scheduling::Step* const start = step.start ? &*step.start : nullptr;
  const MapStep* const tail = step.tail ? &*step.tail : nullptr;
  if (const auto* map = std::get_if<MapStep>(&step.main)) return add(*map, std::get_if<MapStep>(start), tail);
  if (const auto* lookup = std::get_if<LookupStep>(&step.main)) return add(*lookup);
  add(std::get<ContractStep>(step.main), std::get_if<ContractStep>(start), tail);
}

void Planner::add(const MapStep& step, const MapStep* start, const MapStep* tail) {
  const Access out = layout_.access(step.out, step.per_sample);
  if (element_count(out.shape) == 0) return;
  // The second strides give the flat index, from which each operand's position follows.
  Axes axes = axes_of(out, kResult);
  if (step.combine != Combine::store) assign_counters(axes);
  Loop loop{.results = range_of(axes, kResult),
            .passes = range_of(axes, kPass),
            .terms_adjacent = !axes.empty() && axes.back().counter == kTerm,
            .maximum = step.combine == Combine::max,
            .flat = digits_of(axes, 1),
            .out = {locate(out.start), digits_of(axes, 0)}};
  const auto by_flat_index = [&](const scheduling::Operand& operand) {
    const Access access = layout_.access(operand, step.per_sample);
    return Tensor{locate(access.start), digits_of(axes_of(access, kFlat), 0)};
  };
  extend(step.combine == Combine::store ? loop.finish : loop.term, step, by_flat_index);
  if (step.combine == Combine::store) return append(std::move(loop));

  Tensor so_far = loop.out;
  if (start != nullptr) {
    const Index whole = element_count(layout_.access(start->out, start->per_sample).shape);
    if (loop.results == whole && loop.passes == 1) {
      so_far = {locate(layout_.access(start->code.front().source, false).start)};
    } else {
      add(*start, nullptr, nullptr);
    }
  }
  loop.terms = range_of(axes, kTerm);
  loop.finish = {{.source = so_far}, {Op::input}, {loop.maximum ? Op::max : Op::add, {0, 1, -1}}};
  if (tail != nullptr) {
    extend(loop.finish, *tail, by_flat_index);
    loop.out = by_flat_index(tail->out);
  }
  append(std::move(loop));
}

void Planner::add(const LookupStep& step) {
  Lookup lookup{step.put, step.table_rows, step.count, step.width, step.per_sample ? layout_.samples() : 1};
  for (int i = 0; const scheduling::BufferId id : {step.table, step.rows, step.picked}) {
    lookup.starts[i] = locate(layout_.address(id));
    lookup.per_sample[i++] = layout_.sample_stride(id) != 0;
  }
  // The sums do not depend on this number, so it may suit the device.
  const Index per_owner = lookup.per_sample[0] ? step.width * lookup.samples : round_up(step.width, kGroup);
  const Index entries = step.count * (lookup.per_sample[0] ? 1 : lookup.samples);
  lookup.owners =
      power_of_two_below(std::min({device_.properties().threads / per_owner, step.table_rows, entries}));
  launches_.emplace_back(lookup);
}

}  // namespace lossland::gpu
