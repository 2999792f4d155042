#pragma once

#include <any>
#include <array>
#include <functional>
#include <variant>
#include <vector>

#include "landscapes/backends/program.hpp"
#include "landscapes/graph/graph.hpp"

// A graph as lists of fused steps over buffers, still for one sample, any precision and any device.
namespace lossland::scheduling {

using graph::NodeId;
using graph::Op;
using graph::StridedMap;

struct Stage {
  // Whether it depends on a varying input, and so runs again for each call.
  bool varying = false;
  // Even phases compute shared tensors, and odd ones pass over the samples. A sum over samples is known in
  // the phase after its pass, so only graphs like BatchNorm's, whose samples read such sums, have more than
  // three.
  int phase = 0;

  bool over_samples() const { return phase % 2 == 1; }
  bool operator==(const Stage&) const = default;
};

// Each region is one block of memory. Each shared input has a further one, and so have the sums of each pass.
enum Region : int {
  kConstants,  // of the program
  kFixed,      // shared tensors of a session
  kKept,       // what a tile's fixed stages leave for later ones
  kCall,       // shared tensors of a call
  kCarried,    // what a tile's varying stages leave for later ones
  kScratch,    // a tile's temporaries
  kFirstInput,
};

using BufferId = std::int32_t;

struct Buffer {
  Index size = 0;
  bool per_sample = false;
  int region = kScratch;
  // The stage that writes it, and whether another one reads it.
  Stage stage;
  bool outlives_stage = false;
  // Whether it is an output, or is fixed and read by every call.
  bool lasts = false;
  Array constant;
};

struct Operand {
  BufferId buffer = -1;
  StridedMap map;
};

// Op::view loads `source`; any other op combines earlier instructions.
struct Instruction {
  Op op = Op::view;
  std::array<int, 3> operands{-1, -1, -1};
  Operand source;
  // Other steps compute it too, and x == max(x) needs the same bits in all. So it is never a fused
  // multiply-add.
  bool repeated = false;
};

// Operations in one map step, besides those that it repeats.
inline constexpr int kMaxInlined = 30;

enum class Combine { store, add, max };

struct MapResult {
  Operand out;
  // Its place in the code.
  int value;
};

// out[i] (=, += or max=) code(i): every elementwise, copying and reducing operation.
struct MapStep {
  std::vector<Instruction> code;
  Operand out;
  Combine combine = Combine::store;
  bool per_sample = false;
  // Only where a backend has joined steps that store. For each i, all operands are read before any result is
  // stored.
  std::vector<MapResult> more_results{};

  std::vector<MapResult> results() const;
};

// Applied to a contraction's sums before they are stored: any adds, then at most one mul, then relu or gate.
// After relu may come a min with one number, as in ReLU6.
struct Epilogue {
  Op op;
  Operand operand;
};
inline constexpr int kMaxEpilogues = 5;

struct ContractStep {
  Shape extents;
  std::vector<graph::Window> windows;
  // Left, right and result. Their maps, and those of the epilogues, have one stride per loop.
  std::array<Operand, 3> tensors;
  bool accumulate = false;
  bool per_sample = false;
  // As Signature::exact: no method may be used that saves multiplications.
  bool exact = false;
  std::vector<Epilogue> epilogues;
  // The epilogues as a pass of their own, for layouts that the kernel cannot apply them to.
  MapStep epilogue_pass;
};

// take copies rows of the table to `picked`; put adds `picked` to them.
struct LookupStep {
  bool put = false;
  BufferId table, rows, picked;
  Index table_rows, count, width;
  bool per_sample = false;
};

// A step that a backend has put in the place of a contraction, and that only it understands.
struct CustomStep {
  std::vector<BufferId> read;
  BufferId written;
  std::any detail;
};

using Step = std::variant<MapStep, ContractStep, LookupStep, CustomStep>;

std::vector<BufferId> buffers_read(const Step& step);
BufferId buffer_written(const Step& step);
// With the further results of a joined map step.
std::vector<BufferId> buffers_written(const Step& step);

struct StageSteps {
  Stage stage;
  std::vector<Step> steps;
  // The region that a pass adds its sums to.
  int sums = -1;
  // What one sample costs, in multiply-adds or their equal.
  double work = 0;
};

struct Schedule {
  std::vector<Buffer> buffers;
  int regions = kFirstInput;
  // The fixed stages, then as many varying ones.
  std::vector<StageSteps> stages;
  // As in the signature; -1 for an input that nothing needs.
  std::vector<BufferId> fixed, varying, columns, outputs;
  std::vector<bool> output_is_per_sample;
  // Multiply-adds of contractions for one sample.
  double multiplications = 0;
  // Those that use each weight only once, so that nothing but samples can fill their vectors.
  double narrow_multiplications = 0;
  // Those of convolutions.
  double sliding_multiplications = 0;

  int phases() const { return static_cast<int>(stages.size()) / 2; }
  // Whether samples depend on a sum over samples. Every tile's tensors are then in memory at once.
  bool coupled() const { return phases() > 3; }
  int number_of(Stage stage) const { return (stage.varying ? phases() : 0) + stage.phase; }
  const StageSteps& operator[](Stage stage) const { return stages[number_of(stage)]; }
};

// A schedule in the making.
class ScheduleBuilder {
 public:
  virtual ~ScheduleBuilder() = default;
  virtual const std::vector<Buffer>& buffers() const = 0;
  virtual BufferId add_buffer(Buffer buffer) = 0;
  virtual void append(Step step, Stage stage) = 0;

  BufferId constant(const Array& values) {
    return add_buffer({.size = values.size(), .region = kConstants, .constant = values});
  }
};

// Is offered each contraction. It returns true if it has appended other steps instead.
using ContractionRule =
    std::function<bool(const graph::Contraction& loops, const ContractStep& step, Stage, ScheduleBuilder&)>;

Schedule make_schedule(const graph::Graph& graph, const Signature& signature,
                       const ContractionRule& rule = {});

}  // namespace lossland::scheduling
