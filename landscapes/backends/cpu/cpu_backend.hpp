#pragma once

#include "landscapes/backends/backend.hpp"
#include "landscapes/backends/cpu/reals.hpp"

namespace lossland::cpu {

const Backend& backend();

// The numbers of a range. Both throw if it belongs to another backend.
Reals reals_of(View view);
Numbers numbers_of(View view);

// As Backend::projection().
std::unique_ptr<Projection> make_projection(const ProjectionOptions& options);

}  // namespace lossland::cpu
