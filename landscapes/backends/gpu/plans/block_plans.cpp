#include <algorithm>
#include <cstdlib>
#include <limits>

#include "landscapes/backends/gpu/plans/product_plans.hpp"
#include "landscapes/backends/gpu/plans/timing_model.hpp"

namespace lossland::gpu {
namespace {

// Some of the blocks of an axis: `count` of them, `apart` blocks from each other.
struct Piece {
  std::size_t axis;
  Index count, apart = 1;
};
// Innermost first.
using Pieces = std::vector<Piece>;

// The order in which threads take the blocks of results or of terms. A warp takes those that lie together in
// memory. The next warps take those that need the same numbers of the larger operand, or nearly the same, so
// that they find them in the cache. A long innermost axis is therefore cut after one warp.
Pieces order_of(const Contraction& product, const Indices& blocks, bool of_terms, bool fills_warps) {
  Pieces order, sharing, others, rest;
  Index covered = fills_warps ? 1 : kWarp;
  for (std::size_t i = blocks.size(); i-- > 0;) {
    const Axis& axis = product.axes[i];
    if ((axis.counter == kTerm) != of_terms) continue;
    Index count = ceil_div(axis.extent, blocks[i]);
    if (covered == 1 && count > kWarp && axis.extent % (kWarp * blocks[i]) == 0)
      rest.push_back({i, std::exchange(count, kWarp) / kWarp, kWarp});
    (covered < kWarp                               ? order
     : product.distance(axis, product.larger) == 0 ? sharing
                                                   : others)
        .push_back({i, count});
    covered = std::min(covered * count, kWarp);
  }
  for (const Pieces* more : {&sharing, &others, &rest}) order.insert(order.end(), more->begin(), more->end());
  return order;
}

// Widens each axis's span to what so many neighbouring threads cover.
void cover(const Pieces& order, Index threads, Indices& spans) {
  for (const auto& [axis, count, apart] : order) {
    spans[axis] *= std::min(count, threads);
    threads = ceil_div(threads, count);
  }
}

// The numbers of an operand that these spans of the axes reach.
double numbers_in(const Contraction& product, std::size_t operand, const Indices& spans) {
  double numbers = 1;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (product.axes[i].strides[operand] != 0) numbers *= static_cast<double>(spans[i]);
  }
  for (const auto& [owner, tensor, loop] : product.derived) {
    Index all = 1, reach = 1;
    for (std::size_t i = 0; i < spans.size() && owner == operand; ++i) {
      const Index step = std::abs(product.axes[i].strides[tensor]);
      if (step == 0 || product.axes[i].strides[operand] != 0) continue;
      all *= spans[i];
      reach += (spans[i] - 1) * step;
    }
    numbers *= static_cast<double>(std::min({all, ceil_div(reach, loop.divisor), loop.extent}));
  }
  return numbers;
}

// The lines of the cache that one load of a warp touches.
double lines_in(const Contraction& product, std::size_t tensor, const Indices& blocks, const Indices& warp) {
  double lines = 1;
  Index near = 1;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Index apart = product.distance(product.axes[i], tensor) * blocks[i], count = warp[i] / blocks[i];
    if (apart >= kWarp) lines *= static_cast<double>(count);
    if (apart < kWarp) near += apart * (count - 1);
  }
  return lines * static_cast<double>(ceil_div(near, kWarp));
}

class BlockSearch {
 public:
  BlockSearch(const Contraction& product, const Planner& planner, const Offer& offer)
      : product_(product),
        planner_(planner),
        offer_(offer),
        is_adjacent_(product.has_adjacent_terms()),
        words_(bytes_per_number(planner.precision()) / 4),
        plan_(BlockPlan{Indices(product.axes.size(), 1)}) {}

