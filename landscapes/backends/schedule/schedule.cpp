#include "landscapes/backends/schedule/schedule.hpp"

#include <limits>
#include <stdexcept>
#include <unordered_map>

#include "landscapes/backends/schedule/disjoint_scatters.hpp"
#include "landscapes/backends/schedule/fusion.hpp"
#include "landscapes/backends/schedule/windows.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland::scheduling {
namespace {

constexpr double kWorkPerMapInstruction = 2;

class Scheduler : private ScheduleBuilder {
 public:
  Scheduler(const graph::Graph& graph, const Signature& signature, const ContractionRule& rule)
      : graph_(graph),
        fusion_(graph, signature),
        exact_(graph.needed_by(signature.exact)),
        rule_(rule),
        buffer_of_(graph.size(), -1) {
    for (const NodeId id : signature.fixed) schedule_.fixed.push_back(declare_input(id, schedule_.regions++));
    for (const NodeId id : signature.varying)
      schedule_.varying.push_back(declare_input(id, schedule_.regions++));
    first_sums_ = schedule_.regions;
    for (const bool varying : {false, true}) {
      for (int phase = 0; phase < fusion_.phases(); ++phase) {
        StageSteps& steps = schedule_.stages.emplace_back(StageSteps{{varying, phase}});
        if (steps.stage.over_samples()) steps.sums = schedule_.regions++;
      }
    }
    for (const NodeId id : signature.columns) schedule_.columns.push_back(declare_input(id, kScratch));
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (fusion_[id].form == Form::step) emit(id);
    }
    for (const NodeId id : signature.outputs) {
      schedule_.outputs.push_back(buffer(fusion_[id].source));
      schedule_.output_is_per_sample.push_back(graph[id].per_sample);
      schedule_.buffers[schedule_.outputs.back()].lasts = true;
    }
    assign_regions();
    for (StageSteps& stage : schedule_.stages) store_disjoint_scatters(stage.steps, schedule_.buffers);
  }

  Schedule take() { return std::move(schedule_); }

 private:
  Index size_of(NodeId id) const { return element_count(graph_[id].shape); }

  const std::vector<Buffer>& buffers() const override { return schedule_.buffers; }

  BufferId add_buffer(Buffer buffer) override {
    schedule_.buffers.push_back(std::move(buffer));
    written_.push_back(false);
    return static_cast<BufferId>(schedule_.buffers.size()) - 1;
  }

  BufferId declare_input(NodeId id, int region) {
    if (fusion_[id].form == Form::absent) return -1;
    return buffer_of_[id] = add_buffer({size_of(id), graph_[id].per_sample, region, fusion_[id].stage});
  }

  BufferId buffer(NodeId any) {
    const NodeId id = fusion_[any].home;
    if (buffer_of_[id] >= 0) return buffer_of_[id];
    if (graph_[id].op == Op::input) throw std::logic_error("an input of the graph is not in the signature");
    if (graph_[id].op == Op::constant) return buffer_of_[id] = constant(graph_[id].constant);
    const Stage stage = fusion_[id].stage;
    const int region = fusion_[id].summing ? schedule_[{stage.varying, stage.phase - 1}].sums : kScratch;
    return buffer_of_[id] = add_buffer({size_of(id), graph_[id].per_sample, region, stage});
  }

  Operand whole(NodeId id) { return {buffer(id), graph::identity_map({size_of(id)})}; }

  // A view or fill, through the buffer under it.
  Operand resolved(NodeId id) {
    const graph::Node& node = graph_[id];
    return {node.op == Op::view ? buffer(fusion_.operand(id, 0)) : constant(Array({1}, node.scalars)),
            fusion_.lazy_map(id)};
  }

  Operand read(NodeId id) { return fusion_[id].form == Form::lazy ? resolved(id) : whole(id); }

  Operand read_over(NodeId id, const StridedMap& loops) {
    const Operand operand = read(id);
    return {operand.buffer, graph::compose(loops, operand.map).value()};
  }

  void append(Step step, Stage stage) override {
    for (const BufferId id : buffers_read(step)) {
      Buffer& buffer = schedule_.buffers[id];
      buffer.outlives_stage = buffer.outlives_stage || buffer.stage != stage;
      buffer.lasts = buffer.lasts || buffer.stage.varying != stage.varying;
    }
    written_[buffer_written(step)] = true;
    StageSteps& steps = schedule_.stages[schedule_.number_of(stage)];
    if (const auto* map = std::get_if<MapStep>(&step)) {
      steps.work +=
          kWorkPerMapInstruction * static_cast<double>(element_count(map->out.map.shape) * map->code.size());
    }
    steps.steps.push_back(std::move(step));
  }

