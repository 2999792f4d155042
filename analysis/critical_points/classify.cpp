#include "analysis/critical_points/classify.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "analysis/solvers/lanczos.hpp"
#include "analysis/solvers/minres.hpp"
#include "analysis/spectra/spectrum.hpp"
#include "landscapes/backends/entrywise.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

// What the Newton step may leave of the gradient: a share of it, or what rounding makes of |H|.
constexpr double kLeftoverShare = 1e-3;
constexpr double kGradientRounding = 1e-14;
constexpr double kLossRounding = 16 * std::numeric_limits<double>::epsilon();
constexpr double kMissChance = 1e-6;
constexpr Index kDriftSteps = 8;
// For a second look, in float64, at an end whose sign the first left open.
constexpr double kSharpTolerance = 1e-10;
constexpr Index kSharpProducts = 600;
constexpr Index kFlatProbes = 8;

class Classifier {
 public:
  Classifier(const Landscape& landscape, const Vector& point, const ClassifyOptions& options, Runner& runner)
      : landscape_(landscape.shared_from_this()),
        point_(point),
        options_(options),
        runner_(runner),
        rounding_(landscape.precision() == Precision::float32 ? std::numeric_limits<float>::epsilon()
                                                              : 4 * std::numeric_limits<double>::epsilon()) {}

  Classification classify() {
    const bool small = landscape_->size() <= kExactSize && 2 * landscape_->size() <= options_.max_products;
    if (small) landscape_ = landscape_->in_precision(Precision::float64);
    differentiate();
    small ? form_hessian() : find_ends();
    result_.converged = result_.eigenpairs.converged;
    result_.eigenvalue_error = rounding_error(landscape_->precision(), hessian_norm());

    if (const std::optional<NewtonStep> step = step_to_critical_point()) {
      measure_uncertainty(*step);
      result_.verdict = result_.kink ? Verdict::inconclusive : verdict_from_signs();
      if (result_.verdict == Verdict::saddle) probe(result_.eigenpairs.bottom.front().vector);
      if (result_.verdict == Verdict::inconclusive) probe_open_directions();
    } else {
      result_.verdict = Verdict::not_critical;
      follow_gradient();
    }
    if (small) count_signs();
    return std::move(result_);
  }

 private:
  Index products_left() const { return options_.max_products - result_.products; }
  double hessian_norm() const { return result_.eigenpairs.norm; }
  bool is_dense() const { return !result_.eigenpairs.all.empty(); }

  // Runs `use` on the Hessian, and adds up its products.
  template <class Use>
  auto counting(const char* name, Use use) {
    const Counted counted(*hessian_, name, runner_);
    auto outcome = use(counted);
    result_.products += counted.products();
    return outcome;
  }

  void differentiate() {
    hessian_.reset();
    point_ = point_.in(std::max(point_.precision(), landscape_->precision()));
    result_.loss = landscape_->gradient(point_, gradient_).loss;
    result_.gradient_norm = norm(gradient_);
    if (!std::isfinite(result_.loss) || !std::isfinite(result_.gradient_norm)) {
      throw NotFinite(fmt::format(
          "the loss is {} and its gradient has length {} at this point, so it cannot be classified. Choose a "
          "point where both are finite",
          result_.loss, result_.gradient_norm));
    }
    hessian_ = landscape_->curvature(point_, Matrix::hessian);
  }

  EigenOptions eigen_options() const {
    return {.top = std::max<Index>(1, options_.top),
            .bottom = std::max<Index>(1, options_.bottom),
            .tolerance = options_.tolerance.value_or(default_eigen_tolerance(landscape_->precision())),
            // Most points need one more product; critical ones get a quarter for the tests that follow.
            .max_products = std::max<Index>(4, options_.max_products - options_.max_products / 4),
            .memory = options_.memory,
            .seed = options_.seed,
            .solver = options_.solver};
  }

  void form_hessian() {
    const DenseMatrix dense = counting("Hessian", dense_matrix);
    Eigensystem system = symmetric_eigensystem(dense);
    result_.eigenpairs = extreme_eigenpairs(*hessian_, dense, system, eigen_options());
    result_.eigenvectors = std::move(system.vectors);
    for (Index i = 0; i < dense.rows(); ++i) {
      const Span row = result_.eigenvectors.row(i);
      const bool flips = std::ranges::max(row, {}, [](double entry) { return std::abs(entry); }) < 0;
      // Subtracting leaves no -0 to be printed.
      for (double& entry : row) entry = flips ? 0 - entry : entry;
    }
  }