  // Tries the blocks of the axes from this one on. `sizes` counts the results and terms of the block so far,
  // and `blocked` the axes that they come from.
  void search(std::size_t i, std::array<Index, 2> sizes, std::array<int, 2> blocked) {
    // Larger blocks overflow the registers or the instruction cache.
    constexpr Index kMostWords = 112, kMostProducts = 1536, kMostAxes = 3;
    if (words_ * sizes[0] > kMostWords || sizes[0] * sizes[1] > kMostProducts ||
        std::ranges::max(blocked) > kMostAxes)
      return;
    if (i == product_.axes.size()) return offer_groups(sizes[0], sizes[1]);
    const int is_term = product_.axes[i].counter == kTerm;
    for (const Index block : blocks_of(product_.axes[i])) {
      plan().blocks[i] = block;
      auto more = sizes;
      auto axes = blocked;
      more[is_term] *= block;
      axes[is_term] += block > 1;
      search(i + 1, more, axes);
    }
  }

 private:
  BlockPlan& plan() { return std::get<BlockPlan>(plan_); }

  Indices blocks_of(const Axis& axis) const {
    constexpr Index kMostTerms = 9;
    const bool is_term = axis.counter == kTerm;
    const bool runs_along_warp =
        is_term == is_adjacent_ && axis.strides[is_term ? product_.larger : kOut] == 1;
    Indices blocks = {1};
    if (axis.strides[kSecond] != 0) return blocks;
    if (runs_along_warp && axis.extent % kRun == 0) return {1, kRun};
    for (Index block = 2; is_term && block <= kMostTerms; ++block) {
      if (axis.extent % block == 0) blocks.push_back(block);
    }
    for (const Index most : {2, 3, 4, 6, 8, 12, 16}) {
      const Index even = ceil_div(axis.extent, ceil_div(axis.extent, most));
      if (!is_term && even > blocks.back()) blocks.push_back(even);
    }
    return blocks;
  }

  bool loads_runs(std::size_t tensor) {
    bool has_run = false;
    for (std::size_t i = 0; i < product_.axes.size(); ++i) {
      const Axis& axis = product_.axes[i];
      const bool is_run =
          axis.strides[tensor] == 1 && plan().blocks[i] % kRun == 0 && axis.extent % kRun == 0;
      if (!is_run && product_.distance(axis, tensor) % kRun != 0) return false;
      has_run = has_run || is_run;
    }
    return has_run && product_.starts[tensor].is_aligned();
  }

  // The share of a block's products that a strided convolution's transpose does not leave out.
  double share_of_products() {
    double share = 1;
    for (const Contraction::Derived& derived : product_.derived) {
      bool is_known = true;
      for (std::size_t i = 0; i < product_.axes.size(); ++i) {
        const Axis& axis = product_.axes[i];
        const Index block = plan().blocks[i], step = axis.strides[derived.tensor],
                    divisor = derived.loop.divisor;
        is_known = is_known && (block == axis.extent ||
                                (block * step % divisor == 0 && axis.extent * step % divisor == 0));
      }
      if (is_known) share /= static_cast<double>(derived.loop.divisor);
    }
    return share;
  }

