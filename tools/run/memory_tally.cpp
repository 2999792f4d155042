#include "tools/run/memory_tally.hpp"

#include <algorithm>

#include "landscapes/wrappers/manifold.hpp"

namespace lossland {
namespace {

// The orders and subsets of the samples that a command draws.
constexpr Index kBytesPerSample = 40;
// In vectors: the maps of a curved manifold's chart, with their derivatives.
constexpr double kCurvedChart = 16;

// The sum of several stays within an Index, however absurd the request.
Index whole(double bytes) { return static_cast<Index>(std::min(bytes, 0x1p58)); }

void raise(Index& figure, double bytes) { figure = std::max(figure, whole(bytes)); }

}  // namespace

Tally::Tally(const Problem& problem, bool is_series)
    : problem_(problem), size_(problem.layout().size()), is_series_(is_series) {}

double Tally::eigenvectors(const EigenOptions& pairs) const {
  return vectors(static_cast<double>(std::min(pairs.top, size_) + std::min(pairs.bottom, size_)));
}

double Tally::model_bytes() const {
  double bytes = 0;
  for (const ModelTensor& tensor : problem_.weights().tensors())
    bytes += static_cast<double>(tensor.values.bytes().size());
  return bytes;
}

// Under --only, a problem also holds the parameters that stay fixed.
double Tally::other_point() const {
  const Index all = problem_.weights().layout.size();
  return vectors(1) + (all > size_ ? static_cast<double>(all) * sizeof(double) : 0);
}

double Tally::saved_model() const {
  return problem_.landscape()->precision() == Precision::float64 ? other_point() : model_bytes();
}

bool Tally::is_curved() const { return problem_.manifold() && !problem_.manifold()->is_euclidean(); }

Footprint Tally::footprint(Work work, const Problem& problem) const {
  return problem.landscape()->footprint(work);
}

double Tally::runs(const Work& work, const Problem& problem) {
  const Footprint least = footprint(work, problem);
  const auto bytes = static_cast<double>(least.total());
  raise(needs_.engine, bytes);
  return bytes;
}

void Tally::runs_beside(double held, const Work& work, const Problem& problem) {
  raise(needs_.engine, static_cast<double>(held) + runs(work, problem));
}

void Tally::holds(double bytes) { raise(needs_.analysis, bytes); }

void Tally::leaves(double bytes) {
  holds(bytes);
  raise(needs_.result, bytes);
}

void Tally::solves(double least, double ample) {
  raise(needs_.solver, least);
  raise(ample_solver_, std::max(least, ample));
}

void Tally::finds(const EigenOptions& pairs, double beside) {
  const EigenMemory memory = eigen_memory(problem_.landscape()->space(), pairs);
  solves(beside + memory.least, beside + memory.ample);
}

void Tally::keeps_solution(double bytes) {
  solves(bytes);
  raise(needs_.result, bytes);
}

void Tally::tests_critical_point(double engine, double solver, bool sure) {
  raise(critical_engine_, engine);
  raise(critical_solver_, solver);
  surely_tests_ = sure;
}

void Tally::has_tasks(double bytes, bool solves) {
  raise(needs_.task, bytes);
  tasks_solve_ = solves;
}

Needs Tally::total() const {
  Needs needs = needs_;
  needs.solver_wish = ample_solver_ - needs.solver;
  if (!problem_.landscape()) return needs;

  const Index chart = is_curved() ? whole(vectors(kCurvedChart)) : 0;
  const Index samples = problem_.landscape()->samples();
  // Another problem draws its --samples from an order of all.
  const Index order =
      samples < problem_.data().available() ? problem_.data().available() * Index{sizeof(Index)} : 0;
  const Index per_sample = (shuffles_ ? samples * kBytesPerSample : 0) + order;
  needs.analysis += chart + per_sample + (is_series_ ? whole(other_model()) : 0);
  if (needs.task > 0)
    needs.task += chart + (tasks_solve_ ? critical_engine_ + critical_solver_ + ample_solver_ : 0);
  (surely_tests_ ? needs.analysis : needs.critical_test) +=
      std::max<Index>(critical_engine_ - needs.engine, 0) +
      std::max<Index>(critical_solver_ - needs.solver, 0);

  if (!problem_.is_network()) return needs;
  const auto offer = [&](double bytes, const char* option) {
    if (bytes > static_cast<double>(std::max(needs.least() / 8, Index{4} << 20)))
      needs.remedies.emplace_back(option);
  };
  if (problem_.objective().options.batch_norm != BatchNormMode::stored)
    offer(static_cast<double>(needs.engine), "a lower --batch-norm-size");
  if (problem_.landscape()->precision() == Precision::float64)
    offer(static_cast<double>(needs.engine), "--precision float32");
  offer(static_cast<double>(samples * kBytesPerSample), "fewer --samples");
  offer(vectors(4), "--only, to vary fewer tensors");
  return needs;
}

}  // namespace lossland
