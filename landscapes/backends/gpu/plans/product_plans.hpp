#pragma once

#include "landscapes/backends/gpu/plans/contraction.hpp"

// The three ways to compute a contraction. Each offers its plans with an estimate of their time, and turns
// the chosen one into launches. Timing the plans instead would let the order of a sum differ from run to run.
namespace lossland::gpu {

struct LibraryPlan {};

struct TilePlan {
  TileShape shape;
  Index split_terms;
};

// As in BlockedProduct, with a block for each axis of the contraction.
struct BlockPlan {
  Indices blocks;
  Index threads, lanes, splits;
};

using ProductPlan = std::variant<LibraryPlan, TilePlan, BlockPlan>;
using Offer = std::function<void(const ProductPlan& plan, double cycles)>;

void offer_library(const Contraction& product, const Planner& planner, const Offer& offer);
void offer_tiles(const Contraction& product, const Planner& planner, const Offer& offer);
void offer_blocks(const Contraction& product, const Planner& planner, const Offer& offer);

void append_launches(const LibraryPlan& plan, Contraction& product, Planner& planner);
void append_launches(const TilePlan& plan, Contraction& product, Planner& planner);
void append_launches(const BlockPlan& plan, Contraction& product, Planner& planner);

// Makes a kernel that runs over `over(product)` store its result. With several splits, each stores its own
// total, and a second launch adds them up.
template <class Kernel, class Over>
void append_with_splits(Kernel kernel, Index splits, Contraction& product, Planner& planner, Over over) {
  if (splits == 1) {
    kernel.finish = product.finish(over(product));
    kernel.out = product.destination(over(product));
    return planner.append_launch(std::move(kernel));
  }
  const Index results = product.pack({kResult});
  const Location partial = planner.reserve(splits * results);
  kernel.finish = {{Op::input}};
  kernel.out = {partial, digits_of(over(product), kPacked)};
  kernel.out.digits.push_back({kSplit, 1, splits, results, true});
  planner.append_launch(std::move(kernel));
  planner.append(product.unpacking(partial, splits), false);
}

}  // namespace lossland::gpu
