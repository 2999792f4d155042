#pragma once

#include "analysis/dimension/run.hpp"
#include "landscapes/networks/network_landscape.hpp"

namespace lossland {

// The best that a model can do without looking at its input. What is unknown is NaN.
struct ConstantScore {
  double loss = kNotMeasured;
  double accuracy = kNotMeasured;
};

// Scores the mean target, or the commonest class, on these rows of `targets`.
ConstantScore best_constant(const Column& targets, std::span<const Index> rows, const Task& task);

}  // namespace lossland
