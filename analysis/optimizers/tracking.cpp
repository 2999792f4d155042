#include "analysis/optimizers/tracking.hpp"

#include <cmath>
#include <limits>

#include "analysis/optimizers/optimizer.hpp"
#include "analysis/solvers/eigenpairs.hpp"
#include "landscapes/backends/entrywise.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// P^-1/2 H P^-1/2, which has the eigenvalues of P^-1 H.
std::unique_ptr<SymmetricOperator> preconditioned(const SymmetricOperator& hessian, const Vec& diagonal) {
  const auto divided = std::make_shared<Entrywise>(
      hessian.space(), 2, 0,
      [](const auto& x, const auto& /*scalars*/) { return graph::Tensors{gate(x[1], x[0] / sqrt(x[1]))}; });
  return make_operator(
      hessian.space(),
      [&hessian, diagonal, divided](const Vec& vector) {
        return (*divided)({hessian * (*divided)({vector, diagonal}), diagonal});
      },
      hessian.error());
}

// `vector` is the start, and becomes the eigenvector.
Eigenpair top_pair(const SymmetricOperator& matrix, Vec& vector, std::uint64_t seed, Index memory,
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
  Vec gradient, mean = training_->space().zeros();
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
  Vec gradient;
  const Value value = watched_->gradient(trainer.point(), gradient);
  const auto hessian = watched_->curvature(trainer.point(), Matrix::hessian);
  const Eigenpair top = top_pair(*hessian, top_vector_, options_.seed, memory_, runner_);

  std::optional<Stability> stability = trainer.optimizer().stability(trainer.rate());
  double preconditioned_top = kNaN;
  if (stability && !stability->preconditioner.empty()) {
    const auto matrix = preconditioned(*hessian, stability->preconditioner);
    preconditioned_top = top_pair(*matrix, preconditioned_vector_, options_.seed, memory_, runner_).value;
  }
  return {static_cast<double>(trainer.steps()),
          trainer.rate(),
          value.loss,
          value.accuracy.value_or(kNaN),
          dot(gradient, gradient),
          dot(gradient, *hessian * gradient),
          gradient_variance(trainer),
          top.value,
          top.residual,
          preconditioned_top,
          stability ? stability->limit : kNaN};
}

Needs tracker_needs(const Landscape& watched) {
  // The gradient, two warm starts, and the preconditioner with its two operands.
  constexpr double kTrackerVectors = 6;
  const Work hessian{Work::Kind::curvature};
  const EigenMemory search = eigen_memory(watched.space(), {.top = 1, .tolerance = kTrackTolerance});
  Needs needs{.vectors = watched.space().bytes(kTrackerVectors)};
  needs.runs(watched, hessian);
  needs.runs(watched, {Work::Kind::gradient}, watched.footprint(hessian).held);
  needs.solves(search.least, search.ample);
  needs.suggests("no --track", needs.least());
  return needs;
}

}  // namespace lossland
