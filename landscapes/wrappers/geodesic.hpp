#pragma once

#include "landscapes/core/dense.hpp"
#include "landscapes/wrappers/manifold.hpp"

// The geodesic from an orthonormal frame X with velocity V (Edelman, Arias and Smith 1998, section 2.2.2):
//   Y = [X V] expm([[A, -S], [I, A]]) [I; 0] expm(-A),  A = X'V,  S = V'V.
// A sphere's point is a frame of one column, and a Grassmannian's velocities have A = 0.
namespace lossland {

// As Manifold::exp() and Manifold::pull_back().
Moving geodesic_end(const DenseMatrix& frame, const Moving& velocity);
Moving geodesic_pull_back(const DenseMatrix& frame, const Moving& velocity, const Moving& gradient);

}  // namespace lossland
