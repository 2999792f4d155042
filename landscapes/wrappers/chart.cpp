#include "landscapes/wrappers/chart.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/wrappers/wrapper.hpp"

namespace lossland {

// z -> exp_x(Bz)
struct Chart::Map {
  const Backend& backend;
  ManifoldPtr manifold;
  std::unique_ptr<const TangentBasis> basis;
  Doubles centre;

  Vector upload(ConstSpan values) const { return Space{&backend, std::ssize(values)}.upload(values); }
  Doubles tangent(const Vector& z) const { return basis->vector(z.to_doubles()); }
  Moving exp(const Moving& tangent) const { return manifold->exp(centre, tangent); }
  Moving pull_back(const Moving& tangent, const Moving& gradient) const {
    return manifold->pull_back(centre, tangent, gradient);
  }
  // Derivatives on the manifold are differences of terms as long as `terms`. Where those cancel, what
  // rounding leaves must not pass for a slope or a curvature.
  Vector coordinates(ConstSpan vector, double terms) const {
    Doubles result = basis->coordinates(vector);
    const double rounding = 16 * std::numeric_limits<double>::epsilon() * terms;
    if (std::isfinite(rounding) && norm(result) <= rounding) std::ranges::fill(result, 0);
    return upload(result);
  }
};

namespace {

// In float64 vectors: the maps on the host, with their derivatives.
constexpr double kMapVectors = 16;

class ChartLandscape : public Reparametrized {
 public:
  ChartLandscape(LandscapePtr ambient, std::shared_ptr<const Chart::Map> map)
      : Reparametrized(std::move(ambient),
                       Layout({{.name = "tangent", .shape = {map->manifold->dimension()}}})),
        map_(std::move(map)) {}

  std::unique_ptr<SymmetricOperator> curvature(const Vector& z, Matrix matrix) const override {
    const Vector point = lift(z);
    const std::shared_ptr<const SymmetricOperator> ambient = inner_->curvature(point, matrix);
    // Only the Hessian feels the bending of the chart, in proportion to the gradient.
    Vector slope = point.space().zeros();
    if (matrix == Matrix::hessian) inner_->gradient(point, slope);
    const auto multiply = [ambient, map = map_, at = map_->tangent(z), slope](const Vector& vector) {
      const Moving tangent{at, map->tangent(vector)};
      const Moving gradient{slope.to_doubles(),
                            (*ambient * map->upload(map->exp(tangent).rate)).to_doubles()};
      const double terms = norm(gradient.rate) + norm(gradient.value) * norm(tangent.rate);
      return map->coordinates(map->pull_back(tangent, gradient).rate, terms);
    };
    return make_operator(space(), multiply, ambient->error());
  }

  Footprint footprint(const Work& work) const override {
    Footprint least = Reparametrized::footprint(work);
    if (work.kind != Work::Kind::plane)
      least.running += inner_->space().in(Precision::float64).bytes(kMapVectors);
    return least;
  }

 private:
  LandscapePtr around(LandscapePtr ambient) const override {
    return std::make_shared<ChartLandscape>(std::move(ambient), map_);
  }
  Vector lift(const Vector& z) const override { return map_->upload(map_->exp({map_->tangent(z)}).value); }
  Vector pull(const Vector& z, const Vector& g) const override {
    return map_->coordinates(map_->pull_back({map_->tangent(z)}, {g.to_doubles()}).value, norm(g));
  }

  std::shared_ptr<const Chart::Map> map_;
};

// Tried at a random point, since the centre may be special.
void require_well_defined(const Landscape& landscape, const Chart::Map& map) {
  const Manifold& manifold = *map.manifold;
  if (manifold.equivalent(map.centre).empty()) return;
  Doubles point(map.centre.size());
  Random(0, "well defined").fill_normal(point);
  point = manifold.nearest(point);
  Vector gradient;
  const double here = landscape.gradient(map.upload(point), gradient).loss;
  const double there = landscape.value(map.upload(manifold.equivalent(point))).loss;
  const double slope = norm(gradient);
  const double tolerance = landscape.precision() == Precision::float32 ? 1e-4 : 1e-10;
  if (std::abs(there - here) > tolerance * (std::abs(here) + slope))
    refuse(
        "the function is not defined on {}: two bases of one subspace give {:.10g} and {:.10g}. Use a "
        "stiefel manifold where the basis matters",
        manifold.name(), here, there);
}

}  // namespace

Chart::Chart(LandscapePtr landscape, ManifoldPtr manifold, Vector centre)
    : landscape_(std::move(landscape)), origin_(std::move(centre)) {
  if (!is_curved(manifold)) return;
  const Doubles entries = origin_.to_doubles();
  map_ = std::make_shared<const Map>(Map{origin_.backend(), manifold, manifold->basis(entries), entries});
  origin_ = map_->upload(Doubles(manifold->dimension()));
  require_well_defined(*landscape_, *map_);
  landscape_ = std::make_shared<ChartLandscape>(landscape_, map_);
}

Vector Chart::point(const Vector& z) const {
  return map_ ? map_->upload(map_->manifold->exp(map_->centre, map_->tangent(z))) : z;
}

Vector Chart::vector(const Vector& direction) const {
  return map_ ? map_->upload(map_->tangent(direction)) : direction;
}

Vector Chart::coordinates(const Vector& vector) const {
  return map_ ? map_->upload(map_->basis->coordinates(vector.to_doubles())) : vector;
}

}  // namespace lossland
