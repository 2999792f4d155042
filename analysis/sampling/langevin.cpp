#include "analysis/sampling/langevin.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace lossland {
namespace {

// Short vectors get the noise of many steps at once.
constexpr Index kNoiseEntries = 4096;

class LangevinChain final : public Chain {
 public:
  LangevinChain(Posterior posterior, const Minibatches& batches, std::optional<StepLimits> limits,
                RandomKey key)
      : posterior_(std::move(posterior)),
        batches_(batches),
        limits_(limits),
        key_(std::move(key)),
        random_(key_.seed, key_.purpose + " choices") {}

  Draw advance() override {
    const Index batch = random_.below(batches_.size());
    const double nbeta = posterior_.nbeta * batches_.weight(batch), step = tuning.step;
    const double pull = step * posterior_.localization / 2;
    Vector gradient;
    const double loss = batches_.select(*posterior_.landscape, batch)->gradient(position, gradient).loss;
    const Doubles products = dots(gradient, std::array{gradient, position, posterior_.center});
    add_combination(position, std::array{-step * nbeta / 2, pull, std::sqrt(step)},
                    std::array{std::move(gradient), posterior_.center, next_noise()}, 1 - pull);
    return {.rise = nbeta * (loss - batches_.center_loss(batch)),
            .bias = step / 8 * nbeta *
                    (nbeta * products[0] + posterior_.localization * (products[1] - products[2])),
            .diffusion = step};
  }

  void adapt(const Draw& mean, double progress) override {
    if (!limits_) return;
    if (!(mean.rise < runaway_rise(posterior_)) || !all_finite(position)) {
      position = posterior_.center;
      limits_->longest = tuning.step /= 4;
      blocks_ = 0;
      return;
    }
    // These means remember about the last quarter of the blocks.
    const double weight = 4 / (++blocks_ + 3);
    rise_ += weight * (mean.rise - rise_);
    bias_rate_ += weight * (mean.bias / tuning.step - bias_rate_);
    // Longer steps at first fill the flat directions sooner. The steep ones, which they heat, cool quickly.
    const double wanted = progress < 0.75 ? 4 * kWantedBias : kWantedBias;
    tuning.step = std::min(2 * tuning.step, limits_->step_for(rise_, bias_rate_, wanted));
  }

 private:
  // Random signs have the mean and variance of normal numbers, which is all that a step of first order
  // needs, and they cost far less to draw.
  Vector next_noise() {
    const Index size = position.size();
    if (noise_.size() < size) {
      noise_ = position.space()
                   .resized(size * std::max<Index>(1, kNoiseEntries / size))
                   .random(key_, Distribution::signs);
      ++key_.number;
    }
    Vector next = noise_.part(0, size);
    noise_ = noise_.size() > size ? noise_.part(size, noise_.size() - size) : Vector();
    return next;
  }

  Posterior posterior_;
  const Minibatches& batches_;
  std::optional<StepLimits> limits_;
  RandomKey key_;
  Random random_;
  Vector noise_;
  double blocks_ = 0, rise_ = 0, bias_rate_ = 0;
};

}  // namespace

double StepLimits::step_for(double rise, double bias_rate, double wanted_bias) const {
  const double step = wanted_bias * std::max(std::abs(rise), least_rise) / bias_rate;
  return step > 0 ? std::min(step, longest) : longest;
}

Sampler langevin_sampler(const Posterior& posterior, const Minibatches& batches,
                         std::optional<StepLimits> limits) {
  return [posterior, &batches, limits](Vector position, Tuning tuning, const RandomKey& key) {
    auto chain = std::make_unique<LangevinChain>(posterior, batches, limits, key);
    chain->position = std::move(position);
    chain->tuning = tuning;
    return chain;
  };
}

}  // namespace lossland
