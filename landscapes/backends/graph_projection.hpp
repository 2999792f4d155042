#pragma once

#include "landscapes/backends/backend.hpp"

namespace lossland {

// Backend::projection() as a graph on that backend, so that only z and P'g meet the host. It is null for a
// matrix with more columns than a lookup can tell apart.
std::unique_ptr<Projection> make_graph_projection(const Backend& backend, const ProjectionOptions& options);

}  // namespace lossland
