#pragma once

#include <memory>
#include <vector>

#include "landscapes/backends/vector.hpp"
#include "landscapes/core/column.hpp"
#include "landscapes/graph/node.hpp"

// How a graph of primitives is run, on any backend.
namespace lossland {

inline constexpr Index kFewSamples = 16;

// What goes into a graph and what comes out.
struct Signature {
  // Shared inputs that stay the same for a session, and those that each call gives anew.
  std::vector<graph::NodeId> fixed, varying;
  // Per-sample inputs.
  std::vector<graph::NodeId> columns;
  std::vector<graph::NodeId> outputs;
  // These tensors, and all that they need, are computed term by term. A method that saves multiplications
  // would turn their exact zeros into noise, and spread the rounding error of a huge entry to its neighbours.
  std::vector<graph::NodeId> exact;
  // Whether sessions will have fewer than kFewSamples, too few to repay much work on the weights.
  bool few_samples = false;
};

// Some rows of the per-sample inputs. Data comes from Backend::bind(). A column that does not, such as a
// dropout mask, is read from the host.
struct Samples {
  std::vector<ColumnPtr> columns;
  Indices rows;

  Index count() const { return std::ssize(rows); }
};

// Inputs and outputs may be in either precision, and an output may be one of the inputs. A per-sample output
// has the samples first.
struct Call {
  std::vector<View> inputs;
  std::vector<View> outputs;
};

// The fewest bytes in which some work can be done, apart from its arguments and results. Whatever more it
// takes is borrowed from the spare memory.
struct Footprint {
  // A session, curvature operator or plane holds this as long as it lives.
  double held = 0;
  // A call takes this while it runs.
  double running = 0;

  double total() const { return held + running; }
};

// A program on fixed inputs and samples. What does not depend on the varying inputs is computed once.
//
// Results depend on the graph, the number of samples, the precision and the processor, and on nothing else:
// not on threads, memory or which calls share a run. A session may be run concurrently.
class Session {
 public:
  virtual ~Session() = default;
  virtual void run(std::span<const Call> calls) const = 0;
  void run(const Call& call) const { run({&call, 1}); }
};

// A compiled graph. It is immutable, and holds no reference to the graph.
class Program : public std::enable_shared_from_this<Program> {
 public:
  virtual ~Program() = default;
  // The session keeps up to `memory` bytes of per-sample results between runs, and recomputes the rest.
  virtual std::unique_ptr<Session> start(std::vector<Vector> fixed, Samples samples = {},
                                         Index memory = 0) const = 0;
  // For a session on so many samples, with one thread, one call and inputs in the program's precision.
  virtual Footprint footprint(Index samples) const = 0;
};
using ProgramPtr = std::shared_ptr<const Program>;

}  // namespace lossland
