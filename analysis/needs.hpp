#pragma once

#include <string>
#include <vector>

#include "landscapes/landscape.hpp"

namespace lossland {

// The fewest bytes in which an analysis can run, apart from its landscape and its point. Each analysis states
// them beside its code, from its options alone: they depend on no threads and no measurement. Phases follow
// each other, so each figure is the largest that any phase asks for. tests/tools/test_memory.py holds them to
// what the commands really take.
struct Needs {
  // The landscape at work, with one worker and nothing kept.
  double engine = 0;
  // Points, directions, optimiser states and the result.
  double vectors = 0;
  // What the solvers of eigenvalues and traces need, and the most that they could put to use.
  double solver = 0;
  double ample_solver = 0;
  // Further bytes that are needed only if a point turns out to be nearly critical.
  double critical_test = 0;
  // Further bytes for each task that runs beside the first.
  double task = 0;
  // The part of `vectors` and `solver` that is still held when the analysis has ended.
  double result = 0;
  // Changes to the options that would lower these figures.
  std::vector<std::string> remedies;

  double least() const { return engine + vectors + solver; }

  // A phase has the landscape do this work, while an operator or a plane of `held` bytes lives.
  void runs(const Landscape& landscape, const Work& work, double held = 0);
  // A phase holds so many bytes. With leaves(), they stay until the end.
  void holds(double bytes);
  void leaves(double bytes);
  void solves(double least, double ample = 0);
  // Offers a remedy if it would save enough to matter.
  void suggests(std::string remedy, double saving);

  // Adds the phases of another analysis, during which this one holds `beside` bytes.
  void calls(const Needs& other, double beside = 0);
  // Adds an analysis that runs afterwards, beside the result of this one.
  void then(const Needs& later);
};

// What it takes to draw orders or subsets of the landscape's samples.
double shuffling_bytes(const Landscape& landscape);

// The values of one point of a grid, and those of one step of an optimiser, each as they are computed,
// packed, reported and printed.
inline constexpr double kBytesPerGridPoint = 200;
inline constexpr double kBytesPerStep = 100;

}  // namespace lossland
