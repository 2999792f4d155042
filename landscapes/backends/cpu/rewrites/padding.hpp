#pragma once

#include "landscapes/backends/schedule/schedule.hpp"

namespace lossland::cpu {

// A padded convolution is many boxes, and each reads the filters for itself. Where that costs more than
// multiplying by zeros, this appends steps that pad a copy of the image and convolve that, and returns true.
bool append_padded(const graph::Contraction& loops, const scheduling::ContractStep& step,
                   scheduling::Stage stage, bool few_samples, scheduling::ScheduleBuilder& schedule);

}  // namespace lossland::cpu
