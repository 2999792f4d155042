#pragma once

#include "landscapes/backends/entrywise.hpp"

// The arithmetic of the first-order methods.
namespace lossland {

// With g = gradient + decay w:
//   second = keep_second second + add_second g^2
//   first  = keep_first first + add_first g
//   w      = shrink w - (of_first first + of_gradient g) / divisor
// The divisor is sqrt(second) root_scale + eps, or 1 without `second`. Without `first`, that counts as 0.
// With `divide_first`, g is divided before it enters `first`, and the step is not.
struct Update {
  double decay = 0, shrink = 1;
  double keep_first = 0, add_first = 1;
  double keep_second = 0, add_second = 1;
  double of_first = 0, of_gradient = 0;
  double root_scale = 1, eps = 0;
};

// Which terms a method has. They are fixed for a run, so that a step computes no others.
struct UpdateForm {
  bool first = false, second = false, divide_first = false;
  bool decay = false, shrink = false, of_gradient = false;
};

class UpdateRule {
 public:
  UpdateRule(const Space& space, const UpdateForm& form);
  // A moment that the form lacks is not touched.
  void apply(const Update& update, Index step, const Vector& gradient, Vector& first, Vector& second,
             Vector& w) const;

 private:
  UpdateForm form_;
  bool is_single_;
  Entrywise formula_, flushing_formula_;
};

}  // namespace lossland
