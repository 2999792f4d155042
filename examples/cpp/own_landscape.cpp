// Analyses a landscape of your own: a ring of double wells, each coupled to the next by a spring.
//   f(w) = sum of (w_i^2 - 1)^2 / 4 + (w_{i+1} - w_i)^2 / 2
#include <iostream>

#include "analysis/solvers/eigenpairs.hpp"
#include "tools/run/in_memory.hpp"

using namespace lossland;

constexpr Index kWells = 101;

double springs(ConstSpan w, Index i) { return 2 * w[i] - w[(i + 1) % kWells] - w[(i + kWells - 1) % kWells]; }

class RingHessian : public SymmetricOperator {
 public:
  explicit RingHessian(ConstSpan point) : w_(point.begin(), point.end()) {}

  Index size() const override { return kWells; }
  void multiply(ConstSpan vectors, Span products) const override {
    for (Index at = 0; at < std::ssize(vectors); at += kWells) {
      const ConstSpan v = vectors.subspan(at, kWells);
      for (Index i = 0; i < kWells; ++i) products[at + i] = (3 * w_[i] * w_[i] - 1) * v[i] + springs(v, i);
    }
  }

 private:
  Vector w_;
};

class Ring : public Landscape {
 public:
  const Layout& layout() const override { return layout_; }

  Value value(ConstSpan w) const override {
    double loss = 0;
    for (Index i = 0; i < kWells; ++i)
      loss += (w[i] * w[i] - 1) * (w[i] * w[i] - 1) / 4 + w[i] * springs(w, i) / 2;
    return {.loss = loss, .data_loss = loss};
  }
  Value gradient(ConstSpan w, Span gradient) const override {
    for (Index i = 0; i < kWells; ++i) gradient[i] = (w[i] * w[i] - 1) * w[i] + springs(w, i);
    return value(w);
  }
  std::unique_ptr<SymmetricOperator> curvature(ConstSpan w, Matrix /*matrix*/) const override {
    return std::make_unique<RingHessian>(w);
  }

 private:
  Layout layout_{{Parameter{.name = "w", .shape = {kWells}}}};
};

int main() {
  const auto ring = std::make_shared<Ring>();
  const Vector origin(kWells);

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