  void find_ends() {
    EigenOptions options = eigen_options();
    options.known = options_.known;
    result_.eigenpairs = extreme_eigenpairs(*hessian_, options, runner_);
    result_.products += result_.eigenpairs.products;
    // A spectrum that is not in float64 would pass for exact.
    result_.eigenpairs.all.clear();
  }

  // The length of a step, without what each coordinate's rounding accounts for.
  double length_beyond_rounding(const Vector& step) const {
    const Entrywise beyond(step.space(), 2, 0, [&](const auto& x, const auto& /*scalars*/) {
      return graph::Tensors{relu(abs(x[0]) - rounding_ * abs(x[1]))};
    });
    return norm(beyond({step, point_}));
  }

  // Returns nothing if the point is not critical.
  std::optional<NewtonStep> step_to_critical_point() {
    // This shortcut never decides a close case. A step changes the gradient by at most |H| times its length,
    // and the rest allows for an estimate of |H| that is too low and for the rounding of a float32 gradient.
    const double slack = landscape_->precision() == Precision::float32 ? 4 : 2;
    if (result_.gradient_norm > slack * hessian_norm() * kCriticalRadius * length_scale(point_))
      return std::nullopt;
    if (options_.before_critical_test) options_.before_critical_test();
    if (landscape_->precision() != Precision::float64) {
      landscape_ = landscape_->in_precision(Precision::float64);
      differentiate();
    }
    const double allowed =
        std::max(kLeftoverShare * result_.gradient_norm, kGradientRounding * hessian_norm());
    for (const double widening : {0.0, rounding_ * norm(point_)}) {
      // MINRES goes on past the test's tolerance, since a small part of the gradient can ask for most of the
      // step.
      const NewtonStepOptions limits{
          .tolerance = is_dense() ? 1e-15 : 1e-10,
          .max_products = std::clamp<Index>(products_left() / 2, 1, 4 * landscape_->size() + 20),
          .radius = kCriticalRadius + widening};
      NewtonStep step =
          counting("Newton step", [&](const auto& h) { return newton_step(h, gradient_, limits); });
      if (step.residual <= allowed && (widening == 0 || length_beyond_rounding(step.step) <= kCriticalRadius))
        return step;
      if (step.residual > allowed && step.out_of_products && !is_dense()) result_.converged = false;
      if (!step.at_radius) break;
    }
    return std::nullopt;
  }

  // |H(other) - H|; infinite if H is not finite there.
  double change_of_hessian(const Vector& other, Index steps) {
    try {
      const auto there = landscape_->curvature(other, Matrix::hessian);
      const auto difference = make_operator(
          there->space(), [&](const Vector& x) { return moved(*there * x, -1, *hessian_ * x); });
      const Counted counted(*difference, "change of the Hessian", runner_);
      const double change = estimate_norm(counted, steps, options_.seed);
      result_.products += 2 * counted.products();
      return change;
    } catch (const NotFinite&) {
      return std::numeric_limits<double>::infinity();
    }
  }

  // The exact critical point is a step away, and is itself known only to rounding.
  void measure_uncertainty(const NewtonStep& step) {
    const Vector target = moved(point_, 1, step.step);
    // Each entry moves by four to eight of its own roundings.
    const Entrywise roundings(target.space(), 2, 0, [](const auto& x, const auto& /*scalars*/) {
      const graph::Tensor count = 4 * (apply(graph::Op::sign, {x[1]}) + tanh(x[1]));
      return graph::Tensors{count * epsilon_of(Precision::float64) *
                            maximum(abs(x[0]), scalar_like(x[0], 1))};
    });
    const Vector nudge = roundings({target, target.space().random({options_.seed, "nudge"})});
    const double farthest = std::max(kCriticalRadius, norm(step.step)) + 2 * norm(nudge);

    // On both sides, since the Hessian may jump there, as that of x |x| does.
    const Index steps = std::clamp<Index>(products_left() / 4, 1, std::min(kDriftSteps, landscape_->size()));
    double drift = 0;
    for (const double side : {-1.0, 1.0}) {
      const Vector beside = moved(target, side, nudge);
      drift = std::max(drift, change_of_hessian(beside, steps));
      Vector gradient;
      landscape_->gradient(beside, gradient);
      const double smooth_at_most = result_.gradient_norm + (hessian_norm() + drift) * farthest;
      result_.kink = result_.kink || std::isinf(drift) || !(norm(gradient) <= smooth_at_most);
    }
    // Along a curvature below the last term, the gradient that the step left is not removed within the
    // radius.
    uncertainty_ = 4 * drift + 2 * step.residual / kCriticalRadius;
    // Where the terms of a constant cancel, as in sin^2 + cos^2, the whole Hessian is their rounding.
    if (hessian_norm() <= kLossRounding * std::abs(result_.loss)) uncertainty_ += 2 * hessian_norm();
    if (!result_.kink) result_.eigenvalue_error += uncertainty_;
  }

