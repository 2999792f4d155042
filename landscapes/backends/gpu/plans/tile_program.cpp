#include "landscapes/backends/gpu/plans/tile_program.hpp"

#include <algorithm>
#include <set>

#include "landscapes/backends/gpu/plans/step_order.hpp"
#include "landscapes/core/parallel.hpp"

namespace lossland::gpu {
namespace {

// Losses are asked for at many points at once, and gradients and their like one by one. A plan must not
// follow the true number, or the last digit of a result would depend on the others in its launch.
Index usual_calls(const Schedule& schedule, const scheduling::TileLayout& layout, Index room) {
  constexpr Index kMany = 16;
  const bool gives_losses =
      std::ranges::all_of(schedule.outputs, [&](BufferId id) { return schedule.buffers[id].size == 1; });
  const Index each = 1 + layout.region_size(scheduling::kScratch) + layout.region_size(scheduling::kCall);
  return gives_losses ? std::clamp<Index>(room / each, 1, kMany) : 1;
}

KernelCall generate(const Launch& launch, Precision precision, const Tuning& tuning) {
  if (const auto* loop = std::get_if<Loop>(&launch))
    return generate(*loop, precision, tuning.own_kernel_work);
  if (const auto* product = std::get_if<TiledProduct>(&launch)) return generate(*product, precision);
  if (const auto* product = std::get_if<BlockedProduct>(&launch)) return generate(*product, precision);
  if (const auto* lookup = std::get_if<Lookup>(&launch)) return generate(*lookup, precision);
  return {};
}

}  // namespace

TileProgram::TileProgram(Device& device, Precision precision, const Schedule& schedule,
                         const std::vector<Location>& region_starts, Index samples)
    : device_(device),
      precision_(precision),
      schedule_(schedule),
      region_starts_(region_starts),
      layout_(schedule, samples) {
  Planner planner(
      device, precision, layout_, region_starts,
      usual_calls(schedule, layout_, device.tuning().working_bytes / bytes_per_number(precision)));
  const auto stretch_of = [&](BufferId id) {
    const Location start = planner.locate(layout_.address(id));
    return Stretch{start.bank, start.offset,
                   start.offset + schedule.buffers[id].size * layout_.element_stride(id)};
  };
  for (const scheduling::StageSteps& stage : schedule.stages) {
    StageLaunches& planned = stages_.emplace_back();
    if (stage.stage.over_samples() != (samples > 0)) continue;
    StepOrder order;
    for (const scheduling::Step& each : stage.steps) {
      const auto* step = std::any_cast<FusedStep>(&std::get<scheduling::CustomStep>(each).detail);
      if (step == nullptr) continue;
      planner.add(*step);
      auto [launches, workspace] = planner.take();
      if (launches.empty()) continue;
      std::vector<Stretch> read, written = {workspace};
      std::ranges::transform(step->read, std::back_inserter(read), stretch_of);
      std::ranges::transform(step->written, std::back_inserter(written), stretch_of);
      // The library has one workspace of its own.
      if (std::ranges::any_of(
              launches, [](const Launch& each) { return std::holds_alternative<LibraryProduct>(each); }))
        written.push_back({-1, 0, 1});
      std::optional<Indices> awaited = order.add(std::move(read), std::move(written));
      const bool adds_to_sums = schedule.buffers[step->written.front()].region == stage.sums;
      for (Launch& launch : launches)
        planned.entries.push_back({std::move(launch), adds_to_sums, std::exchange(awaited, {})});
    }
  }
  workspace_ = planner.workspace();
}

Bank TileProgram::find(BufferId id, const Banks& banks) const {
  const auto [region, offset] = layout_.address(id);
  const Bank& bank = banks[region_starts_[region].bank];
  return {bank.start + (region_starts_[region].offset + offset), bank.call_stride};
}

void TileProgram::compile(StageLaunches& stage) const {
  std::set<std::string> texts;
  std::vector<std::string_view> sources;
  std::vector<Entry*> generated;
  Indices tables;
  parallel_for(std::ssize(stage.entries), [&](Index i) {
    stage.entries[i].call = generate(stage.entries[i].launch, precision_, device_.tuning());
  });
  for (Entry& entry : stage.entries) {
    KernelCall& call = entry.call;
    if (std::holds_alternative<LibraryProduct>(entry.launch)) continue;
    entry.first = std::ssize(tables);
    if (call.table_is_in_memory) std::ranges::copy(std::exchange(call.table, {}), std::back_inserter(tables));
    sources.push_back(*texts.insert(std::exchange(call.source, {})).first);
    generated.push_back(&entry);
  }
  const std::vector<Kernel> kernels = device_.kernels(sources);
  for (std::size_t i = 0; i < kernels.size(); ++i) generated[i]->kernel = kernels[i];
  stage.tables = device_.upload(std::as_bytes(std::span(tables)));
}

void TileProgram::run(Stage stage, const Banks& banks, Index calls, bool adds_to_sums) const {
  StageLaunches& planned = stages_[schedule_.number_of(stage)];
  if (!planned.entries.empty() && !planned.tables) compile(planned);
  constexpr Index kLaunchesWorthRecording = 4;
  if (std::ssize(planned.entries) < kLaunchesWorthRecording)
    return launch(planned, banks, calls, adds_to_sums);
  Arguments all(calls, Index{adds_to_sums});
  for (const auto& [start, call_stride] : banks) all.add(start.memory, start.offset, call_stride);
  device_.run_or_replay(planned.repeats, all, [&] { launch(planned, banks, calls, adds_to_sums); });
}

void TileProgram::launch(const StageLaunches& planned, const Banks& banks, Index calls,
                         bool adds_to_sums) const {
  for (const Entry& entry : planned.entries) {
    if (entry.awaited) device_.begin_step(*entry.awaited);
    if (entry.adds_to_sums && !adds_to_sums) continue;
    if (const auto* library = std::get_if<LibraryProduct>(&entry.launch)) {
      // One product fills the device, and in a larger batch the library might sum it in another order.
      for (Index call = 0; call < calls; ++call) {
        MatrixProduct product = library->product;
        for (int i = 0; i < 3; ++i) {
          const auto& [start, call_stride] = banks[library->banks[i]];
          product.matrices[i].memory = start.memory;
          product.matrices[i].offset += start.offset + call * call_stride;
        }
        device_.multiply(product);
      }
      continue;
    }
    const auto* loop = std::get_if<Loop>(&entry.launch);
    for (Index pass = 0; pass < (loop != nullptr ? loop->passes : 1); ++pass) {
      Arguments arguments(*planned.tables, entry.first, pass);
      for (const int bank : entry.call.banks)
        arguments.add(banks[bank].start.memory, banks[bank].start.offset, banks[bank].call_stride);
      for (const Index number : entry.call.table) arguments.add(number);
      device_.launch(entry.kernel, {entry.call.groups, calls, entry.call.threads}, arguments);
    }
  }
}

}  // namespace lossland::gpu
