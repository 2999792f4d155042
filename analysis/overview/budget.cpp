#include "analysis/overview/budget.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

namespace lossland {
namespace {

// A part is planned to take this much of its time, and stopped at this multiple of it.
constexpr double kPlanned = 0.85;
constexpr double kPatience = 1.8;
// Lanczos steps and planes pass over the parameters about this often, besides the model's own work.
constexpr double kPassesPerProduct = 30;

struct OutOfTime : std::exception {};

class DeadlineRunner : public Runner {
 public:
  DeadlineRunner(Runner& outer, const Clock& clock, double deadline)
      : outer_(outer), clock_(clock), deadline_(deadline) {}

  std::vector<Record> run(const Round& round) override {
    Round watched = round;
    watched.compute = [&](Index unit) {
      check();
      return round.compute(unit);
    };
    return outer_.run(watched);
  }

  void step(std::string_view name, double done, double total) override {
    outer_.step(name, done, total);
    check();
  }

 private:
  void check() const {
    if (clock_() > deadline_) throw OutOfTime();
  }

  Runner& outer_;
  const Clock& clock_;
  double deadline_;
};

// The second call counts, since the first also compiles and allocates.
double seconds_of(const Clock& clock, const std::function<void()>& call) {
  call();
  const double start = clock();
  call();
  return clock() - start;
}

struct Timing {
  double point = 0, gradient = 0, product = 0;
};

// Each call's memory is given back before the next.
Timing time_calls(const SliceTask& task, const Clock& clock, bool with_products) {
  const Landscape& landscape = *task.landscape;
  const Vector& point = task.point;
  Timing timing{.gradient = seconds_of(clock, [&] {
                  Vector gradient;
                  landscape.gradient(point, gradient);
                })};
  const Vector direction = random_unit_vector(landscape.space(), {0, "timing"});
  const Doubles corners{0, 0, 0, 1, 1, 0, 1, 1};
  if (const auto plane = landscape.plane(point, std::array{direction, direction}))
    timing.point = task.passes_per_point * seconds_of(clock, [&] { plane->values(corners); }) / 4;
  if (const auto hessian = with_products ? landscape.curvature(point, Matrix::hessian) : nullptr)
    timing.product = seconds_of(clock, [&] { hessian->multiply({&direction, 1}); });
  return timing;
}

}  // namespace

Clock clock_from(double seconds_used) {
  return [start = std::chrono::steady_clock::now(), seconds_used] {
    return seconds_used + std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
}

Speeds measure_speeds(const std::function<SliceTask(Index samples)>& on_samples, Index available,
                      const Clock& clock, double seconds, bool with_products) {
  const double end = clock() + seconds;
  Index samples = std::min<Index>(available, 2);
  const Timing few = time_calls(on_samples(samples), clock, with_products);
  Timing many = few;
  // The next subset is four times as large, and is timed by twice four points, a gradient and a product.
  while (samples < available && clock() + 4 * 2 * (4 * many.point + many.gradient + many.product) < end) {
    samples = std::min(available, 4 * samples);
    many = time_calls(on_samples(samples), clock, with_products);
  }
  const Vector point = on_samples(samples).point;
  Vector scratch = point;
  const double pass = seconds_of(clock, [&] { add_scaled(scratch, 1, point); });
  const auto rate = [&](double first, double last, double passes) {
    const double fixed = std::min(first, last) * (samples > 2 || available == 0 ? 1 : 0.5);
    return Rate{fixed + passes * pass,
                std::max(last - fixed, last / 2) / static_cast<double>(std::max<Index>(samples, 1))};
  };
  return {rate(few.point, many.point, 0), rate(few.gradient, many.gradient, 0),
          rate(few.product, many.product, kPassesPerProduct)};
}

std::optional<Step> Budget::spend(std::span<const Part> remaining, bool required, const Attempt& attempt) {
  const Part& part = remaining.front();
  const Index available = part.uses_hessian ? hessian_samples_ : samples_;
  double shares = 0;
  for (const Part& later : remaining) shares += later.share;
  Part informed = part;
  if (part.uses_hessian && available == known_samples_) {
    for (Effort& effort : informed.efforts) effort.products = 1;
  }

  for (int number = 1;; ++number) {
    const double start = clock_();
    const double left = seconds_ - start;
    const double allowed = left * part.share / shares;
    const auto decide = [&](Index /*unit*/) {
      const double planned = kPlanned * allowed / slowdown_;
      std::optional<Choice> choice = fit(informed, speeds_, available, planned);
      if (choice && choice->samples < available) choice = fit(part, speeds_, available, planned);
      // The least of a part is worth some of the later parts' time.
      if (!choice && fit(part, speeds_, available, std::min(left, kPatience * allowed) / slowdown_)) {
        choice =
            Choice{std::ssize(part.efforts) - 1, std::min(available, part.efforts.back().fewest_samples)};
      }
      if (!choice && required) choice = Choice{0, std::min<Index>(available, 2)};
      return choice ? Doubles{static_cast<double>(choice->effort), static_cast<double>(choice->samples)}
                    : Doubles{};
    };
    const Doubles decision =
        runner_.run({fmt::format("plan {} of {}", number, part.name), 1, decide})[0].numbers;
    if (decision.empty()) return std::nullopt;
    const Choice choice{static_cast<Index>(decision[0]), static_cast<Index>(decision[1])};
    const Part& actual = choice.samples == available ? informed : part;
    const double predicted = actual.efforts.at(choice.effort).seconds(speeds_, choice.samples);
    const Step step = step_of(part, choice);

    DeadlineRunner runner(runner_, clock_,
                          required || !may_stop_ ? INFINITY : start + std::min(left, kPatience * allowed));
    try {
      attempt(step, runner);
    } catch (const OutOfTime&) {
      slowdown_ = 2 * std::max(slowdown_, (clock_() - start) / predicted);
      continue;
    }
    // A part that took a tiny share of its time shows only its overheads.
    if (const double took = clock_() - start; took > allowed / 4) {
      slowdown_ = std::max(took / predicted, std::min(slowdown_, 0.7));
    }
    if (part.uses_hessian) hessian_samples_ = choice.samples;
    return step;
  }
}

}  // namespace lossland
