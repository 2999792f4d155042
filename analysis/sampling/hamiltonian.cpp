#include "analysis/sampling/hamiltonian.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace lossland {
namespace {

constexpr double kWantedAcceptance = 0.85;
constexpr double kFewestLeaps = 2, kMostLeaps = 2048;
// Near a singular minimum the curvature varies from place to place. So each trajectory takes its own step,
// up to this many halvings below the tuned one, and the short steps get into the narrow places.
constexpr double kMostHalvings = 4;

class HamiltonianChain final : public Chain {
 public:
  HamiltonianChain(Posterior posterior, double center_loss, bool adapts_step, RandomKey key)
      : posterior_(std::move(posterior)),
        center_loss_(center_loss),
        adapts_step_(adapts_step),
        key_(std::move(key)),
        random_(key_.seed, key_.purpose + " choices") {}

  Draw advance() override {
    if (gradient_.empty()) rise_ = rise_at(position, gradient_);
    const double step = tuning.step * std::exp2(-kMostHalvings * std::pow(random_.uniform(), 2));
    const Index leaps = draw_leaps();
    Vector point = position, gradient = gradient_, momentum = position.space().random(key_);
    ++key_.number;
    const double energy_before = energy(rise_, point, momentum);

    double rise = 0;
    Index done = 0;
    for (; done < leaps && std::isfinite(rise); ++done) {
      kick(momentum, done == 0 ? step / 2 : step, point, gradient);
      add_scaled(point, step, momentum);
      rise = rise_at(point, gradient);
    }
    kick(momentum, step / 2, point, gradient);

    const double gain = energy(rise, point, momentum) - energy_before;
    const double acceptance = std::isfinite(gain) ? std::min(1.0, std::exp(-gain)) : 0;
    if (random_.uniform() < acceptance) {
      position = std::move(point);
      gradient_ = std::move(gradient);
      rise_ = rise;
    }
    // One trajectory does no more than forget where it began, however long it is.
    const double time = step * static_cast<double>(leaps);
    return {.rise = rise_,
            .acceptance = acceptance,
            .diffusion = acceptance * std::min(time * time, 1 / posterior_.localization),
            .gradients = static_cast<double>(done)};
  }

  void adapt(const Draw& mean, double progress) override {
    // This is Robbins and Monro's iteration on the logarithm of the step. Its gain starts high, because the
    // Hessian at a singular point says nothing of the right step.
    const double gain = 0.05 + 2 * std::pow(1 - progress, 3);
    if (adapts_step_) tuning.step *= std::exp(gain * (mean.acceptance - kWantedAcceptance));
    // The longest trajectory is to cross the widest direction, whose variance is at most the mean squared
    // distance and, where the loss is convex, at most 1 / localization.
    spread_ += 0.1 * (posterior_.squared_distance(position) - spread_);
    tuning.duration = 3 * std::sqrt(std::min(spread_, 1 / posterior_.localization));
  }

 private:
  double rise_at(const Vector& point, Vector& gradient) const {
    return posterior_.nbeta * (posterior_.landscape->gradient(point, gradient).loss - center_loss_);
  }

  double energy(double rise, const Vector& point, const Vector& momentum) const {
    return rise +
           (posterior_.localization * posterior_.squared_distance(point) + dot(momentum, momentum)) / 2;
  }

  // momentum -= time grad U
  void kick(Vector& momentum, double time, const Vector& point, const Vector& gradient) const {
    const double pull = time * posterior_.localization;
    add_combination(momentum, std::array{-time * posterior_.nbeta, -pull, pull},
                    std::array{gradient, point, posterior_.center});
  }

  // The loss forgets its past in short trajectories, but only long ones cross the flat directions. Lengths
  // have the density n^(-3/2), whose mean is the geometric mean of the shortest and the longest.
  Index draw_leaps() {
    const double most = std::clamp(tuning.duration / tuning.step, 4 * kFewestLeaps, kMostLeaps);
    const double root = std::lerp(1 / std::sqrt(most), 1 / std::sqrt(kFewestLeaps), random_.uniform());
    return std::llround(1 / (root * root));
  }

  Posterior posterior_;
  double center_loss_;
  bool adapts_step_;
  RandomKey key_;
  Random random_;
  // These two belong to `position`.
  Vector gradient_;
  double rise_ = 0;
  double spread_ = 0;
};

}  // namespace

Sampler hamiltonian_sampler(const Posterior& posterior, double center_loss, bool adapts_step) {
  return [=](Vector position, Tuning tuning, const RandomKey& key) {
    auto chain = std::make_unique<HamiltonianChain>(posterior, center_loss, adapts_step, key);
    chain->position = std::move(position);
    chain->tuning = tuning;
    return chain;
  };
}

}  // namespace lossland