  int top_sign() const { return sign_of(result_.eigenpairs.top.front(), result_); }
  int bottom_sign() const { return sign_of(result_.eigenpairs.bottom.front(), result_); }

  void sharpen_ends() {
    EigenOptions options = eigen_options();
    options.tolerance = kSharpTolerance;
    options.max_products = std::min(kSharpProducts, products_left() / 2);
    options.start = sum_of_vectors(result_.eigenpairs);
    Eigenpairs sharper = extreme_eigenpairs(*hessian_, options, runner_);
    result_.products += sharper.products;
    const auto improves = [](const std::vector<Eigenpair>& now, const std::vector<Eigenpair>& before) {
      return now.size() >= before.size() && now.front().residual < before.front().residual;
    };
    Eigenpairs& pairs = result_.eigenpairs;
    const bool top = improves(sharper.top, pairs.top), bottom = improves(sharper.bottom, pairs.bottom);
    if (top) pairs.top = std::move(sharper.top);
    if (bottom) pairs.bottom = std::move(sharper.bottom);
    if (top && bottom)
      result_.eigenvalue_error = rounding_error(Precision::float64, pairs.norm) + uncertainty_;
  }

  // A small residual shows that an eigenvalue exists, not that none lies beyond it.
  bool is_definite(int sign) {
    if (is_dense()) return true;
    const Bound zero{sign * result_.eigenvalue_error, sign * result_.eigenvalue_error};
    SearchOptions search{.chance = kMissChance, .max_steps = products_left()};
    (sign > 0 ? search.below : search.above) = zero;
    const Search outcome = counting("other eigenvalues", [&](const auto& hessian) {
      return search_outside(hessian, random_unit_vector(hessian.space(), {options_.seed, "definite"}),
                            search);
    });
    if (outcome.miss_chance > kMissChance) {
      // Either the products ran out, or the end that was reported is not the end.
      result_.converged = false;
      return false;
    }
    result_.miss_chance = outcome.miss_chance;
    return true;
  }

  Verdict verdict_from_signs() {
    if (!is_dense() && hessian_norm() > 0 && top_sign() * bottom_sign() == 0) sharpen_ends();
    if (top_sign() > 0 && bottom_sign() < 0) return Verdict::saddle;
    if (bottom_sign() > 0 && is_definite(1)) return Verdict::minimum;
    if (top_sign() < 0 && is_definite(-1)) return Verdict::maximum;
    return Verdict::inconclusive;
  }

  void count_signs() {
    // A dense pair's residual is rounding too; with it, the counts agree with the verdict.
    const Eigenpairs& pairs = result_.eigenpairs;
    Inertia& inertia = result_.inertia.emplace();
    for (const double value : pairs.all) {
      const int sign = sign_of({value, (value > 0 ? pairs.bottom : pairs.top).front().residual}, result_);
      ++(sign > 0 ? inertia.positive : sign < 0 ? inertia.negative : inertia.zero);
    }
  }

  void probe(const Vector& direction) {
    runner_.step("probing", 0, 0);
    auto descent =
        descend_either_way(*landscape_, point_, direction, {result_.gradient_norm, hessian_norm()});
    if (descent && (!result_.descent || descent->decrease > result_.descent->decrease)) {
      result_.descent = std::move(descent);
    }
  }

