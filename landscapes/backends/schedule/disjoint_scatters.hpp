#pragma once

#include "landscapes/backends/schedule/schedule.hpp"

namespace lossland::scheduling {

// A concatenation, and the gradient of a split, fill a buffer with zeros and add their parts to it. Where the
// parts cover each entry once, this drops the zeros and stores the parts.
void store_disjoint_scatters(std::vector<Step>& steps, const std::vector<Buffer>& buffers);

}  // namespace lossland::scheduling
