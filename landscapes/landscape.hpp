#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "landscapes/backends/backend.hpp"
#include "landscapes/layout.hpp"

namespace lossland {

// Gauss-Newton is J'HJ with H the loss's Hessian in the logits; the empirical Fisher is the mean of
// gg' over per-sample gradients. Neither includes regularisers.
enum class Matrix { hessian, gauss_newton, empirical_fisher };

struct Value {
  // data_loss + regularisers + weight_decay
  double loss = 0;
  double data_loss = 0;
  double regularisers = 0;
  double weight_decay = 0;
  // Of data_loss as an estimate from these samples.
  double standard_error = 0;
  std::optional<double> accuracy;
  Index samples = 0;
  // What data_loss is a mean over: tokens where targets are per token, else samples.
  double counted = 0;
};

// What a model carries besides its parameters: BatchNorm's running statistics.
using State = Doubles;

// One step of training: dropout is on, and BatchNorm uses the statistics of these samples.
struct Minibatch {
  std::span<const Index> samples;
  std::uint64_t dropout_seed = 0;
  // If given, the running statistics to update.
  State* state = nullptr;
};

// A symmetric matrix known by its products. It may be called concurrently.
class SymmetricOperator {
 public:
  virtual ~SymmetricOperator() = default;
  // Vectors may come in either precision. Products have this one at least.
  virtual Space space() const = 0;
  Index size() const { return space().size; }
  // One product for each vector. Several vectors in one call may be faster.
  virtual std::vector<Vector> multiply(Vectors vectors) const = 0;
  Vector operator*(const Vector& vector) const { return std::move(multiply({&vector, 1}).front()); }
  // The error of a product relative to the matrix's norm, where products are differences of gradients.
  virtual double error() const { return 0; }
};

// An operator that is a function of one vector.
std::unique_ptr<SymmetricOperator> make_operator(Space space, std::function<Vector(const Vector&)> multiply,
                                                 double error = 0);

// The loss on origin + a d1 + b d2 + ... May be called concurrently.
class Plane {
 public:
  virtual ~Plane() = default;
  // `coordinates` holds one number per direction for each point. A point's value does not depend on
  // the others in the call, but many points in one call are faster.
  virtual std::vector<Value> values(ConstSpan coordinates) const = 0;
};

// One way to use a landscape, for footprint().
struct Work {
  enum class Kind { value, gradient, minibatch, curvature, plane };

  Kind kind = Kind::value;
  Matrix matrix = Matrix::hessian;
  // The samples of a minibatch, or the directions of a plane.
  Index count = 0;
};

class Landscape;
using LandscapePtr = std::shared_ptr<const Landscape>;

// A loss as a function of a parameter vector: all that an analysis sees.
//
// A landscape is immutable, may be called concurrently and is owned by a shared pointer. What it
// returns keeps it alive and holds no reference to the arguments. Overflow gives infinity or NaN.
//
// Points and directions lie on its backend, in either precision. Gradients have its own precision at least.
class Landscape : public std::enable_shared_from_this<Landscape> {
 public:
  virtual ~Landscape() = default;

  virtual const Layout& layout() const = 0;
  Index size() const { return layout().size(); }
  // 0 if the loss is not a mean over data.
  virtual Index samples() const { return 0; }
  virtual Precision precision() const { return Precision::float64; }
  virtual const Backend& backend() const { return host_backend(); }
  Space space() const { return {&backend(), size(), precision()}; }
  virtual State state() const { return {}; }

  virtual Value value(const Vector& point) const = 0;
  // Replaces `gradient`, which may be empty.
  virtual Value gradient(const Vector& point, Vector& gradient) const = 0;
  // By default, gradient().
  virtual Value minibatch_gradient(const Vector& point, const Minibatch& batch, Vector& gradient) const;
  virtual std::unique_ptr<SymmetricOperator> curvature(const Vector& point, Matrix matrix) const = 0;
  // By default, value() at each point.
  virtual std::unique_ptr<Plane> plane(const Vector& origin, Vectors directions) const;
  // By default, only what the default plane() takes is counted.
  virtual Footprint footprint(const Work& work) const;

  // Variants. Each returns this landscape where it has no meaning.
  virtual LandscapePtr on_samples(std::span<const Index> samples) const;
  virtual LandscapePtr in_precision(Precision precision) const;
  virtual LandscapePtr with_state(const State& state) const;
  // The loss as a function of some tensors (ascending places in the layout), the rest held at `point`.
  virtual LandscapePtr restricted(std::span<const Index> tensors, const Vector& point) const;
};

// The tensors of `full` at these ascending places, end to end: a point of restricted().
Vector select_tensors(const Layout& layout, std::span<const Index> tensors, const Vector& full);
// The inverse: `full` with `part` in the place of those tensors.
Vector with_tensors(const Layout& layout, std::span<const Index> tensors, const Vector& part, Vector full);

}  // namespace lossland
