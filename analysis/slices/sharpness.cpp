#include "analysis/slices/sharpness.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/solvers/operators.hpp"
#include "landscapes/backends/entrywise.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

// Steps are in radii. From the longest, projection lands on the gradient's own direction, which for a
// quadratic is the power method.
constexpr double kLongestStep = 1e6;
constexpr double kShortestStep = 1e-7;
// An ascent has settled after this many gains in a row that are too small to matter.
constexpr Index kPatience = 3;

// Coordinates z in which the ball is the unit ball.
class Ball {
 public:
  Ball(Vector centre, const SharpnessOptions& options) : centre_(std::move(centre)), rho_(options.rho) {
    if (!options.adaptive) return;
    relative_.emplace(centre_.space(), 2, 1, [](const auto& x, const auto& rho) {
      return graph::Tensors{x[0] * (rho[0] * abs(x[1]))};
    });
  }

  Space space() const { return centre_.space(); }
  // From z to a displacement, and from a gradient in w to the one in z.
  Vector stretched(const Vector& vector) const {
    return relative_ ? (*relative_)({vector, centre_}, {rho_}) : scaled(rho_, vector);
  }
  Vector point(const Vector& z) const {
    Vector result = stretched(z);
    add_scaled(result, 1, centre_);
    return result;
  }

 private:
  Vector centre_;
  double rho_;
  std::optional<Entrywise> relative_;
};

// The vector becomes zero if it has no direction.
void make_unit(Vector& vector) {
  if (!std::isfinite(normalize(vector))) scale(vector, 0);
}

void project_into_ball(Vector& z) {
  if (norm(z) > 1) make_unit(z);
}

// Projected gradient ascent with momentum. It keeps only steps that gain.
class Ascent {
 public:
  Ascent(const Landscape& landscape, const Ball& ball, Index steps, Runner& runner)
      : landscape_(landscape), ball_(ball), steps_(steps), runner_(runner) {}

  // The rise, the gradients taken, the undefined points met, and whether it settled.
  Doubles climb(Vector random_start, bool along_gradient) {
    Probe best = probe(ball_.space().zeros());
    const double base = best.loss;
    if (!along_gradient || norm(best.uphill) == 0) {
      make_unit(random_start);
      for (best = probe(random_start); std::isnan(best.loss) && gradients_ <= steps_;) {
        scale(random_start, 0.5);
        best = probe(random_start);
      }
    }
    const bool settled = improve(best, base);
    const double rise = best.loss > base ? best.loss - base : 0;
    return {rise, static_cast<double>(gradients_), static_cast<double>(undefined_), settled ? 1.0 : 0.0};
  }

 private:
  struct Probe {
    Vector z;
    double loss;
    // Of length 1 or 0.
    Vector uphill;
  };

  Probe probe(Vector z) {
    runner_.step("ascent", static_cast<double>(gradients_++), static_cast<double>(steps_ + 1));
    Vector uphill;
    const double loss = landscape_.gradient(ball_.point(z), uphill).loss;
    if (std::isnan(loss)) ++undefined_;
    uphill = ball_.stretched(uphill);
    make_unit(uphill);
    return {std::move(z), loss, std::move(uphill)};
  }

  bool improve(Probe& best, double base) {
    const bool single = landscape_.precision() == Precision::float32;
    Vector last_target;
    double step = kLongestStep;
    double streak = 0;
    Index idle = 0;
    while (idle < kPatience && step > kShortestStep && !std::isinf(best.loss)) {
      if (gradients_ > steps_) return false;
      Vector target = moved(best.z, step, best.uphill);
      project_into_ball(target);
      // Nesterov's extrapolation. Without it, close eigenvalues take thousands of steps to tell apart.
      Vector z = target;
      const bool extrapolated = streak > 1;
      if (extrapolated) add_scaled(z, (streak - 1) / (streak + 2), moved(target, -1, last_target));
      project_into_ball(z);
      last_target = std::move(target);

      Probe next = probe(std::move(z));
      const double gain = next.loss - best.loss;
      const double negligible = std::abs(best.loss - base) * (single ? 1e-5 : 1e-10) +
                                std::abs(best.loss) * (single ? 1e-8 : 1e-16);
      idle = std::abs(gain) <= negligible ? idle + 1 : 0;
      if (gain > 0) {
        best = std::move(next);
        step = std::min(kLongestStep, step * 1.5);
        streak += 1;
      } else {
        if (!extrapolated) step = std::min(step, 4.0) / 4;
        streak = 0;
      }
    }
    return true;
  }

