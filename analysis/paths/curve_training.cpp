#include "analysis/paths/curve_training.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include "analysis/optimizers/minimize.hpp"
#include "analysis/training/training_run.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

// The loss of a curve, as a function of its bends laid end to end.
class CurveLoss : public Landscape {
 public:
  CurveLoss(LandscapePtr inner, Curve straight, LossRange line, Index places, Index batch_size)
      : inner_(std::move(inner)),
        straight_(std::move(straight)),
        layout_({{"bends", {straight_.bends(), inner_->size()}}}),
        places_(places),
        batch_size_(batch_size),
        line_(line),
        stiffness_(1e-3 * line.height / std::pow(length(), 2) / static_cast<double>(straight_.bends())) {}

  const Layout& layout() const override { return layout_; }
  Precision precision() const override { return inner_->precision(); }
  const Backend& backend() const override { return inner_->backend(); }

  double length() const { return norm(moved(straight_.points.back(), -1, straight_.points.front())); }
  Vector straight_bends() const {
    return joined(space().in(Precision::float64), Vectors(straight_.points).subspan(1, straight_.bends()));
  }

  Curve curve_of(const Vector& bends) const {
    Curve curve = straight_;
    for (Index k = 0; k < curve.bends(); ++k)
      curve.points[k + 1] = bends.part(k * inner_->size(), inner_->size());
    return curve;
  }

  Value value(const Vector& bends) const override { return smooth_maximum(bends, nullptr); }
  Value gradient(const Vector& bends, Vector& gradient) const override {
    return smooth_maximum(bends, &gradient);
  }

  std::unique_ptr<SymmetricOperator> curvature(const Vector& /*bends*/, Matrix /*matrix*/) const override {
    throw std::logic_error("curves are trained by gradients alone");
  }

  // To the trainer this landscape has no samples, so the step's seed chooses them along with the place.
  Value minibatch_gradient(const Vector& bends, const Minibatch& step, Vector& gradient) const override {
    Random random(step.dropout_seed, "curve");
    const double t = random.uniform();
    const bool takes_all = batch_size_ == 0 || batch_size_ >= inner_->samples();
    Indices samples(takes_all ? 0 : batch_size_);
    for (Index& sample : samples) sample = random.below(inner_->samples());
    Vector own;
    const Value value = inner_->minibatch_gradient(curve_of(bends).at(t), {samples, step.dropout_seed}, own);
    gradient = for_bends(t, own);
    return value;
  }

 private:
  Vector for_bends(double t, const Vector& gradient) const {
    const Doubles shares = straight_.shares(t);
    std::vector<Vector> parts;
    for (Index k = 1; k <= straight_.bends(); ++k) parts.push_back(scaled(shares[k], gradient));
    return joined(gradient.space().resized(size()), parts);
  }

  // T log sum exp(L / T), with the sums kept relative to the highest loss so far. Two small terms are added.
  // The mean squared height keeps the rest of the curve low as well. A pull towards the straight line keeps
  // it from growing so long that a ridge slips between two of the places.
  Value smooth_maximum(const Vector& bends, Vector* gradient) const {
    const Curve curve = curve_of(bends);
    const double temperature = 0.01 * line_.height, share = 0.3 / line_.height / static_cast<double>(places_);
    double highest = -INFINITY, sum = 0, squares = 0;
    Vector of_squares = space().in(Precision::float64).zeros();
    if (gradient != nullptr) *gradient = space().in(Precision::float64).zeros();
    for (Index place = 1; place <= places_; ++place) {
      const double t = static_cast<double>(place) / static_cast<double>(places_ + 1);
      Vector own;
      const double loss =
          (gradient != nullptr ? inner_->gradient(curve.at(t), own) : inner_->value(curve.at(t))).loss;
      if (!std::isfinite(loss)) return {.loss = INFINITY};
      const double keep = std::exp(std::min(0.0, highest - loss) / temperature);
      highest = std::max(highest, loss);
      const double weight = std::exp((loss - highest) / temperature);
      sum = keep * sum + weight;
      const double height = std::max(loss - line_.lowest, 0.0);
      squares += share * height * height;
      if (gradient == nullptr) continue;
      own = for_bends(t, own);
      add_scaled(*gradient, weight, own, keep);
      add_scaled(of_squares, 2 * share * height, own);
    }
    const Vector away = moved(bends, -1, straight_bends());
    if (gradient != nullptr)
      add_combination(*gradient, Doubles{1, 2 * stiffness_}, std::array{of_squares, away}, 1 / sum);
    return {.loss = highest + temperature * std::log(sum) + squares + stiffness_ * dot(away, away)};
  }

