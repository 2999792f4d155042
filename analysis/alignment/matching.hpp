#pragma once

#include "analysis/alignment/orders.hpp"
#include "analysis/runner.hpp"

namespace lossland {

// Two lists of tensors, and how their entries move with the groups.
struct MatchingProblem {
  const std::vector<UnitGroup>& groups;
  std::vector<Block> blocks;
  std::vector<Array> reference, other;
};

// Orders of `other` that bring it close to `reference` in the sum of squares. One group at a time gets its
// best order given all the others, until none gains (Ainsworth, Hayase and Srinivasa 2023). If `other` is a
// reordering of `reference`, that is undone.
Orders match_units(const MatchingProblem& problem, const Backend& backend, Runner& runner);

// The most that it holds, apart from float32 copies of the tensors.
double matching_bytes(const std::vector<UnitGroup>& groups, const std::vector<Block>& blocks);

}  // namespace lossland