  const Landscape& landscape_;
  const Ball& ball_;
  Index steps_;
  Runner& runner_;
  Index gradients_ = 0;
  Index undefined_ = 0;
};

void find_worst(const LandscapePtr& landscape, const Ball& ball, const SharpnessOptions& options,
                Runner& runner, Sharpness& result) {
  const Index size = options.batch_size;
  const bool batched = size > 0 && size < landscape->samples();
  const Indices order =
      Random(options.seed, "sharpness batches").permutation(batched ? landscape->samples() : 0);
  result.batches = batched ? landscape->samples() / size : 1;
  const auto climb = [&](Index unit) {
    const Index first = unit / options.restarts * size;
    const LandscapePtr part =
        batched ? landscape->on_samples(std::span(order).subspan(first, size)) : landscape;
    return Ascent(*part, ball, options.steps, runner)
        .climb(ball.space().random({options.seed, "sharpness start", static_cast<std::uint64_t>(unit)}),
               unit % options.restarts == 0);
  };
  const std::vector<Record> ascents = runner.run({.name = "worst case",
                                                  .units = result.batches * options.restarts,
                                                  .compute = climb,
                                                  .side_by_side = batched ? 0 : 1});
  Doubles worst(result.batches);
  result.restarts.resize(options.restarts);
  for (Index unit = 0; unit < std::ssize(ascents); ++unit) {
    const Doubles& ascent = ascents[unit].numbers;
    worst[unit / options.restarts] = std::max(worst[unit / options.restarts], ascent[0]);
    result.restarts[unit % options.restarts] += ascent[0] / static_cast<double>(result.batches);
    result.gradients += static_cast<Index>(ascent[1]);
    result.undefined += static_cast<Index>(ascent[2]);
    result.settled = result.settled && ascent[3] != 0;
  }
  const Estimate over_batches = estimate_mean(worst);
  result.worst = over_batches.value;
  if (result.batches > 1) result.worst_error = over_batches.error;
}

}  // namespace

Sharpness sharpness(const LandscapePtr& landscape, const Vector& point, const SharpnessOptions& options,
                    Runner& runner) {
  const double base = landscape->value(point).loss;
  if (!std::isfinite(base)) {
    throw NotFinite(fmt::format(
        "The loss is {} at this point, so it has no sharpness. Check the weights, or try --precision float64",
        base));
  }
  const Ball ball(point.in(std::max(point.precision(), landscape->precision())), options);
  Sharpness result;
  find_worst(landscape, ball, options, runner, result);

  // Opposite draws cancel the gradient's share of the rise, which is large and averages to zero.
  const auto draw_pair = [&](std::uint64_t unit) {
    Vector z = ball.space().random({options.seed, "sharpness noise", unit});
    scale(z, options.noise ? *options.noise / options.rho : 1 / norm(z));
    const double forward = landscape->value(ball.point(z)).loss - base;
    scale(z, -1);
    return Doubles{forward, landscape->value(ball.point(z)).loss - base};
  };
  Doubles rises;
  for (const Record& record :
       runner.run({.name = "noise", .units = options.draws, .compute = draw_pair, .side_by_side = 1})) {
    const Doubles& pair = record.numbers;
    rises.push_back(pair[0] / 2 + pair[1] / 2);
    // These draws are points of the same ball, and may fall on a peak that no ascent found.
    if (!options.noise && options.batch_size == 0) result.worst = std::max({result.worst, pair[0], pair[1]});
  }
  result.average = estimate_mean(rises);
  return result;
}

Needs sharpness_needs(const Landscape& landscape, const SharpnessOptions& options) {
  // Two probes of two vectors each, the start, the last target, and the point and gradient of the call.
  constexpr double kAscentVectors = 8;
  Needs needs{.vectors = landscape.space().bytes(kAscentVectors)};
  needs.runs(landscape, {Work::Kind::value});
  needs.runs(landscape, {Work::Kind::gradient});
  if (options.batch_size == 0) return needs;
  needs.task = needs.least();
  needs.vectors += shuffling_bytes(landscape);
  return needs;
}

}  // namespace lossland
