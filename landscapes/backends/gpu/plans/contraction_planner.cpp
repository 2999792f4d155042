// Chooses how each contraction is computed.
#include <limits>

#include "landscapes/backends/gpu/plans/product_plans.hpp"
#include "landscapes/core/random.hpp"

namespace lossland::gpu {
namespace {

// A thread for each result, in a form that the shared kernel can interpret.
Loop as_loop(const Contraction& product) {
  const Axes axes = product.results_and_terms();
  return {.results = product.results(),
          .terms = product.range(kTerm),
          .terms_adjacent = product.has_adjacent_terms(),
          .term = {{.source = product.tensor(axes, kLeft)},
                   {.source = product.tensor(axes, kRight)},
                   {Op::mul, {0, 1, -1}}},
          .finish = product.finish(axes),
          .out = product.destination(axes)};
}

// All that the estimates depend on.
Indices key_of(const Contraction& product) {
  Indices key = {std::ssize(product.axes), std::ssize(product.derived), product.accumulate};
  for (const Location& start : product.starts) key.push_back(start.is_aligned());
  for (const auto& [owner, tensor, loop] : product.derived)
    key.insert(key.end(), {static_cast<Index>(owner), loop.offset, loop.divisor, loop.extent, loop.stride});
  for (const Axis& axis : product.axes) {
    key.push_back(axis.extent);
    key.insert(key.end(), axis.strides.begin(), axis.strides.end());
  }
  return key;
}

}  // namespace

// Nothing is chosen for a product that is too small for a kernel of its own, unless the library takes it.
struct Planner::Choice {
  std::optional<ProductPlan> plan;
  double cycles = std::numeric_limits<double>::infinity();
};

const Planner::Choice& Planner::choose(const Contraction& product) {
  std::shared_ptr<Choice>& choice = choices_[key_of(product)];
  if (choice) return *choice;
  choice = std::make_shared<Choice>();
  const Tuning& tuning = device_.tuning();
  Random random(tuning.plan_seed, "plans", choices_.size());
  const auto consider = [&](auto offer_plans) {
    // At random, each method is as likely as another, however many plans it has.
    const double handicap = random.uniform();
    offer_plans(product, *this, [&](const ProductPlan& plan, double cycles) {
      if (tuning.plan_seed != 0) cycles = handicap + 1e-6 * random.uniform();
      if (cycles < choice->cycles) *choice = {plan, cycles};
    });
  };
  if (!product.is_sum) consider(offer_library);
  if (product.work() < static_cast<double>(tuning.own_kernel_work)) return *choice;
  consider(offer_tiles);
  consider(offer_blocks);
  return *choice;
}

void Planner::add(const ContractStep& step, const ContractStep* first, const MapStep* tail) {
  Contraction product(*this, step, first, tail);
  const Choice& choice = choose(product);
  if (first != nullptr && (!choice.plan || choice.cycles > choose({*this, *first, nullptr, nullptr}).cycles +
                                                               choose({*this, step, nullptr, tail}).cycles)) {
    add(*first, nullptr, nullptr);
    return add(step, nullptr, tail);
  }
  if (!choice.plan) return append(as_loop(product));
  std::visit([&](const auto& plan) { append_launches(plan, product, *this); }, *choice.plan);
}

}  // namespace lossland::gpu
