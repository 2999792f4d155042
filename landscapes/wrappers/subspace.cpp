#include "landscapes/wrappers/subspace.hpp"

#include <algorithm>

#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/float_training.hpp"
#include "landscapes/layer_groups.hpp"

namespace lossland {
namespace {

class SubspaceOperator : public SymmetricOperator {
 public:
  // `gradient` is the whole landscape's, or empty where the bending of w(z) adds nothing.
  SubspaceOperator(std::unique_ptr<SymmetricOperator> whole, std::shared_ptr<const Subspace> subspace,
                   ConstSpan z, Vector gradient, Precision precision)
      : whole_(std::move(whole)),
        subspace_(std::move(subspace)),
        z_(z.begin(), z.end()),
        gradient_(std::move(gradient)),
        precision_(precision) {}

  Index size() const override { return subspace_->dimension(); }

  void multiply(ConstSpan vectors, Span products) const override {
    Vector pushed(whole_->size());
    Vector product(whole_->size());
    for (Index at = 0; at < std::ssize(vectors); at += size()) {
      subspace_->push(z_, vectors.subspan(at, size()), pushed, precision_);
      whole_->multiply(pushed, product);
      subspace_->pull(z_, product, products.subspan(at, size()), precision_);
      if (!gradient_.empty()) add_bending(vectors.subspan(at, size()), products.subspan(at, size()));
    }
  }

 private:
  // J is affine in z, so its derivative along a unit vector u is exactly J(u) - J(0).
  void add_bending(ConstSpan v, Span product) const {
    const double length = norm(v);
    if (length == 0) return;
    const Vector zero(size());
    Vector term(size());
    subspace_->pull(moved(zero, 1 / length, v), gradient_, term, Precision::float64);
    add_scaled(product, length, term);
    subspace_->pull(zero, gradient_, term, Precision::float64);
    add_scaled(product, -length, term);
  }

  std::unique_ptr<SymmetricOperator> whole_;
  std::shared_ptr<const Subspace> subspace_;
  Vector z_;
  Vector gradient_;
  Precision precision_;
};

// Not zeroed, which would take as long as the projection does.
template <class T>
struct Scratch {
  explicit Scratch(Index size)
      : memory(cpu::Block::of<T>(2 * size)),
        point(memory.as<T>(), size),
        gradient(memory.as<T>() + size, size) {}

  cpu::Block memory;
  std::span<T> point, gradient;
};

class SubspaceLandscape : public Landscape {
 public:
  SubspaceLandscape(LandscapePtr whole, std::shared_ptr<const Subspace> subspace)
      : whole_(std::move(whole)),
        subspace_(std::move(subspace)),
        layout_({{.name = "z", .shape = {subspace_->dimension()}}}) {}

  const Layout& layout() const override { return layout_; }
  Index samples() const override { return whole_->samples(); }
  Precision precision() const override { return whole_->precision(); }
  State state() const override { return whole_->state(); }

  Value value(ConstSpan z) const override { return whole_->value(lifted(z)); }

  Value gradient(ConstSpan z, Span gradient) const override {
    return pulled(z, gradient, [&](ConstSpan point, Span full) { return whole_->gradient(point, full); });
  }

  Value minibatch_gradient(ConstSpan z, const Minibatch& batch, Span gradient) const override {
    if (const FloatTraining* floats = float_training_of(*whole_);
        floats != nullptr && subspace_->is_affine()) {
      const Scratch<float> scratch(subspace_->size());
      subspace_->lift(z, scratch.point);
      const Value value = floats->float_gradient(scratch.point, batch, scratch.gradient);
      subspace_->pull(scratch.gradient, gradient);
      return value;
    }
    return pulled(z, gradient,
                  [&](ConstSpan point, Span full) { return whole_->minibatch_gradient(point, batch, full); });
  }

  std::unique_ptr<SymmetricOperator> curvature(ConstSpan z, Matrix matrix) const override {
    const Vector point = lifted(z);
    Vector full;
    if (matrix == Matrix::hessian && !subspace_->is_affine()) {
      full.resize(point.size());
      whole_->gradient(point, full);
    }
    return std::make_unique<SubspaceOperator>(whole_->curvature(point, matrix), subspace_, z, std::move(full),
                                              precision());
  }

