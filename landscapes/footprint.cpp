#include "landscapes/footprint.hpp"

namespace lossland {
namespace {

Index vector_bytes(const Landscape& landscape) { return landscape.size() * Index{sizeof(double)}; }

}  // namespace

Footprint footprint_of(const Landscape& landscape, const Work& work) {
  if (const auto* known = dynamic_cast<const Accountable*>(&landscape)) return known->footprint(work);
  if (work.kind == Work::Kind::plane) return pointwise_plane_footprint(landscape, work.count);
  return {.held = work.kind == Work::Kind::curvature ? vector_bytes(landscape) : 0};
}

Footprint pointwise_plane_footprint(const Landscape& landscape, Index directions) {
  return {(1 + directions) * vector_bytes(landscape),
          vector_bytes(landscape) + footprint_of(landscape, {Work::Kind::value}).total()};
}

}  // namespace lossland
