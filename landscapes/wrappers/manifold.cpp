#include "landscapes/wrappers/manifold.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

#include "landscapes/core/dense.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/wrappers/geodesic.hpp"

namespace lossland {
namespace {

Doubles copy_of(ConstSpan entries) { return {entries.begin(), entries.end()}; }

class StandardBasis : public TangentBasis {
 public:
  Doubles vector(ConstSpan coordinates) const override { return copy_of(coordinates); }
  Doubles coordinates(ConstSpan vector) const override { return copy_of(vector); }
};

class Euclidean : public Manifold {
 public:
  explicit Euclidean(Index size) : size_(size) {}

  std::string name() const override { return "euclidean"; }
  Index size() const override { return size_; }
  Index dimension() const override { return size_; }
  double distance(ConstSpan /*anywhere*/) const override { return 0; }
  Doubles nearest(ConstSpan anywhere) const override { return copy_of(anywhere); }
  void project(ConstSpan /*point*/, Span /*vector*/) const override {}
  std::unique_ptr<TangentBasis> basis(ConstSpan /*point*/) const override {
    return std::make_unique<StandardBasis>();
  }
  Moving exp(ConstSpan point, const Moving& tangent) const override {
    return {moved(point, 1, tangent.value), tangent.rate};
  }
  Moving pull_back(ConstSpan /*point*/, const Moving& /*tangent*/, const Moving& gradient) const override {
    return gradient;
  }

 private:
  Index size_;
};

// Tangent vectors are X Omega + X_perp K, with Omega skew, or zero where only the span counts. The
// coordinates are the entries of K, then those of Omega above its diagonal. X_perp is the last columns of
// the Householder reflections that triangulate X.
class FrameBasis : public TangentBasis {
 public:
  FrameBasis(DenseMatrix frame, bool span_only) : frame_(std::move(frame)), span_only_(span_only) {
    DenseMatrix rest = frame_;
    for (Index j = 0; j < rest.columns(); ++j) {
      DenseMatrix mirror(rest.rows(), 1);
      for (Index i = j; i < rest.rows(); ++i) mirror(i, 0) = rest(i, j);
      mirror(j, 0) += std::copysign(norm(mirror.entries()), mirror(j, 0));
      scale(mirror.entries(), 1 / norm(mirror.entries()));
      reflect(mirror, rest);
      mirrors_.push_back(std::move(mirror));
    }
  }

  Doubles vector(ConstSpan coordinates) const override {
    const Index p = frame_.columns();
    DenseMatrix result(frame_.rows(), p);
    Index next = (frame_.rows() - p) * p;
    std::copy_n(coordinates.begin(), next, result.entries().begin() + p * p);
    for (Index j = p - 1; j >= 0; --j) reflect(mirrors_[j], result);
    if (!span_only_) {
      DenseMatrix omega(p, p);
      for (Index i = 0; i < p; ++i) {
        for (Index j = i + 1; j < p; ++j) {
          omega(i, j) = coordinates[next++] / std::numbers::sqrt2;
          omega(j, i) = -omega(i, j);
        }
      }
      add_scaled(result.entries(), 1, (frame_ * omega).entries());
    }
    return copy_of(result.entries());
  }

  Doubles coordinates(ConstSpan vector) const override {
    const Index p = frame_.columns();
    DenseMatrix reflected(frame_.rows(), p, vector);
    const DenseMatrix within = transposed(frame_) * reflected;
    for (const DenseMatrix& mirror : mirrors_) reflect(mirror, reflected);
    Doubles result = copy_of(reflected.entries().subspan(p * p));
    for (Index i = 0; i < p && !span_only_; ++i)
      for (Index j = i + 1; j < p; ++j) result.push_back((within(i, j) - within(j, i)) / std::numbers::sqrt2);
    return result;
  }

 private:
  static void reflect(const DenseMatrix& mirror, DenseMatrix& matrix) {
    add_scaled(matrix.entries(), -2, (mirror * (transposed(mirror) * matrix)).entries());
  }

  DenseMatrix frame_;
  bool span_only_;
  std::vector<DenseMatrix> mirrors_;
};

// Matrices with orthonormal columns: a Stiefel manifold, or a Grassmannian where only their span counts.
class Frames : public Manifold {
 public:
  Frames(std::string_view name, Index rows, Index columns, bool span_only)
      : name_(name), n_(rows), p_(columns), span_only_(span_only) {}

  std::string name() const override { return name_; }
  Index size() const override { return n_ * p_; }
  Index dimension() const override { return (n_ - p_) * p_ + (span_only_ ? 0 : p_ * (p_ - 1) / 2); }

  // The nearest frame has the same singular vectors, and singular values of 1.
  double distance(ConstSpan anywhere) const override {
    Doubles gaps = symmetric_eigenvalues(gram(anywhere));
    for (double& gap : gaps) gap = std::sqrt(std::abs(gap)) - 1;
    return norm(gaps);
  }

