#pragma once

#include <functional>

#include "landscapes/landscape.hpp"

namespace lossland {

// Replaces the numbers by their sums over all processes, with the same bits in each.
using SumOverProcesses = std::function<void(Span)>;

// A mean over `samples` samples, of which each of several processes holds a share. `places` says which of
// them the samples of `share` are.
//
// Unlike other landscapes, this one and its operators need every process to make the same calls in the same
// order, one at a time. The loss must be one mean over samples or tokens: BatchNorm uses stored statistics,
// and no regulariser depends on the sample.
LandscapePtr make_split_landscape(LandscapePtr share, Indices places, Index samples, SumOverProcesses sum);

}  // namespace lossland
