#pragma once

#include <utility>

#include "landscapes/backends/gpu/device.hpp"
#include "landscapes/backends/gpu/kernels/launches.hpp"
#include "landscapes/backends/gpu/plans/fused_steps.hpp"
#include "landscapes/backends/schedule/tile_layout.hpp"

// Turns the steps of a schedule into launches. Plans follow from the step, the tile and the tuning alone, so
// the order of every sum is the same in each run.
namespace lossland::gpu {

using scheduling::ContractStep;
using scheduling::LookupStep;
using scheduling::MapStep;

// The first banks are the regions of the schedule. Then come a step's temporaries, and each fixed input.
inline constexpr int kWorkspace = scheduling::kFirstInput, kFirstFixedInput = kWorkspace + 1;

// A step is divided until it has about this many threads.
inline constexpr Index kEnoughThreads = Index{1} << 16;

// A loop with the counter that runs it, and its stride in each of some tensors.
struct Axis {
  Index extent;
  Counter counter;
  Indices strides;
};
// Outermost first.
using Axes = std::vector<Axis>;

Index range_of(const Axes& axes, Counter counter);
// The position in one of the tensors, with the fewest digits.
Digits digits_of(const Axes& axes, std::size_t tensor);

// Appends a map's code, in which Op::input is the value of the code so far. `locate` is called for each of
// its tensors in turn.
void extend(Code& code, const MapStep& map, const std::function<Tensor(const scheduling::Operand&)>& locate);

class Contraction;

// Some numbers of a bank.
struct Stretch {
  int bank;
  Index first, end;
};

class Planner {
 public:
  // `region_starts` says where each region of the schedule lies. The plans suit launches of so many `calls`.
  Planner(const Device& device, Precision precision, const scheduling::TileLayout& layout,
          const std::vector<Location>& region_starts, Index calls)
      : device_(device),
        precision_(precision),
        layout_(layout),
        region_starts_(region_starts),
        calls_(calls) {}

  void add(const FusedStep& step);

  // The launches since the last call, and the part of the workspace that they use.
  std::pair<std::vector<Launch>, Stretch> take();
  Index workspace() const { return workspace_; }

  // The rest serves the plans of contractions.
  const Device& device() const { return device_; }
  Precision precision() const { return precision_; }
  const scheduling::TileLayout& layout() const { return layout_; }
  Index calls() const { return calls_; }
  Location locate(scheduling::Address address) const;
  Location reserve(Index size);
  // Shares out the terms among threads, and appends the launches.
  void append(Loop loop, bool may_split = true);
  void append_launch(Launch launch) { launches_.push_back(std::move(launch)); }

 private:
  // These take the parts of a FusedStep, and null for those that it lacks.
  void add(const MapStep& step, const MapStep* start, const MapStep* tail);
  void add(const ContractStep& step, const ContractStep* first, const MapStep* tail);
  void add(const LookupStep& step);

  struct Choice;
  const Choice& choose(const Contraction& product);

  const Device& device_;
  Precision precision_;
  const scheduling::TileLayout& layout_;
  const std::vector<Location>& region_starts_;
  Index calls_;
  std::vector<Launch> launches_;
  Stretch reserved_{kWorkspace, 0, 0};
  Index workspace_ = 0;
  // Layers of the same shape search their plans once.
  std::map<Indices, std::shared_ptr<Choice>> choices_;
};

}  // namespace lossland::gpu
