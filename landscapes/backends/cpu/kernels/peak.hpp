#pragma once

#include <string_view>

#include "landscapes/landscape.hpp"

namespace lossland::cpu {

// Runs a few milliseconds of multiply-adds that touch no memory, and returns how many.
Index run_at_peak(Precision precision);

std::string_view simd_target_name();

// Keeps the kernels to the instructions that the variable LOSSLAND_SIMD names, if it is set: avx512, avx2 or
// scalar. Refuses another name. Call it before any kernel runs.
void limit_simd_from_environment();

}  // namespace lossland::cpu