  Doubles nearest(ConstSpan anywhere) const override {
    const Eigensystem squares = symmetric_eigensystem(gram(anywhere));
    DenseMatrix scaled = squares.vectors;
    for (Index i = 0; i < p_; ++i) scale(scaled.row(i), 1 / std::sqrt(squares.values[i]));
    return copy_of((matrix(anywhere) * (transposed(squares.vectors) * scaled)).entries());
  }

  Doubles equivalent(ConstSpan point) const override {
    if (!span_only_) return {};
    DenseMatrix noise(p_, p_);
    Random(0, "equivalent frame").fill_normal(noise.entries());
    // So that a single column changes too.
    noise(0, 0) = -1;
    return copy_of((matrix(point) * thin_qr(noise).q).entries());
  }

  void project(ConstSpan point, Span vector) const override {
    const DenseMatrix frame = matrix(point);
    DenseMatrix normal = transposed(frame) * matrix(vector);
    if (!span_only_) add_scaled(normal.entries(), 1, transposed(normal).entries());
    add_scaled(vector, span_only_ ? -1 : -0.5, (frame * normal).entries());
  }

  std::unique_ptr<TangentBasis> basis(ConstSpan point) const override {
    return std::make_unique<FrameBasis>(matrix(point), span_only_);
  }
  Moving exp(ConstSpan point, const Moving& tangent) const override {
    return geodesic_end(matrix(point), tangent);
  }
  Moving pull_back(ConstSpan point, const Moving& tangent, const Moving& gradient) const override {
    return geodesic_pull_back(matrix(point), tangent, gradient);
  }

 private:
  DenseMatrix matrix(ConstSpan entries) const { return {n_, p_, entries}; }
  DenseMatrix gram(ConstSpan entries) const { return transposed(matrix(entries)) * matrix(entries); }

  std::string name_;
  Index n_;
  Index p_;
  bool span_only_;
};

ManifoldPtr make_frames(std::string_view name, Index size) {
  if (name == "sphere") return std::make_shared<Frames>(name, size, 1, false);
  const std::string_view kind = name.substr(0, name.find(':'));
  if (kind != "stiefel" && kind != "grassmann")
    refuse("unknown manifold '{}'; use sphere, stiefel:NxP, grassmann:NxP or euclidean", name);
  Index rows = 0;
  Index columns = 0;
  const char* end = name.data() + name.size();
  const char* cross = kind == name ? end : std::from_chars(name.data() + kind.size() + 1, end, rows).ptr;
  if (cross == end || *cross != 'x' || std::from_chars(cross + 1, end, columns).ptr != end || columns < 1 ||
      rows < columns)
    refuse("--manifold {}: write {}:NxP for P orthonormal columns of length N, with N >= P >= 1", name, kind);
  if (size % columns != 0 || size / columns != rows)
    refuse("--manifold {} needs {} x {} variables, row by row, but there are {}", name, rows, columns, size);
  return std::make_shared<Frames>(name, rows, columns, kind == "grassmann");
}

}  // namespace

Doubles Manifold::exp(ConstSpan point, ConstSpan tangent) const {
  // Without nearest(), rounding errors would add up over the steps of an optimiser.
  return nearest(exp(point, Moving{copy_of(tangent)}).value);
}

ManifoldPtr make_manifold(std::string_view name, Index size) {
  if (name.empty() || name == "euclidean") return std::make_shared<Euclidean>(size);
  ManifoldPtr frames = make_frames(name, size);
  if (frames->dimension() == 0) refuse("--manifold {} leaves no direction to move in", name);
  return frames;
}

void project(const ManifoldPtr& manifold, const Vector& point, Vector& vector) {
  if (!is_curved(manifold) || vector.empty()) return;
  Doubles entries = vector.to_doubles();
  manifold->project(point.to_doubles(), entries);
  vector = vector.space().in(Precision::float64).upload(entries);
}

void follow_geodesic(const ManifoldPtr& manifold, Vector& point, const Vector& tangent) {
  if (!is_curved(manifold)) return add_scaled(point, 1, tangent);
  point =
      point.space().in(Precision::float64).upload(manifold->exp(point.to_doubles(), tangent.to_doubles()));
}

Doubles require_on_manifold(const Manifold& manifold, ConstSpan point) {
  const double distance = manifold.distance(point);
  Doubles nearest = manifold.nearest(point);
  if (distance <= 1e-6) return nearest;
  std::string way_out = manifold.name() == "sphere" ? "Its length must be 1"
                                                    : "Read row by row, it must have orthonormal columns";
  if (nearest.size() <= 30 && all_finite(nearest) && manifold.distance(nearest) <= 1e-9) {
    way_out += "; the nearest such point is ";
    for (const double entry : nearest) way_out += fmt::format("{:.9g},", entry);
    way_out.pop_back();
  }
  refuse("the point is not on the manifold {}: its distance from it is {:.6g}. {}", manifold.name(), distance,
         way_out);
}

}  // namespace lossland