  LandscapePtr inner_;
  Curve straight_;
  Layout layout_;
  Index places_, batch_size_;
  LossRange line_;
  double stiffness_;
};

TrainingOptions adam_for(double rate, Index steps, std::uint64_t seed) {
  return {.optimizer = {.method = Method::adam, .lr = rate, .schedule = Schedule::cosine},
          .epochs = steps,
          .seed = seed};
}

// Adam moves each entry by about its rate in a step, so the rates to try are shares of the typical distance
// between the two ends' entries.
double best_rate(const LandscapePtr& loss, const Landscape& judge, const Vector& start, double entry_distance,
                 const CurveTrainingOptions& options, Runner& runner) {
  constexpr std::array kShares{0.001, 0.003, 0.01, 0.03, 0.1};
  constexpr Index kTrialShare = 20, kFewestSteps = 10;
  const Index steps = std::max(options.steps / kTrialShare, kFewestSteps);
  const auto attempt = [&](Index unit) -> Record {
    Trainer trainer(loss, start, adam_for(kShares[unit] * entry_distance, steps, options.seed));
    for (Index step = 0; step < steps; ++step) {
      runner.step("trying learning rates", static_cast<double>(unit * steps + step),
                  static_cast<double>(kShares.size() * steps));
      trainer.step();
    }
    return Doubles{trainer.diverged() ? INFINITY : judge.value(trainer.point()).loss};
  };
  const std::vector<Record> trials = runner.run({"trying learning rates", kShares.size(), attempt, 1});
  const auto best =
      std::ranges::min_element(trials, {}, [](const Record& trial) { return trial.numbers[0]; });
  return kShares[best - trials.begin()] * entry_distance;
}

}  // namespace

LandscapePtr on_seeded_subset(const LandscapePtr& landscape, Index count, std::uint64_t seed) {
  if (landscape->samples() <= count) return landscape;
  const Indices order = Random(seed, "curve subset").permutation(landscape->samples());
  return landscape->on_samples(std::span(order).first(count));
}

TrainedCurve train_curve(const LandscapePtr& landscape, Curve curve, LossRange line,
                         const CurveTrainingOptions& options, Runner& runner) {
  constexpr Index kPlaces = 59, kJudgedPlaces = 3;
  const auto loss = std::make_shared<CurveLoss>(landscape, curve, line, kPlaces, options.batch_size);
  const double entry_distance = loss->length() / std::sqrt(static_cast<double>(landscape->size()));
  // By symmetry, the gradient across a straight line may be exactly zero all along it.
  constexpr double kNudge = 0.01;
  const Vector start =
      moved(loss->straight_bends(), kNudge * entry_distance, loss->space().random({options.seed, "bends"}));

  if (landscape->samples() == 0) {
    const auto descend = [&](Index /*unit*/) -> Record {
      const auto show = [&](Index step) { runner.step("bending the curve", static_cast<double>(step), 0); };
      constexpr Index kMostSteps = 300;
      return {{}, {minimize(loss, start, {std::min(options.steps, kMostSteps), show}).point}};
    };
    return {loss->curve_of(
        runner.run({"bending the curve", 1, descend, 1}).front().vector(0, landscape->backend()))};
  }
  // Judging a trial must not take longer than the trial.
  const Index judged = std::clamp<Index>(options.steps, 32, 2048);
  const CurveLoss judge(on_seeded_subset(landscape, judged, options.seed), std::move(curve), line,
                        kJudgedPlaces, 0);
  const double rate = best_rate(loss, judge, start, entry_distance, options, runner);
  return {loss->curve_of(train(loss, start, {adam_for(rate, options.steps, options.seed)}, runner).point),
          rate};
}

// Each bend has its place on the line, its start, a gradient with its parts, and what the optimiser
// remembers.
Needs curve_training_needs(const Landscape& landscape, Index bends, const CurveTrainingOptions& options) {
  constexpr double kForAdam = 14, kForLbfgs = 56;
  const Index all = landscape.samples(),
              batch = options.batch_size == 0 ? all : std::min(options.batch_size, all);
  const Space space = all > 0 ? landscape.space() : landscape.space().in(Precision::float64);
  const double of_bends = space.bytes(static_cast<double>(bends));
  Needs needs{.vectors = (all > 0 ? kForAdam : kForLbfgs) * of_bends + space.bytes(2),
              .result = 2 * of_bends};
  needs.runs(landscape, {.kind = all > 0 ? Work::Kind::minibatch : Work::Kind::gradient, .count = batch});
  if (bends > 1) needs.suggests("fewer --bends", needs.vectors);
  return needs;
}

}  // namespace lossland
