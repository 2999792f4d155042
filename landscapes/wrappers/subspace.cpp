#include "landscapes/wrappers/subspace.hpp"

#include <algorithm>
#include <array>

#include "landscapes/core/error.hpp"
#include "landscapes/layer_groups.hpp"
#include "landscapes/wrappers/wrapper.hpp"

namespace lossland {
namespace {

class SubspaceLandscape : public Reparametrized {
 public:
  SubspaceLandscape(LandscapePtr whole, std::shared_ptr<const Subspace> subspace)
      : Reparametrized(std::move(whole), Layout({{.name = "z", .shape = {subspace->dimension()}}})),
        subspace_(std::move(subspace)) {}

  std::unique_ptr<SymmetricOperator> curvature(const Vector& point, Matrix matrix) const override {
    const Vector w = lift(point);
    // Only the Hessian feels the bending of w(z), in proportion to the gradient.
    Vector gradient;
    if (matrix == Matrix::hessian && !subspace_->is_affine()) {
      inner_->gradient(w, gradient);
      gradient = gradient.in(Precision::float64);
    }
    const std::shared_ptr<const SymmetricOperator> whole = inner_->curvature(w, matrix);
    const auto multiply = [=, subspace = subspace_, space = space(),
                           z = point.to_doubles()](const Vector& vector) {
      const Doubles v = vector.to_doubles(), zero(v.size());
      Doubles product = subspace->pull(z, *whole * subspace->push(z, v, space.precision));
      if (const double length = norm(v); !gradient.empty() && length > 0) {
        // J is affine in z, so its derivative along a unit vector u is exactly J(u) - J(0).
        add_scaled(product, length, subspace->pull(moved(zero, 1 / length, v), gradient));
        add_scaled(product, -length, subspace->pull(zero, gradient));
      }
      return space.upload(product);
    };
    return make_operator(space(), multiply, whole->error());
  }

 private:
  LandscapePtr around(LandscapePtr whole) const override {
    return make_subspace_landscape(std::move(whole), subspace_);
  }
  Vector lift(const Vector& z) const override { return subspace_->lift(z.to_doubles(), precision()); }
  Vector pull(const Vector& z, const Vector& g) const override {
    return space().upload(subspace_->pull(z.to_doubles(), g));
  }

  std::shared_ptr<const Subspace> subspace_;
};

}  // namespace

SubspaceLimits subspace_limits(const Layout& layout, ProjectionKind kind) {
  SubspaceLimits limits{.most_practical = layout.size()};
  if (kind == ProjectionKind::structure_aware) {
    limits.least = std::ssize(layers_of(layout)) + 1;
  } else if (kind != ProjectionKind::fastfood) {
    limits.bytes_per_dimension = projection_column_bytes(kind, layout.size());
    limits.most_practical =
        std::clamp<Index>(kProjectionCacheBytes / limits.bytes_per_dimension, 1, layout.size());
  }
  return limits;
}

Subspace::Subspace(const Layout& layout, Vector origin, ProjectionKind kind, Index dimension,
                   std::uint64_t seed)
    : origin_(std::move(origin)), dimension_(dimension) {
  const Index least = subspace_limits(layout, kind).least;
  if (dimension < least || dimension > size()) {
    refuse("This subspace can have {} to {} dimensions, not {}.", least, size(), dimension);
  }
  columns_ = dimension - (least - 1);
  if (kind == ProjectionKind::structure_aware) {
    Index place = columns_;
    for (const Layer& layer : layers_of(layout)) {
      for (const Index tensor : layer.tensors) {
        pieces_.push_back({layout.tensors()[tensor].offset, layout.tensors()[tensor].size(), place});
      }
      ++place;
    }
  }
  projection_ = origin_.backend().projection({kind, size(), columns_, seed});
}

Vector Subspace::with_scales(Vector vector, ConstSpan z) const {
  for (const Piece& piece : pieces_) {
    const std::array part = {vector.edit().part(piece.offset, piece.size)};
    vector.backend().combine(part, std::array{1 + z[piece.scale]}, part);
  }
  return vector;
}

Vector Subspace::lift(ConstSpan z, Precision precision) const {
  if (is_affine()) return projection_->lift(z, origin_, precision);
  Vector point = with_scales(projection_->lift(z.first(columns_), {}, precision), z);
  add_scaled(point, 1, origin_);
  return point;
}

Vector Subspace::push(ConstSpan z, ConstSpan v, Precision precision) const {
  Vector out = with_scales(projection_->lift(v.first(columns_), {}, precision), z);
  if (is_affine()) return out;
  const Vector step = projection_->lift(z.first(columns_), {}, precision);
  for (const Piece& piece : pieces_) {
    const std::array terms = {out.edit().part(piece.offset, piece.size),
                              step.view().part(piece.offset, piece.size)};
    out.backend().combine({terms.data(), 1}, std::array{1.0, v[piece.scale]}, terms);
  }
  return out;
}

Doubles Subspace::pull(ConstSpan z, const Vector& g) const {
  Doubles out = projection_->adjoint(with_scales(g, z));
  if (is_affine()) return out;
  const Vector step = projection_->lift(z.first(columns_), {}, g.precision());
  out.resize(dimension_);
  for (const Piece& piece : pieces_)
    out[piece.scale] += dot(step.part(piece.offset, piece.size), g.part(piece.offset, piece.size));
  return out;
}

LandscapePtr make_subspace_landscape(LandscapePtr whole, std::shared_ptr<const Subspace> subspace) {
  return std::make_shared<SubspaceLandscape>(std::move(whole), std::move(subspace));
}

}  // namespace lossland
