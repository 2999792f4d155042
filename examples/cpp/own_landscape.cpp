// Analyses a landscape of your own: a ring of double wells, each coupled to the next by a spring.
//   f(w) = sum of (w_i^2 - 1)^2 / 4 + (w_{i+1} - w_i)^2 / 2
#include <iostream>

#include "analysis/solvers/eigenpairs.hpp"
#include "tools/run/in_memory.hpp"

using namespace lossland;

constexpr Index kWells = 101;

double springs(ConstSpan w, Index i) { return 2 * w[i] - w[(i + 1) % kWells] - w[(i + kWells - 1) % kWells]; }

class Ring : public Landscape {
 public:
  const Layout& layout() const override { return layout_; }

  // A Vector may lie on any device, so its entries are read through a copy.
  Value value(const Vector& point) const override {
    const Doubles w = point.to_doubles();
    double loss = 0;
    for (Index i = 0; i < kWells; ++i)
      loss += (w[i] * w[i] - 1) * (w[i] * w[i] - 1) / 4 + w[i] * springs(w, i) / 2;
    return {.loss = loss, .data_loss = loss};
  }
  Value gradient(const Vector& point, Vector& gradient) const override {
    const Doubles w = point.to_doubles();
    Doubles slopes(kWells);
    for (Index i = 0; i < kWells; ++i) slopes[i] = (w[i] * w[i] - 1) * w[i] + springs(w, i);
    gradient = host_vector(slopes);
    return value(point);
  }
  std::unique_ptr<SymmetricOperator> curvature(const Vector& point, Matrix /*matrix*/) const override {
    return make_operator(space(), [w = point.to_doubles()](const Vector& vector) {
      const Doubles v = vector.to_doubles();
      Doubles product(kWells);
      for (Index i = 0; i < kWells; ++i) product[i] = (3 * w[i] * w[i] - 1) * v[i] + springs(v, i);
      return host_vector(product);
    });
  }

 private:
  Layout layout_{{Parameter{.name = "w", .shape = {kWells}}}};
};

int main() {
  const auto ring = std::make_shared<Ring>();
  const Vector origin = ring->space().zeros();

  // An analysis takes a landscape or its curvature, options and a runner.
  Runner runner;
  const Eigenpairs pairs =
      extreme_eigenpairs(*ring->curvature(origin, Matrix::hessian), {.top = 1, .bottom = 1}, runner);
  std::cout << "Eigenvalues from " << pairs.bottom[0].value << " to " << pairs.top[0].value << "\n";

  // Any command runs on it too, and gives a report that `lossland plot` draws.
  const Command& classify = command_named("classify");
  const Settings settings = settings_of(classify, {{"function", {"ring"}}});
  const Problem problem = Problem::load(settings, true, nullptr, {.function = ring, .point = origin});
  Progress progress(std::cerr, 0);
  const Finding finding = run_in_memory(classify, settings, problem, progress);
  std::cout << finding.report.run.summary;
  save_report("ring.h5", finding);
}
