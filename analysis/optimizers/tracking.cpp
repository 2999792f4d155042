#include "analysis/optimizers/tracking.hpp"

#include <cmath>
#include <limits>

#include "analysis/optimizers/optimizer.hpp"
#include "analysis/solvers/eigenpairs.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// P^-1/2 H P^-1/2, which has the eigenvalues of P^-1 H.
class Preconditioned final : public SymmetricOperator {
 public:
  Preconditioned(const SymmetricOperator& hessian, Vector diagonal)
      : hessian_(hessian), factors_(std::move(diagonal)) {
    for (double& factor : factors_) factor = factor > 0 ? 1 / std::sqrt(factor) : 0;
  }

  Index size() const override { return hessian_.size(); }
  void multiply(ConstSpan vectors, Span products) const override {
    Vector scaled(vectors.begin(), vectors.end());
    apply_factors(scaled);
    hessian_.multiply(scaled, products);
    apply_factors(products);
  }

 private:
  void apply_factors(Span vectors) const {
    for (std::size_t i = 0; i < vectors.size(); ++i) vectors[i] *= factors_[i % factors_.size()];
  }

  const SymmetricOperator& hessian_;
  Vector factors_;
};

// `vector` is the start, and becomes the eigenvector.
Eigenpair top_pair(const SymmetricOperator& matrix, Vector& vector, std::uint64_t seed, Index memory,
                   Runner& runner) {
  try {
    Eigenpairs pairs = extreme_eigenpairs(matrix,
                                          {.top = 1,
                                           .tolerance = kTrackTolerance,
                                           .max_products = 200,
                                           .memory = memory,
                                           .seed = seed,
                                           .start = vector},
                                          runner);
    vector = std::move(pairs.top.front().vector);
    return pairs.top.front();
  } catch (const NotFinite&) {
    return {kNaN, kNaN};
  }
}

}  // namespace

Tracker::Tracker(LandscapePtr training, LandscapePtr watched, const TrainingOptions& options, Index memory,
                 Runner& runner)
    : training_(std::move(training)),
      watched_(std::move(watched)),
      options_(options),
      memory_(memory),
      runner_(runner) {}

double Tracker::gradient_variance(const Trainer& trainer) const {
  constexpr int kBatches = 8;
  if (trainer.steps_per_epoch() == 1) return 0;
  Random random(options_.seed, "gradient variance", trainer.steps());
  Vector gradient(training_->size());
  Vector mean(training_->size());
  double squares = 0;
  for (int seen = 1; seen <= kBatches; ++seen) {
    const Indices order = random.permutation(training_->samples());
    training_->minibatch_gradient(trainer.point(),
                                  {std::span(order).first(options_.batch_size), random.bits()}, gradient);
    // Welford's recurrence.
    add_scaled(gradient, -1, mean);
    add_scaled(mean, 1.0 / seen, gradient);
    squares += dot(gradient, gradient) * (seen - 1) / seen;
  }
  return squares / (kBatches - 1);
}

TrackRow Tracker::measure(const Trainer& trainer) {
  Vector gradient(watched_->size());
  const Value value = watched_->gradient(trainer.point(), gradient);
  const auto hessian = watched_->curvature(trainer.point(), Matrix::hessian);
  const Eigenpair top = top_pair(*hessian, top_vector_, options_.seed, memory_, runner_);

  std::optional<Stability> stability = trainer.optimizer().stability(trainer.rate());
  double preconditioned_top = kNaN;
  if (stability && !stability->preconditioner.empty()) {
    const Preconditioned matrix(*hessian, std::move(stability->preconditioner));
    preconditioned_top = top_pair(matrix, preconditioned_vector_, options_.seed, memory_, runner_).value;
  }
  return {static_cast<double>(trainer.steps()),
          trainer.rate(),
          value.loss,
          value.accuracy.value_or(kNaN),
          dot(gradient, gradient),
          dot(gradient, product(*hessian, gradient)),
          gradient_variance(trainer),
          top.value,
          top.residual,
          preconditioned_top,
          stability ? stability->limit : kNaN};
}

}  // namespace lossland