  bool loops_over_samples(NodeId id) const { return graph_[id].per_sample || graph_[id].op == Op::batch_sum; }

  // The runtime zeroes the regions of sums.
  bool holds_terms(BufferId id) const { return written_[id] || schedule_.buffers[id].region >= first_sums_; }

  void initialize(NodeId id, double value) {
    const Operand out = whole(id);
    if (holds_terms(out.buffer)) return;
    const Operand filler = {constant(Array({1}, Doubles{value})), {{size_of(id)}, {0}, 0}};
    append(MapStep{{{.source = filler}}, out, Combine::store, schedule_.buffers[out.buffer].per_sample},
           fusion_.step_stage(id));
  }

  using Computed = std::unordered_map<NodeId, int>;

  int compute(NodeId id, bool from_operands, std::vector<Instruction>& code, Computed& computed) {
    if (const auto found = computed.find(id); found != computed.end()) return found->second;
    Instruction instruction;
    if (from_operands || fusion_[id].form == Form::inlined || fusion_[id].form == Form::repeated) {
      instruction.op = graph_[id].op;
      instruction.repeated = fusion_[id].form == Form::repeated;
      for (std::size_t i = 0; i < graph_[id].operands.size(); ++i) {
        instruction.operands[i] = compute(fusion_.operand(id, i), false, code, computed);
      }
    } else {
      instruction.source = read(id);
    }
    code.push_back(std::move(instruction));
    return computed[id] = static_cast<int>(code.size()) - 1;
  }

  std::vector<Instruction> code_for(NodeId id, bool from_operands) {
    std::vector<Instruction> code;
    Computed computed;
    compute(id, from_operands, code, computed);
    return code;
  }

  void emit_map(NodeId id, std::vector<Instruction> code, Operand out, Combine combine) {
    append(MapStep{std::move(code), std::move(out), combine, loops_over_samples(id)}, fusion_.step_stage(id));
  }

  void emit_reduction(NodeId id) {
    const graph::Node& node = graph_[id];
    const bool maximum = node.op == Op::scatter_max;
    initialize(id, maximum ? -std::numeric_limits<double>::infinity() : 0);
    emit_map(id, code_for(fusion_.operand(id, 0), false),
             node.op == Op::batch_sum ? whole(id) : Operand{buffer(id), node.map},
             maximum ? Combine::max : Combine::add);
  }

  void emit_lookup(NodeId id) {
    const graph::Node& node = graph_[id];
    const bool put = node.op == Op::put;
    if (put) initialize(id, 0);
    const BufferId from = buffer(fusion_.operand(id, 0)), to = buffer(id);
    const Shape& table = put ? node.shape : graph_[node.operands[0]].shape;
    append(LookupStep{put, put ? to : from, buffer(fusion_.operand(id, 1)), put ? from : to, table[0],
                      size_of(node.operands[1]), table[1], node.per_sample},
           fusion_.step_stage(id));
  }

  void emit_contraction(const std::vector<NodeId>& chain) {
    const NodeId id = chain.front();
    const graph::Contraction& loops = graph_[id].contraction;
    const StridedMap result = graph::map_of(loops, 2);
    const Operand out = whole(chain.back());
    ContractStep step{
        .windows = loops.windows,
        .tensors = {read_over(fusion_.operand(id, 0), graph::map_of(loops, 0)),
                    read_over(fusion_.operand(id, 1), graph::map_of(loops, 1)), Operand{out.buffer, result}},
        .accumulate = holds_terms(out.buffer),
        .per_sample = graph_[id].per_sample,
        .exact = exact_[id],
        .epilogue_pass = {{{.source = out}}, out, Combine::store, graph_[id].per_sample}};
    for (const graph::LoopAxis& axis : loops.axes) step.extents.push_back(axis.extent);

    std::vector<Instruction>& code = step.epilogue_pass.code;
    for (std::size_t i = 1; i < chain.size(); ++i) {
      const Op op = graph_[chain[i]].op;
      const int sums = static_cast<int>(code.size()) - 1;
      if (op == Op::relu) {
        step.epilogues.push_back({op, step.tensors[2]});
        code.push_back({op, {sums, -1, -1}});
        continue;
      }
      const NodeId other = fusion_.other_operand(chain[i], chain[i - 1]);
      step.epilogues.push_back({op, read_over(other, result)});
      code.push_back({.source = read(other)});
      code.push_back({op, {sums + 1, sums, -1}});
    }
    const Stage stage = fusion_.step_stage(id);
    if (step.per_sample) {
      const double count = count_multiplications(loops);
      schedule_.multiplications += count;
      schedule_.stages[schedule_.number_of(stage)].work += count;
      const Index largest =
          std::max({size_of(id), size_of(graph_[id].operands[0]), size_of(graph_[id].operands[1])});
      if (count <= static_cast<double>(largest)) schedule_.narrow_multiplications += count;
      if (!loops.windows.empty()) schedule_.sliding_multiplications += count;
    }
    if (!rule_ || !rule_(loops, step, stage, *this)) append(std::move(step), stage);
  }

