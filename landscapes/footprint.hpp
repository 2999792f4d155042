#pragma once

#include "landscapes/landscape.hpp"

namespace lossland {

// One way to use a landscape.
struct Work {
  enum class Kind { value, gradient, minibatch, curvature, plane };

  Kind kind = Kind::value;
  // At the point that the landscape was made with, of which it then needs no copy.
  bool at_model = false;
  Matrix matrix = Matrix::hessian;
  // The samples of a minibatch, or the directions of a plane.
  Index count = 0;
};

// The fewest bytes in which some work can be done, apart from its arguments and results. Whatever more it
// takes is borrowed from the spare memory.
struct Footprint {
  // By a curvature operator or a plane, as long as it lives.
  Index held = 0;
  // During a call.
  Index running = 0;
  // Whether the operator offers FloatProducts.
  bool takes_floats = false;

  Index total() const { return held + running; }
};

// A landscape that knows its footprints.
class Accountable {
 public:
  virtual ~Accountable() = default;
  virtual Footprint footprint(const Work& work) const = 0;
};

// For any other landscape, such as a caller's own, this counts only the copies that its interface implies.
Footprint footprint_of(const Landscape& landscape, const Work& work);
// Of Landscape::plane(), where it is not overridden.
Footprint pointwise_plane_footprint(const Landscape& landscape, Index directions);

}  // namespace lossland
