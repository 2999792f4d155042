#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "landscapes/core/reals.hpp"
#include "landscapes/graph/graph.hpp"
#include "landscapes/landscape.hpp"

namespace lossland::cpu {

inline constexpr Index kFewSamples = 16;

// What goes into a graph of primitives and what comes out.
struct Signature {
  // Shared inputs that stay the same for a session, and those that each call gives anew.
  std::vector<graph::NodeId> fixed, varying;
  // Per-sample inputs.
  std::vector<graph::NodeId> columns;
  std::vector<graph::NodeId> outputs;
  // Tensors whose exact zeros and ties decide a derivative. They and all they need are computed directly,
  // not by methods that trade multiplications for a little rounding noise.
  std::vector<graph::NodeId> exact;
  // Whether sessions will have fewer than kFewSamples, too few to repay much work on the weights.
  bool few_samples = false;
};

// A compiled graph. It is immutable, and holds no reference to the graph.
class Program;
using ProgramPtr = std::shared_ptr<const Program>;

ProgramPtr compile(const graph::Graph& graph, const Signature& signature, Precision precision);

// Multiply-adds that this process's contractions have performed so far, for benchmarks.
Index multiplications_performed();

struct Samples {
  Index count = 0;
  // Samples [first, first + count) of one per-sample input, samples first. Called concurrently.
  std::function<Array(Index column, Index first, Index count)> read;
};

struct Call {
  std::vector<Numbers> inputs;
  // One per output. A per-sample output has the samples first.
  std::vector<Reals> outputs;
};

// A program on fixed inputs and samples. What does not depend on the varying inputs is computed once and
// kept, up to `memory` bytes for the per-sample part; the rest of that part is recomputed by each run().
//
// Results depend on the graph, the number of samples, the precision and the SIMD target, and on nothing
// else: not on threads, memory or which calls share a run. May be run concurrently.
class Session {
 public:
  virtual ~Session() = default;
  virtual void run(std::span<const Call> calls) const = 0;
  void run(const Call& call) const { run({&call, 1}); }
};

std::unique_ptr<Session> start_session(ProgramPtr program, std::vector<Array> fixed, Samples samples = {},
                                       Index memory = 0);

}  // namespace lossland::cpu