  void emit(NodeId id) {
    const NodePlan& plan = fusion_[id];
    if (!plan.chain.empty()) return emit_contraction(plan.chain);
    if (plan.sparse_term >= 0) {
      const NodeId rest = fusion_.other_operand(id, plan.sparse_term);
      if (fusion_[rest].home != plan.home) emit_map(id, code_for(rest, false), whole(id), Combine::store);
      return emit(plan.sparse_term);
    }
    switch (const Op op = graph_[id].op) {
      case Op::fill:
      case Op::view:
        return emit_map(id, {{.source = resolved(id)}}, whole(id), Combine::store);
      case Op::scatter:
      case Op::scatter_max:
      case Op::batch_sum:
        return emit_reduction(id);
      case Op::contract:
        return emit_contraction({id});
      case Op::take:
      case Op::put:
        return emit_lookup(id);
      default:
        if (!graph::is_elementwise(op)) throw std::logic_error("a layer was not expanded before compiling");
        return emit_map(id, code_for(id, true), whole(id), Combine::store);
    }
  }

  void assign_regions() {
    for (Buffer& buffer : schedule_.buffers) {
      if (buffer.region != kScratch) continue;
      if (!buffer.stage.over_samples()) {
        buffer.region = buffer.stage.varying ? kCall : kFixed;
      } else if (!buffer.stage.varying && (buffer.outlives_stage || buffer.lasts)) {
        buffer.region = kKept;
      } else if (buffer.outlives_stage) {
        buffer.region = kCarried;
      }
    }
  }

  const graph::Graph& graph_;
  Fusion fusion_;
  std::vector<bool> exact_;
  const ContractionRule& rule_;
  Schedule schedule_;
  // The regions from this one on hold sums.
  int first_sums_ = 0;
  std::vector<BufferId> buffer_of_;
  std::vector<bool> written_;
};

}  // namespace

std::vector<MapResult> MapStep::results() const {
  std::vector<MapResult> all = more_results;
  all.push_back({out, static_cast<int>(code.size()) - 1});
  return all;
}

std::vector<BufferId> buffers_read(const Step& step) {
  if (const auto* lookup = std::get_if<LookupStep>(&step)) {
    return {lookup->rows, lookup->put ? lookup->picked : lookup->table};
  }
  std::vector<BufferId> ids;
  if (const auto* custom = std::get_if<CustomStep>(&step)) return custom->read;
  if (const auto* contraction = std::get_if<ContractStep>(&step)) {
    ids = {contraction->tensors[0].buffer, contraction->tensors[1].buffer};
    for (const Epilogue& epilogue : contraction->epilogues) ids.push_back(epilogue.operand.buffer);
    return ids;
  }
  for (const Instruction& instruction : std::get<MapStep>(step).code) {
    if (instruction.op == Op::view) ids.push_back(instruction.source.buffer);
  }
  return ids;
}

BufferId buffer_written(const Step& step) {
  if (const auto* lookup = std::get_if<LookupStep>(&step))
    return lookup->put ? lookup->table : lookup->picked;
  if (const auto* contraction = std::get_if<ContractStep>(&step)) return contraction->tensors[2].buffer;
  if (const auto* custom = std::get_if<CustomStep>(&step)) return custom->written;
  return std::get<MapStep>(step).out.buffer;
}

std::vector<BufferId> buffers_written(const Step& step) {
  std::vector<BufferId> ids = {buffer_written(step)};
  if (const auto* map = std::get_if<MapStep>(&step)) {
    for (const MapResult& result : map->more_results) ids.push_back(result.out.buffer);
  }
  return ids;
}

Schedule make_schedule(const graph::Graph& graph, const Signature& signature, const ContractionRule& rule) {
  return Scheduler(graph, signature, rule).take();
}

}  // namespace lossland::scheduling
