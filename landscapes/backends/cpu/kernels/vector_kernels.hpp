#pragma once

#include "landscapes/backends/cpu/reals.hpp"

namespace lossland::cpu {

// As Backend::combine() and Backend::dots(), on all threads.
void combine(std::span<const Reals> outs, ConstSpan factors, std::span<const Reals> terms);
double largest(const Reals& x);
Doubles dots(const Reals& x, std::span<const Reals> others);

}  // namespace lossland::cpu