  LandscapePtr on_samples(std::span<const Index> samples) const override {
    return make_subspace_landscape(whole_->on_samples(samples), subspace_);
  }
  LandscapePtr in_precision(Precision precision) const override {
    return make_subspace_landscape(whole_->in_precision(precision), subspace_);
  }
  LandscapePtr with_state(const State& state) const override {
    return make_subspace_landscape(whole_->with_state(state), subspace_);
  }

 private:
  Vector lifted(ConstSpan z) const {
    Vector point(subspace_->size());
    subspace_->lift(z, point, precision());
    return point;
  }

  template <class Gradient>
  Value pulled(ConstSpan z, Span gradient, const Gradient& whole_gradient) const {
    const Scratch<double> scratch(subspace_->size());
    subspace_->lift(z, scratch.point, precision());
    const Value value = whole_gradient(scratch.point, scratch.gradient);
    subspace_->pull(z, scratch.gradient, gradient, precision());
    return value;
  }

  LandscapePtr whole_;
  std::shared_ptr<const Subspace> subspace_;
  Layout layout_;
};

}  // namespace

SubspaceLimits subspace_limits(const Layout& layout, ProjectionKind kind) {
  SubspaceLimits limits{.most_practical = layout.size()};
  if (kind == ProjectionKind::structure_aware) {
    limits.least = std::ssize(layers_of(layout)) + 1;
  } else if (kind != ProjectionKind::fastfood) {
    limits.bytes_per_dimension = kind == ProjectionKind::dense ? dense_column_bytes(layout.size())
                                                               : sparse_column_bytes(layout.size());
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
  projection_ = kind == ProjectionKind::dense    ? make_dense_projection(size(), columns_, seed)
                : kind == ProjectionKind::sparse ? make_sparse_projection(size(), columns_, seed)
                                                 : make_fastfood(size(), columns_, seed);
}

Vector Subspace::unscaled_step(ConstSpan z, Precision precision) const {
  Vector step(origin_.size());
  projection_->lift(z.first(columns_), {}, step, precision);
  return step;
}

void Subspace::lift(ConstSpan z, Span point, Precision precision) const {
  if (is_affine()) return projection_->lift(z, origin_, point, precision);
  projection_->lift(z.first(columns_), {}, point, precision);
  for (const Piece& piece : pieces_) scale(piece.of(point), 1 + z[piece.scale]);
  add_scaled(point, 1, origin_);
}

void Subspace::lift(ConstSpan z, std::span<float> point) const {
  projection_->lift(z, origin_, point, Precision::float32);
}

void Subspace::pull(std::span<const float> g, Span out) const {
  projection_->adjoint(g, out, Precision::float32);
}

void Subspace::push(ConstSpan z, ConstSpan v, Span out, Precision precision) const {
  projection_->lift(v.first(columns_), {}, out, precision);
  if (is_affine()) return;
  const Vector step = unscaled_step(z, precision);
  for (const Piece& piece : pieces_) {
    scale(piece.of(out), 1 + z[piece.scale]);
    add_scaled(piece.of(out), v[piece.scale], piece.of(ConstSpan(step)));
  }
}

void Subspace::pull(ConstSpan z, ConstSpan g, Span out, Precision precision) const {
  if (is_affine()) return projection_->adjoint(g, out, precision);
  Vector work = unscaled_step(z, precision);
  std::fill(out.begin() + columns_, out.end(), 0);
  for (const Piece& piece : pieces_) {
    const Span part = piece.of(Span(work));
    out[piece.scale] += dot(part, piece.of(g));
    std::copy_n(piece.of(g).begin(), piece.size, part.begin());
    scale(part, 1 + z[piece.scale]);
  }
  projection_->adjoint(work, out.first(columns_), precision);
}

LandscapePtr make_subspace_landscape(LandscapePtr whole, std::shared_ptr<const Subspace> subspace) {
  return std::make_shared<SubspaceLandscape>(std::move(whole), std::move(subspace));
}

}  // namespace lossland
