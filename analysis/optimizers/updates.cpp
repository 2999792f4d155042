#include "analysis/optimizers/updates.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace lossland {
namespace {

using graph::Tensor;

enum Scalar {
  kDecay,
  kShrink,
  kKeepFirst,
  kAddFirst,
  kKeepSecond,
  kAddSecond,
  kOfFirst,
  kOfGradient,
  kEps,
  kScalars
};

// The inputs are the gradient, w and the moments. The outputs are the same without the gradient.
graph::Tensors updated(const UpdateForm& form, double tiny, const graph::Tensors& in,
                       const graph::Tensors& s) {
  // The moments of a dead unit decay for ever, and subnormal numbers are slow. Adding and subtracting a
  // tiny number rounds them to 0 before they get there.
  const auto averaged = [&](Tensor old, Tensor keep, Tensor term) {
    const Tensor mean = keep * old + term;
    return tiny > 0 ? mean + tiny - tiny : mean;
  };
  const Tensor w = in[1];
  Tensor g = form.decay ? in[0] + s[kDecay] * w : in[0], first, second, divisor;
  if (form.second) {
    second = averaged(in.back(), s[kKeepSecond], s[kAddSecond] * g * g);
    divisor = sqrt(second) + s[kEps];
  }
  if (form.divide_first) g = g / divisor;
  Tensor step = s[kOfGradient] * g;
  if (form.first) {
    first = averaged(in[2], s[kKeepFirst], s[kAddFirst] * g);
    step = form.of_gradient ? step + s[kOfFirst] * first : s[kOfFirst] * first;
  }
  if (form.second && !form.divide_first) step = step / divisor;
  graph::Tensors out = {(form.shrink ? s[kShrink] * w : w) - step, first, second};
  std::erase_if(out, [](Tensor tensor) { return !tensor; });
  return out;
}

Entrywise compiled(const Space& space, const UpdateForm& form, double tiny) {
  return {space, 2 + form.first + form.second, kScalars,
          [&](const auto& vectors, const auto& scalars) { return updated(form, tiny, vectors, scalars); }};
}

}  // namespace

UpdateRule::UpdateRule(const Space& space, const UpdateForm& form)
    : form_(form),
      is_single_(space.precision == Precision::float32),
      formula_(compiled(space, form, 0)),
      flushing_formula_(compiled(space, form, is_single_ ? 0x1p-90 : 0x1p-910)) {}

void UpdateRule::apply(const Update& u, Index step, const Vector& gradient, Vector& first, Vector& second,
                       Vector& w) const {
  // An entry whose squared gradient was always 0, or rounded to it, takes no long step even with eps = 0.
  const double eps = std::max(u.eps, is_single_ ? 1e-16 : std::numeric_limits<double>::min());
  // The root's scale is taken out of the divisor, which saves a multiplication for each entry.
  const std::array scalars = {u.decay,
                              u.shrink,
                              u.keep_first,
                              u.add_first,
                              u.keep_second,
                              u.add_second,
                              u.of_first / u.root_scale,
                              u.of_gradient / u.root_scale,
                              eps / u.root_scale};
  std::vector<View> vectors = {gradient.view(), w.edit()};
  if (form_.first) vectors.push_back(first.edit());
  if (form_.second) vectors.push_back(second.edit());
  // A moment needs more steps than this to fall from the flushed size to a subnormal one.
  constexpr Index kStepsBetweenFlushes = 8;
  (step % kStepsBetweenFlushes == 0 ? flushing_formula_ : formula_)
      .run(vectors, scalars, std::span(vectors).subspan(1));
}

}  // namespace lossland