  // The directions that are not known to curve upwards, and mixtures of them: x1 x2 x3 is flat along each
  // axis.
  void probe_open_directions() {
    const Eigenpairs& pairs = result_.eigenpairs;
    std::vector<Vector> open;
    for (Index i = 0; i < std::ssize(pairs.all); ++i) {
      if (result_.kink || pairs.all[i] <= result_.eigenvalue_error)
        open.push_back(landscape_->space().upload(result_.eigenvectors.row(i)));
    }
    for (const auto* end : {&pairs.bottom, &pairs.top}) {
      for (const Eigenpair& pair : *end) {
        if (!is_dense() && (result_.kink || sign_of(pair, result_) <= 0)) open.emplace_back(pair.vector);
      }
    }
    for (Index i = 0; i < std::min(kFlatProbes, std::ssize(open)); ++i) probe(open[i]);
    for (Index i = 0; i < kFlatProbes && open.size() > 1; ++i) {
      Random random(options_.seed, "flat directions", i);
      Vector mixture = landscape_->space().zeros();
      for (const Vector& direction : open) add_scaled(mixture, random.normal(), direction);
      normalize(mixture);
      probe(mixture);
    }
  }

  void follow_gradient() {
    Vector downhill = std::move(gradient_);
    normalize(downhill);
    scale(downhill, -1);
    const double curvature = counting("gradient", [&](const auto& h) { return dot(downhill, h * downhill); });
    result_.gradient_curvature = curvature;
    hessian_.reset();
    // The minimum of the quadratic model, or the distance over which it changes the slope as much.
    const double distance = std::min(result_.gradient_norm / std::abs(curvature), 1.0);
    result_.descent = descend_slope(*landscape_, point_, std::move(downhill), distance);
  }

  LandscapePtr landscape_;
  Vector point_;
  const ClassifyOptions& options_;
  Runner& runner_;
  // The relative rounding of a coordinate.
  double rounding_;
  Vector gradient_;
  std::unique_ptr<SymmetricOperator> hessian_;
  double uncertainty_ = 0;
  Classification result_;
};

}  // namespace

std::string_view verdict_name(Verdict verdict) {
  static constexpr std::array kNames{"minimum", "maximum", "saddle", "inconclusive", "not-critical"};
  return kNames.at(static_cast<std::size_t>(verdict));
}

int sign_of(const Eigenpair& pair, const Classification& result) {
  if (std::abs(pair.value) <= pair.residual + result.eigenvalue_error) return 0;
  return pair.value > 0 ? 1 : -1;
}

double length_scale(const Vector& point) { return std::max(1.0, norm(point)); }

Classification classify(const Landscape& landscape, const Vector& point, const ClassifyOptions& options,
                        Runner& runner) {
  if (landscape.size() == 0) refuse("there is no direction to move in, so the point cannot be classified");
  return Classifier(landscape, point, options, runner).classify();
}

Needs classify_needs(const Landscape& landscape, const ClassifyOptions& options, bool is_likely_critical) {
  const Space space = landscape.space(), wide = space.in(Precision::float64);
  EigenOptions ends{.top = options.top,
                    .bottom = options.bottom,
                    .tolerance = options.tolerance.value_or(default_eigen_tolerance(space.precision)),
                    .solver = options.solver};
  const double found = eigenvector_bytes(space, ends);
  const bool is_dense = space.size <= kExactSize;
  // The gradient, which becomes the way down.
  Needs needs{.vectors = space.bytes(), .result = found + space.bytes()};
  for (const Work::Kind kind : {Work::Kind::gradient, Work::Kind::plane, Work::Kind::curvature})
    needs.runs(landscape, {.kind = kind, .count = 1});
  const EigenMemory search = eigen_memory(space, ends);
  needs.solves(search.least, search.ample);
  // The dense matrix, the eigensolver's copies of it, and the eigenvectors in the result.
  constexpr double kDenseMatrices = 8;
  if (is_dense) needs.solves(wide.bytes(kDenseMatrices * static_cast<double>(space.size)));

  // The test works in float64. It takes a Newton step, compares two Hessians, and searches more finely.
  const Footprint hessian = landscape.footprint({Work::Kind::curvature});
  ends.tolerance = kSharpTolerance;
  const double point_gradient_and_step = wide.bytes(3), warm_start = wide.bytes();
  const double test = (hessian.held + hessian.total()) * wide.bytes() / space.bytes() + found +
                      point_gradient_and_step +
                      std::max(wide.bytes(kMinresVectors), warm_start + eigen_memory(wide, ends).least);
  const bool is_sure = is_likely_critical || landscape.samples() == 0 || is_dense;
  (is_sure ? needs.vectors : needs.critical_test) += std::max(test - needs.least(), 0.0);
  return needs;
}

}  // namespace lossland
