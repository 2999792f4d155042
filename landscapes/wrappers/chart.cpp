#include "landscapes/wrappers/chart.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

// z -> exp_x(Bz)
struct Map {
  ManifoldPtr manifold;
  std::shared_ptr<const TangentBasis> basis;
  std::shared_ptr<const Vector> centre;

  Moving exp(const Moving& tangent) const { return manifold->exp(*centre, tangent); }
  Moving pull_back(const Moving& tangent, const Moving& gradient) const {
    return manifold->pull_back(*centre, tangent, gradient);
  }
  // Derivatives on the manifold are differences of terms as long as `terms`. Where those cancel, what
  // rounding leaves must not pass for a slope or a curvature.
  void write_coordinates(ConstSpan vector, double terms, Span coordinates) const {
    std::ranges::copy(basis->coordinates(vector), coordinates.begin());
    const double rounding = 16 * std::numeric_limits<double>::epsilon() * terms;
    if (std::isfinite(rounding) && norm(coordinates) <= rounding) std::ranges::fill(coordinates, 0);
  }
};

class ChartOperator : public SymmetricOperator {
 public:
  ChartOperator(const Landscape& landscape, Map map, ConstSpan z, Matrix matrix)
      : map_(std::move(map)), tangent_(map_.basis->vector(z)) {
    const Vector point = map_.exp({tangent_}).value;
    ambient_ = landscape.curvature(point, matrix);
    // Only the Hessian feels the bending of the chart, in proportion to the gradient.
    gradient_.resize(point.size());
    if (matrix == Matrix::hessian) landscape.gradient(point, gradient_);
  }

  Index size() const override { return map_.manifold->dimension(); }

  void multiply(ConstSpan vectors, Span products) const override {
    for (Index at = 0; at < std::ssize(vectors); at += size()) {
      const Moving tangent{tangent_, map_.basis->vector(vectors.subspan(at, size()))};
      Moving gradient{gradient_, Vector(gradient_.size())};
      ambient_->multiply(map_.exp(tangent).rate, gradient.rate);
      const double terms = norm(gradient.rate) + norm(gradient_) * norm(tangent.rate);
      map_.write_coordinates(map_.pull_back(tangent, gradient).rate, terms, products.subspan(at, size()));
    }
  }

 private:
  Map map_;
  Vector tangent_;
  Vector gradient_;
  std::unique_ptr<SymmetricOperator> ambient_;
};

class ChartLandscape : public Landscape {
 public:
  ChartLandscape(LandscapePtr ambient, Map map)
      : ambient_(std::move(ambient)),
        map_(std::move(map)),
        layout_({Parameter{.name = "tangent", .shape = {map_.manifold->dimension()}}}) {}

  const Layout& layout() const override { return layout_; }
  Index samples() const override { return ambient_->samples(); }
  Precision precision() const override { return ambient_->precision(); }
  State state() const override { return ambient_->state(); }

  Value value(ConstSpan z) const override { return ambient_->value(map_.exp({map_.basis->vector(z)}).value); }

  Value gradient(ConstSpan z, Span gradient) const override {
    return pulled_back(z, gradient,
                       [&](ConstSpan point, Span full) { return ambient_->gradient(point, full); });
  }

  Value minibatch_gradient(ConstSpan z, const Minibatch& batch, Span gradient) const override {
    return pulled_back(z, gradient, [&](ConstSpan point, Span full) {
      return ambient_->minibatch_gradient(point, batch, full);
    });
  }

  std::unique_ptr<SymmetricOperator> curvature(ConstSpan z, Matrix matrix) const override {
    return std::make_unique<ChartOperator>(*ambient_, map_, z, matrix);
  }

  LandscapePtr on_samples(std::span<const Index> samples) const override {
    return around(ambient_->on_samples(samples));
  }
  LandscapePtr in_precision(Precision precision) const override {
    return around(ambient_->in_precision(precision));
  }
  LandscapePtr with_state(const State& state) const override { return around(ambient_->with_state(state)); }

 private:
  LandscapePtr around(LandscapePtr ambient) const {
    return std::make_shared<ChartLandscape>(std::move(ambient), map_);
  }

  template <class AmbientGradient>
  Value pulled_back(ConstSpan z, Span gradient, const AmbientGradient& ambient_gradient) const {
    const Moving tangent{map_.basis->vector(z)};
    Moving full{Vector(tangent.value.size())};
    const Value value = ambient_gradient(map_.exp(tangent).value, full.value);
    map_.write_coordinates(map_.pull_back(tangent, full).value, norm(full.value), gradient);
    return value;
  }

  LandscapePtr ambient_;
  Map map_;
  Layout layout_;
};

// Tried at a random point, since the centre may be special.
void require_well_defined(const Landscape& landscape, const Manifold& manifold, ConstSpan centre) {
  if (manifold.equivalent(centre).empty()) return;
  Vector point(centre.size());
  Random(0, "well defined").fill_normal(point);
  point = manifold.nearest(point);
  Vector gradient(point.size());
  const double here = landscape.gradient(point, gradient).loss;
  const double there = landscape.value(manifold.equivalent(point)).loss;
  const double slope = norm(gradient);
  const double tolerance = landscape.precision() == Precision::float32 ? 1e-4 : 1e-10;
  if (std::abs(there - here) > tolerance * (std::abs(here) + slope))
    refuse(
        "the function is not defined on {}: two bases of one subspace give {:.10g} and {:.10g}. Use a "
        "stiefel manifold where the basis matters",
        manifold.name(), here, there);
}

}  // namespace

Chart::Chart(LandscapePtr landscape, ManifoldPtr manifold, ConstSpan centre)
    : Chart(std::move(landscape), std::move(manifold),
            std::make_shared<const Vector>(centre.begin(), centre.end())) {}

Chart::Chart(LandscapePtr landscape, ManifoldPtr manifold, std::shared_ptr<const Vector> centre)
    : manifold_(manifold ? std::move(manifold) : make_manifold({}, std::ssize(*centre))),
      basis_(manifold_->basis(*centre)),
      landscape_(std::move(landscape)),
      origin_(std::move(centre)) {
  if (manifold_->is_euclidean()) return;
  centre_ = std::exchange(origin_, std::make_shared<const Vector>(manifold_->dimension()));
  require_well_defined(*landscape_, *manifold_, *centre_);
  landscape_ = std::make_shared<ChartLandscape>(landscape_, Map{manifold_, basis_, centre_});
}

Vector Chart::point(ConstSpan z) const {
  return centre_ ? manifold_->exp(*centre_, basis_->vector(z)) : Vector(z.begin(), z.end());
}

}  // namespace lossland
