#include <algorithm>

#include "landscapes/backends/gpu/plans/product_plans.hpp"
#include "landscapes/backends/gpu/plans/timing_model.hpp"

namespace lossland::gpu {
namespace {

std::vector<TileShape> tile_shapes(Precision precision) {
  std::vector<TileShape> shapes;
  for (const Index rows : {16, 32, 64, 128, 256}) {
    for (const Index columns : {16, 32, 64, 128, 256}) {
      for (const std::array<Index, 2> thread :
           {std::array<Index, 2>{8, 8}, {8, 4}, {4, 8}, {4, 4}, {2, 4}, {2, 2}}) {
        for (const Index depth : {8, 16, 32}) {
          const TileShape shape{{rows, columns}, thread, depth};
          if (shape.threads() >= 2 * kWarp && shape.threads() <= kGroup &&
              shape.shared_numbers() * bytes_per_number(precision) <= kSharedBytes)
            shapes.push_back(shape);
        }
      }
    }
  }
  return shapes;
}

TiledProduct unfinished(const Contraction& product) {
  const auto [rows, columns] = product.sides;
  return {.sides = {product.range(kRow), product.range(kColumn)},
          .terms = product.range(kTerm),
          .batch = product.range(kBatch),
          .operands = {product.tensor(product.axes, rows), product.tensor(product.axes, columns)},
          .terms_adjacent = {product.terms_adjacent(product.axes, rows, kRow),
                             product.terms_adjacent(product.axes, columns, kColumn)}};
}

KernelLoad load_of(const TiledProduct& kernel, Precision precision) {
  const auto& [group, thread, depth] = kernel.shape;
  const Index threads = kernel.shape.threads(), sums = thread[0] * thread[1],
              words = bytes_per_number(precision) / 4;
  const Index fetched = depth * (group[0] + group[1]);
  const Index fetched_each = fetched / threads, reads = (thread[0] + thread[1]) / 2;
  double fetching = 0;
  for (const int side : {0, 1}) {
    const Tensor& operand = kernel.operands[side];
    const Run run{kRun, {kernel.terms_adjacent[side] ? kTerm : side == 0 ? kRow : kColumn}};
    const Index length = spread_of(operand, run) == Spread::contiguous ? kRun : 1;
    fetching += static_cast<double>(ceil_div(depth * group[side], threads * length) *
                                    (8 + 3 * std::ssize(operand.digits) + 8 * std::ssize(operand.derived)));
  }
  return {.groups = kernel.tiles(0) * kernel.tiles(1) * kernel.batch,
          .threads = threads,
          .registers = words * (sums + 2 * (thread[0] + thread[1]) + fetched_each) + 24,
          .instructions = static_cast<double>(depth * (sums + reads)) + fetching,
          .cache_cycles = static_cast<double>(depth * reads + 3 * fetched_each),
          .latency = 250,
          .bytes = static_cast<double>(fetched * bytes_per_number(precision)),
          .further_instructions = static_cast<double>(4 * sums + 100)};
}

}  // namespace

void offer_tiles(const Contraction& product, const Planner& planner, const Offer& offer) {
  // Where both operands are per-sample, tiles would read one number of each cache line.
  constexpr Index kLongBatch = 8, kLeastSide = 4;
  const bool interleaved = std::ranges::any_of(product.axes, [](const Axis& axis) {
    return axis.counter == kBatch && axis.strides[kOut] == 1 && axis.extent >= kLongBatch;
  });
  if (interleaved ||
      std::min({product.range(kRow), product.range(kColumn), product.range(kTerm)}) < kLeastSide)
    return;
  TiledProduct kernel = unfinished(product);
  for (const TileShape& shape : tile_shapes(planner.precision())) {
    kernel.shape = shape;
    const KernelLoad unsplit = load_of(kernel, planner.precision());
    for (const Index splits : splits_to_try(unsplit, kernel.terms / (2 * shape.depth), planner)) {
      kernel.split_terms = round_up(ceil_div(kernel.terms, splits), shape.depth);
      KernelLoad load = unsplit;
      load.groups *= kernel.splits();
      load.turns = static_cast<double>(ceil_div(kernel.split_terms, shape.depth));
      offer(TilePlan{shape, kernel.split_terms},
            cycles_of(load, planner) + cycles_to_join(product, kernel.splits(), planner));
    }
  }
}

void append_launches(const TilePlan& plan, Contraction& product, Planner& planner) {
  TiledProduct kernel = unfinished(product);
  kernel.shape = plan.shape;
  kernel.split_terms = plan.split_terms;
  append_with_splits(kernel, kernel.splits(), product, planner,
                     [](const Contraction& each) { return each.axes; });
}

}  // namespace lossland::gpu
