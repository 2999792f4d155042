#include "landscapes/backends/cpu/plans/map_plan.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "landscapes/graph/strided.hpp"

namespace lossland::cpu {
namespace {

constexpr Index kTaskElements = 32768;

// The loops of a step, and each tensor's stride along them. The results come first.
struct MapLoops {
  Shape extents;
  std::vector<Walk> walks;

  Index stride(Index axis) const { return walks[0].strides[axis]; }
};

StridedMap map_of(const Access& access) { return graph::simplified({access.shape, access.strides, 0}); }

MapLoops nest_of(const std::vector<Access>& accesses) {
  std::vector<StridedMap> maps(accesses.size());
  std::ranges::transform(accesses, maps.begin(), map_of);
  MapLoops nest{common_loops(maps)};
  const StridedMap loops = graph::identity_map(nest.extents);
  for (const Access& access : accesses) {
    const std::optional<StridedMap> map = graph::compose(loops, map_of(access));
    nest.walks.push_back(map ? Walk{.start = access.start, .strides = map->strides}
                             : Walk{.strides = loops.strides, .irregular = access});
  }
  return nest;
}

// The loop whose vectors share the accumulator. It should be long, and near the inside.
Index choose_length_axis(const MapLoops& nest, bool lanes_meet) {
  const Index last = std::ssize(nest.extents) - 1;
  // Adding a vector's lanes is slow, so vectors that meet too are added first.
  for (Index axis = last; lanes_meet && axis > 0; --axis) {
    if (nest.stride(axis) == 0 && nest.extents[axis] >= 8) return axis;
  }
  Index best = last;
  for (Index axis = last - 1, passed = nest.extents[last]; axis > 0 && passed < 8;
       passed *= nest.extents[axis--]) {
    if (nest.extents[axis] > nest.extents[best]) best = axis;
  }
  return best;
}

// The innermost loop that makes a chunk long enough to repay setting it up, or else the longest.
Index choose_row_axis(const Shape& extents, Index length_axis) {
  Index best = 0;
  for (Index axis = std::ssize(extents) - 1;
       axis > 0 && (best == 0 || extents[best] * extents[length_axis] < 64); --axis) {
    if (axis != length_axis && extents[axis] > extents[best]) best = axis;
  }
  return best;
}

Index grain_of(const MapLoops& nest, const MapPart& part, Combine combine) {
  const Index least = std::max<Index>(1, kTaskElements / (part.chunk_length * part.chunk_rows * part.width));
  if (combine == Combine::store) return least;
  Index span = nest.stride(std::ssize(nest.extents) - 1) == 0 ? 0 : part.width - 1;
  for (Index axis = 2; axis < std::ssize(nest.extents); ++axis)
    span += std::abs(nest.stride(axis)) * (nest.extents[axis] - 1);
  const Index chunks = element_count(part.chunks);
  return std::abs(nest.stride(1)) <= span ? chunks : round_up(least, chunks / part.chunks[1]);
}

// `vectors` of `width` lanes along the innermost loop, from element `first` of it.
MapPart plan_part(const MapStep& step, MapLoops nest, Index first, Index vectors, Index width, Index lanes,
                  Index chunk) {
  std::vector<Spacing> spacings;
  nest.extents.back() = vectors;
  for (Walk& walk : nest.walks) {
    Index& stride = walk.strides.back();
    spacings.push_back(walk.irregular             ? Spacing::irregular
                       : stride == 0 && width > 1 ? Spacing::scalar
                                                  : Spacing::strided);
    walk.start.offset += first * stride;
    stride *= width;
  }
  MapPart part{.width = width, .chunks = nest.extents};
  part.length_axis = choose_length_axis(nest, spacings[0] == Spacing::scalar);
  part.row_axis = choose_row_axis(nest.extents, part.length_axis);
  part.length = nest.extents[part.length_axis];
  part.rows = nest.extents[part.row_axis];
  // Rows that lie inside the length share cache lines, so a chunk takes several.
  const Index room = chunk / width,
              least_rows = part.row_axis > part.length_axis ? std::min<Index>(part.rows, 4) : 1;
  part.chunk_length = part.length * least_rows <= room ? part.length : room / least_rows / 8 * 8;
  part.chunk_rows = std::min(part.rows, room / part.chunk_length);
  part.chunks[part.length_axis] = ceil_div(part.length, part.chunk_length);
  part.chunks[part.row_axis] = ceil_div(part.rows, part.chunk_rows);
  part.grain = grain_of(nest, part, step.combine);

  for (std::size_t i = 0; i < nest.walks.size(); ++i) {
    Walk& walk = nest.walks[i];
    walk.step = walk.strides[part.length_axis];
    walk.row_step = walk.strides[part.row_axis];
    walk.strides[part.length_axis] *= part.chunk_length;
    walk.strides[part.row_axis] *= part.chunk_rows;
    const bool whole_rows =
        part.chunk_rows == 1 || (part.chunk_length == part.length && walk.row_step == part.length * width);
    if (spacings[i] == Spacing::strided && width == lanes && walk.step == width && whole_rows)
      spacings[i] = Spacing::dense;
  }
  part.walks = std::move(nest.walks);
  part.code = translate(step, spacings, width == lanes);
  return part;
}

}  // namespace

Shape common_loops(const std::vector<StridedMap>& maps) {
  std::set<Index> cuts = {1, element_count(maps[0].shape)};
  for (const StridedMap& map : maps) {
    std::set<Index> finer = cuts;
    for (const Index cut : row_major_strides(map.shape)) finer.insert(cut);
    const auto misfit = [](Index inner, Index outer) { return outer % inner != 0; };
    if (std::adjacent_find(finer.begin(), finer.end(), misfit) == finer.end()) cuts = std::move(finer);
  }
  // With a spare loop in front, so that there are always two to choose from.
  Shape extents = {1};
  for (auto cut = cuts.rbegin(); *cut > 1; ++cut) extents.push_back(*cut / *std::next(cut));
  if (extents.size() == 1) extents.push_back(1);
  return extents;
}

MapPlan plan_map(const MapStep& step, const TileLayout& layout, Index lanes) {
  std::vector<Access> accesses;
  for (const MapResult& result : step.results())
    accesses.push_back(layout.access(result.out, step.per_sample));
  if (element_count(accesses[0].shape) == 0) return {};
  for (const Instruction& instruction : step.code) {
    if (instruction.op == Op::view) accesses.push_back(layout.access(instruction.source, step.per_sample));
  }
  if (step.per_sample && layout.sample_axis() == SampleAxis::outermost) {
    for (Access& access : accesses) {
      for (Indices* list : {&access.shape, &access.strides})
        std::rotate(list->begin(), list->end() - 1, list->end());
    }
  }
  const MapLoops nest = nest_of(accesses);
  const bool vectors = std::all_of(nest.walks.begin(), nest.walks.end(), [](const Walk& walk) {
    return walk.strides.back() == 0 || walk.strides.back() == 1;
  });
  MapPlan plan;
  Index done = 0;
  for (const Index width : {lanes, Index{4}, Index{1}}) {
    const Index count = width > (vectors ? lanes : 1) ? 0 : (nest.extents.back() - done) / width;
    if (count == 0) continue;
    MapPart part = plan_part(step, nest, done, count, width, lanes, kChainChunk);
    if (!part.code.is_one_chain()) part = plan_part(step, nest, done, count, width, lanes, kMapChunk);
    plan.parts.push_back(std::move(part));
    done += count * width;
  }
  return plan;
}

}  // namespace lossland::cpu
