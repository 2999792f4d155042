#pragma once

#include <span>

#include "landscapes/backends/vector.hpp"

namespace lossland::cpu {

// The numbers of Random::fill_normal(), rounded to float. They are computed in double with vectorised
// functions, whose last digits differ from the C library's, so about one in 10^8 rounds the other way.
void fill_normal(std::span<float> values, const RandomKey& key);

}  // namespace lossland::cpu
