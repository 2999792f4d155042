#include "landscapes/backends/cpu/plans/blend.hpp"

#include "landscapes/graph/strided.hpp"

namespace lossland::cpu {

std::optional<Blend> blend_of(const Step& step, const Schedule& schedule, const TileLayout& layout) {
  const auto* const map = std::get_if<MapStep>(&step);
  if (map == nullptr || map->per_sample || map->combine != Combine::store || !map->more_results.empty())
    return std::nullopt;
  const Buffer& result = schedule.buffers[map->out.buffer];
  if (result.region != kScratch || !graph::is_identity(map->out.map, result.size)) return std::nullopt;
  // Temporaries may be gone by the time that the weights are used.
  const auto is_lasting = [&](const Instruction& load) {
    return load.op == Op::view && schedule.buffers[load.source.buffer].region >= kFirstInput;
  };
  const auto is_whole = [&](const Instruction& load) {
    return is_lasting(load) && graph::is_identity(load.source.map, result.size);
  };
  const auto start_of = [&](const Instruction& load) { return layout.access(load.source, false).start; };

  Blend blend{layout.address(map->out.buffer), result.size};
  const Instruction* sum = &map->code.back();
  for (; sum->op == Op::add && blend.rank < Blend::kDirections; sum = &map->code[sum->operands[0]]) {
    const Instruction& term = map->code[sum->operands[1]];
    if (term.op != Op::mul) return std::nullopt;
    const Instruction &coordinate = map->code[term.operands[0]], &direction = map->code[term.operands[1]];
    if (!is_lasting(coordinate) || graph::simplified(coordinate.source.map).strides != Indices{0} ||
        !is_whole(direction)) {
      return std::nullopt;
    }
    blend.coordinates[blend.rank] = start_of(coordinate);
    blend.directions[blend.rank++] = start_of(direction);
  }
  if (blend.rank == 0 || !is_whole(*sum)) return std::nullopt;
  // The terms were found last to first.
  if (blend.rank == Blend::kDirections) {
    std::swap(blend.coordinates[0], blend.coordinates[1]);
    std::swap(blend.directions[0], blend.directions[1]);
  }
  blend.origin = start_of(*sum);
  return blend;
}

}  // namespace lossland::cpu
