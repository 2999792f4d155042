#pragma once

#include "analysis/solvers/eigenpairs.hpp"
#include "tools/run/memory_needs.hpp"

namespace lossland {

// Adds up the Needs of one command. Its phases follow each other, so each figure is the largest that any of
// them asks for. Sizes are bytes in double, which no request overflows.
class Tally {
 public:
  // A series works at other points than the one that was loaded.
  Tally(const Problem& problem, bool is_series);

  // Arrays of one double for each parameter.
  double vectors(double count) const { return count * static_cast<double>(size_) * sizeof(double); }
  // Those of the pairs that a search returns.
  double eigenvectors(const EigenOptions& pairs) const;
  // Of Problem::at(), of at_file(), and of model() at another point.
  double other_point() const;
  double other_model() const { return model_bytes() + other_point(); }
  double saved_model() const;

  bool is_curved() const;
  Footprint footprint(Work work, const Problem& problem) const;

  // The landscape does this work. Returns its bytes.
  double runs(const Work& work, const Problem& problem);
  double runs(const Work& work) { return runs(work, problem_); }
  // The same while `held` bytes of an operator or a plane live.
  void runs_beside(double held, const Work& work, const Problem& problem);
  // The analysis holds so much at one time; and so much until its result is written.
  void holds(double bytes);
  void leaves(double bytes);
  // A solver needs `least`, and can use up to `ample`.
  void solves(double least, double ample = 0);
  // A search for eigenpairs of the matrix that runs() was last told of, with `beside` bytes of the solvers'
  // share in other use.
  void finds(const EigenOptions& pairs, double beside = 0);
  // A solver's result, which stays in their share.
  void keeps_solution(double bytes);
  // classify() tests a nearly critical point with so much for the engine and the solvers. If that is `sure`
  // to be wanted, it counts as any other need.
  void tests_critical_point(double engine, double solver, bool sure);
  // Units or points run side by side. Each holds so much, and `solves` if it has solvers and tests of its
  // own.
  void has_tasks(double bytes, bool solves = false);
  // It draws orders or subsets of the samples.
  void shuffles() { shuffles_ = true; }
  void remedy(std::string option) { needs_.remedies.push_back(std::move(option)); }

  // With what every command takes.
  Needs total() const;

 private:
  double model_bytes() const;

  const Problem& problem_;
  Index size_;
  bool is_series_;
  Needs needs_;
  Index ample_solver_ = 0, critical_engine_ = 0, critical_solver_ = 0;
  bool shuffles_ = false, surely_tests_ = false, tasks_solve_ = false;
};

}  // namespace lossland
