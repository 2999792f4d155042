#include "analysis/alignment/correlations.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "landscapes/graph/ops.hpp"
#include "landscapes/graph/strided.hpp"

namespace lossland {
namespace {

using graph::Tensor;
using graph::Tensors;

// A block of activations, as a matrix with a row for each combination of its groups' units.
struct Site {
  graph::NodeId node;
  Indices groups;
  graph::StridedMap entries;
  Index rows = 1;

  Tensor matrix(Tensor x) const { return reshape(view(x, entries), {rows, -1}); }
};

std::vector<Site> sites_of(const Symmetry& symmetry) {
  std::vector<Site> sites;
  for (const Block& block : symmetry.activations) {
    std::vector<BlockAxis> axes = block.axes;
    std::ranges::stable_sort(axes, {},
                             [](const BlockAxis& axis) { return static_cast<std::size_t>(axis.group); });
    Site site{static_cast<graph::NodeId>(block.tensor), {}, {.offset = block.offset}};
    for (const BlockAxis& axis : axes) {
      site.entries.shape.push_back(axis.extent);
      site.entries.strides.push_back(axis.stride);
      if (axis.group < 0) continue;
      site.groups.push_back(axis.group);
      site.rows *= axis.extent;
    }
    // A product of units with units, as in bilinear pooling, says nothing that its factors do not.
    if (std::ranges::adjacent_find(site.groups) == site.groups.end()) sites.push_back(std::move(site));
  }
  return sites;
}

Tensors matrices_of(Probe::Query& query, const Model& model, const std::vector<Site>& sites) {
  std::vector<graph::NodeId> nodes;
  for (const Site& site : sites) nodes.push_back(site.node);
  Tensors matrices = query.trace(model, nodes);
  for (std::size_t i = 0; i < sites.size(); ++i) matrices[i] = sites[i].matrix(matrices[i]);
  return matrices;
}

// Each row with mean 0 and length 1 over all samples. A unit that never varies becomes 0.
Tensors standardized(Probe::Query& query, const Model& model, const std::vector<Site>& sites,
                     const Probe& probe) {
  std::vector<Array> moments;
  for (const bool is_centred : {false, true}) {
    Probe::Query pass(probe);
    Tensors results;
    for (const Tensor x : matrices_of(pass, model, sites)) {
      const Tensor centre =
          is_centred ? pass.given(moments[results.size()]) : x.graph->fill({x.extent(0)}, 0);
      const UnitMoments own = moments_of(x, graph::reduction_map(x.shape(), {1}), centre);
      results.insert(results.end(), {own.mean, own.deviation});
    }
    moments = pass.run(results, probe.samples());
  }
  Tensors matrices = matrices_of(query, model, sites);
  for (std::size_t i = 0; Tensor & x : matrices) {
    const Tensor mean = reshape(query.given(moments[i++]), {-1, 1}),
                 deviation = reshape(query.given(moments[i++]), {-1, 1});
    const Tensor varies = deviation - 1e-6 * apply(graph::Op::abs, {mean});
    x = (x - mean) *
        gate(varies, 1 / (deviation * std::sqrt(static_cast<double>(x.extent(1) * probe.samples()))));
  }
  return matrices;
}

Block square_block(const Symmetry& symmetry, const Indices& groups, Index tensor) {
  Block block = block_of_groups(symmetry.groups, groups);
  const Index rows = block.axes.front().extent * block.axes.front().stride;
  for (BlockAxis& axis : block.axes) axis.stride *= rows;
  block.axes.push_back({rows, 1});
  block.tensor = tensor;
  return block;
}

}  // namespace

// With C[j, i] the correlation of the other's unit j with the reference's unit i, reordering the rows of C to
// bring it close to the identity matrix maximises its trace.
MatchingProblem correlation_problem(const Model& reference, const Model& other, const Symmetry& symmetry,
                                    const Probe& probe) {
  MatchingProblem problem{symmetry.groups};
  const std::vector<Site> sites = sites_of(symmetry);
  if (sites.empty()) return problem;
  Probe::Query query(probe);
  const Tensors ours = standardized(query, reference, sites, probe),
                theirs = standardized(query, other, sites, probe);
  std::map<Indices, Tensor> sums;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    const Tensor correlations = batch_sum(einsum("jp,ip->ji", theirs[i], ours[i]));
    Tensor& sum = sums[sites[i].groups];
    sum = sum ? sum + correlations : correlations;
  }
  Tensors results;
  for (const auto& [groups, sum] : sums) {
    problem.blocks.push_back(square_block(symmetry, groups, std::ssize(results)));
    results.push_back(sum);
    std::vector<float> identity(sum.size());
    for (Index i = 0; i < sum.extent(0); ++i) identity[i * (sum.extent(0) + 1)] = 1;
    problem.reference.emplace_back(sum.shape(), std::move(identity));
  }
  problem.other = query.run(results, probe.samples());
  return problem;
}

double correlation_bytes(const Symmetry& symmetry) {
  std::vector<Block> blocks;
  std::set<Indices> seen;
  double of_sites = 0, of_results = 0;
  for (const Site& site : sites_of(symmetry)) {
    const double matrix = static_cast<double>(site.rows) * static_cast<double>(site.rows) * sizeof(float);
    of_sites += matrix;
    if (!seen.insert(site.groups).second) continue;
    of_results += matrix;
    blocks.push_back(square_block(symmetry, site.groups, 0));
  }
  // Each result has its identity matrix. While they are made, each site has a running sum and a term to add.
  return 2 * of_results + std::max(2 * of_sites, matching_bytes(symmetry.groups, blocks));
}

}  // namespace lossland
