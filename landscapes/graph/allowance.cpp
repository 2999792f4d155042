#include "landscapes/graph/allowance.hpp"

namespace lossland::graph {
namespace {

thread_local Allowance* current = nullptr;

}  // namespace

Allowance::Allowance() : outer_(std::exchange(current, this)) {}
Allowance::~Allowance() { current = outer_; }

void Allowance::expect_operations(Index count) {
  if (current == nullptr || count <= kMaxModelOperations - current->operations_) return;
  throw PastLimit(fmt::format(
      "the model is past the limit of {} operations, with its loops and recurrent steps unrolled. Use fewer "
      "steps or a part of the model",
      kMaxModelOperations));
}

void Allowance::spend_operations(Index count) {
  expect_operations(count);
  if (current != nullptr) current->operations_ += count;
}

void Allowance::spend_numbers(double count) {
  if (current == nullptr || (current->numbers_ += count) <= kMaxComputedNumbers) return;
  throw PastLimit(fmt::format(
      "the constants that the model computes are past the limit of {} numbers. Export it for smaller inputs",
      kMaxComputedNumbers));
}

bool Allowance::can_spare_numbers(double count) {
  return current == nullptr || 2 * (current->numbers_ + count) <= kMaxComputedNumbers;
}

}  // namespace lossland::graph