  void offer_groups(Index results, Index terms) {
    const Indices& blocks = plan().blocks;
    const std::array orders = {order_of(product_, blocks, false, !is_adjacent_),
                               order_of(product_, blocks, true, is_adjacent_)};
    std::array<Index, 2> counts = {1, 1};
    for (const int of_terms : {0, 1}) {
      for (const Piece& piece : orders[of_terms]) counts[of_terms] *= piece.count;
    }
    Indices spans = blocks;
    cover(orders[is_adjacent_], kWarp, spans);
    KernelLoad load{.instructions = static_cast<double>(results * terms) * share_of_products() + 30,
                    .latency = 500};
    double held = 0;
    for (const std::size_t operand : {kLeft, kRight}) {
      const double numbers = numbers_in(product_, operand, blocks),
                   loads = loads_runs(operand) ? numbers / kRun : numbers;
      load.instructions += 2 * loads;
      load.cache_cycles += std::max(loads * lines_in(product_, operand, blocks, spans), numbers / 2);
      held += numbers;
    }
    const double turns_of_all = static_cast<double>(counts[0]) * static_cast<double>(counts[1]);
    if (planner_.device().tuning().plan_seed == 0 &&
        least_cycles(load, turns_of_all, planner_) >= fewest_cycles_)
      return;
    load.registers =
        std::min<Index>(words_ * (results + std::min<Index>(static_cast<Index>(held), 80)) + 28, 255);
    const double storing = static_cast<double>(results) *
                           (1 + 4 * lines_in(product_, kOut, blocks, spans) / (loads_runs(kOut) ? kRun : 1));

    for (const Index threads : {kGroup / 2, kGroup}) {
      for (Index lanes = 1; lanes <= (is_adjacent_ ? threads : threads / kWarp) && lanes < 2 * counts[1];
           lanes *= 2) {
        if (is_adjacent_ && lanes < kWarp && 2 * lanes < counts[1]) continue;
        spans = blocks;
        cover(orders[0], threads / lanes, spans);
        cover(orders[1], lanes, spans);
        load.groups = ceil_div(counts[0], threads / lanes);
        load.threads = threads;
        load.bytes = static_cast<double>(4 * words_) *
                     (numbers_in(product_, kLeft, spans) + numbers_in(product_, kRight, spans));
        load.further_instructions =
            80 +
            (lanes == 1 ? storing : static_cast<double>(12 * results + 4 * lanes * ceil_div(results, kWarp)));
        for (const Index splits : splits_to_try(load, counts[1] / lanes, planner_)) {
          const Index turns = ceil_div(counts[1], splits * lanes);
          plan().threads = threads;
          plan().lanes = lanes;
          plan().splits = ceil_div(counts[1], turns * lanes);
          KernelLoad split = load;
          split.groups *= plan().splits;
          split.turns = static_cast<double>(turns);
          const double cycles =
              cycles_of(split, planner_) + cycles_to_join(product_, plan().splits, planner_);
          fewest_cycles_ = std::min(fewest_cycles_, cycles);
          offer_(plan_, cycles);
        }
      }
    }
  }

  const Contraction& product_;
  const Planner& planner_;
  const Offer& offer_;
  bool is_adjacent_;
  // The registers that a number takes.
  Index words_;
  ProductPlan plan_;
  double fewest_cycles_ = std::numeric_limits<double>::infinity();
};

}  // namespace

void offer_blocks(const Contraction& product, const Planner& planner, const Offer& offer) {
  BlockSearch(product, planner, offer).search(0, {1, 1}, {0, 0});
}

void append_launches(const BlockPlan& plan, Contraction& product, Planner& planner) {
  BlockedProduct kernel{.threads = plan.threads,
                        .lanes = plan.lanes,
                        .splits = plan.splits,
                        .terms_adjacent = product.has_adjacent_terms()};
  Pieces pieces = order_of(product, plan.blocks, false, !kernel.terms_adjacent);
  Index terms = 1;
  for (const Piece& piece : order_of(product, plan.blocks, true, kernel.terms_adjacent)) {
    pieces.push_back(piece);
    terms *= piece.count;
  }
  std::ranges::reverse(pieces);
  kernel.split_terms = round_up(ceil_div(terms, plan.splits), plan.lanes);
  for (const auto& [axis, count, apart] : pieces) {
    const Index block = apart == 1 ? plan.blocks[axis] : 1;
    kernel.axes.push_back(
        {std::min(count * block, product.axes[axis].extent), block, product.axes[axis].counter == kTerm});
  }
  const auto over = [&](const Contraction& each) {
    Axes axes;
    for (const auto& [axis, count, apart] : pieces) {
      Axis& made = axes.emplace_back(
          Axis{kernel.axes[axes.size()].extent, counter_of_axis(axes.size()), each.axes[axis].strides});
      for (Index& stride : made.strides) stride *= apart == 1 ? 1 : apart * plan.blocks[axis];
    }
    return axes;
  };
  kernel.operands = {product.tensor(over(product), kLeft), product.tensor(over(product), kRight)};
  append_with_splits(kernel, plan.splits, product, planner, over);
}

}  // namespace lossland::gpu
