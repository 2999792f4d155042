#pragma once

#include <string_view>

#include "landscapes/core/precision.hpp"

namespace lossland::cpu {

// Runs a few milliseconds of multiply-adds that touch no memory, and returns how many.
Index run_at_peak(Precision precision);

std::string_view simd_target_name();

// As in backend.hpp.
void limit_simd_from_environment();

// Whether the processor adds vectors beside its multiply-adds, as AMD's Zen cores do.
bool has_separate_adders();

}  // namespace lossland::cpu
