#include "landscapes/networks/objective/probabilities.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "landscapes/graph/rewrite.hpp"
#include "landscapes/graph/strided.hpp"
#include "landscapes/networks/layers/layers.hpp"
#include "landscapes/networks/objective/losses.hpp"

namespace lossland {
namespace {

using graph::NodeId;
using graph::Op;
using graph::StridedMap;
using graph::Tensor;
using graph::Tensors;

// Stands for log 0, since the difference of two infinities is NaN.
constexpr double kLogZero = -1e30;

// A tensor p whose entries are sums of probabilities with weights that are not negative.
struct Followed {
  // The node holds log p, not p.
  bool is_logarithm = false;
  // What each entry would be if every probability were 1, or NaN if that differs between entries.
  double total = 1;
  // log p and log(total - p).
  Tensor log_p, log_rest;
  // The logits, where p is one sigmoid or softmax whose entries have only been moved.
  Tensor logits;
  // How many entries are not the zeros that surround one part of a concatenation.
  Index filled = 0;
  // Of a softmax's classes. The stride is 0 for a sigmoid, and once classes have been dropped or summed.
  Index stride = 0, classes = 0;
  bool from_sigmoid = false;
};

// Whether log_rest is log(1 - p). The weights of an average may have been rounded to float32.
bool is_whole(const Followed& p, Tensor x) { return p.filled == x.size() && std::abs(p.total - 1) < 1e-6; }

Tensor operand_of(Tensor x, std::size_t place = 0) { return x.graph->tensor(x.node().operands[place]); }

// The square of the floor, which a second derivative divides by, is still a normal float32.
Tensor floored_log(Tensor x) { return log(maximum(x, scalar_like(x, 1e-18))); }

Tensor log_sum(Tensor a, Tensor b) {
  const Tensor top = stop_gradient(maximum(a, b));
  return top + log(exp(a - top) + exp(b - top));
}

// log(scatter(exp(x))), for a scatter that either sums along some axes or puts x among zeros.
Tensor log_scatter(Tensor x, const graph::Node& node, bool sums) {
  const auto scattered = [&](Tensor values) { return scatter(values, node.map, node.shape); };
  if (!sums) return select(scattered(x.graph->fill(x.shape(), 1)), scattered(x), scalar_like(x, kLogZero));
  x = reshape(x, node.map.shape);
  const Tensor top = stop_gradient(x.graph->add(
      {.op = Op::scatter_max, .operands = {stop_gradient(x).id}, .shape = node.shape, .map = node.map}));
  return top + log(scattered(exp(x - view(top, node.map))));
}

// The stride in `to` of the loop that runs over all classes in `from`, or 0.
Index moved_stride(const Followed& p, const StridedMap& from, const StridedMap& to) {
  for (std::size_t axis = 0; axis < from.shape.size(); ++axis) {
    if (p.stride > 0 && std::abs(from.strides[axis]) == p.stride && from.shape[axis] % p.classes == 0)
      return std::abs(to.strides[axis]);
  }
  return 0;
}

class Follower {
 public:
  explicit Follower(std::span<const ModelTensor> tensors) : tensors_(tensors) {}

  std::optional<Followed> follow(Tensor output) {
    // No recursion, since a file may hold any number of operations after its last softmax.
    std::vector<bool> in_tail(output.id + 1);
    in_tail[output.id] = true;
    for (NodeId id = output.id; id >= 0; --id) {
      if (!in_tail[id] || !passes_probabilities((*output.graph)[id].op)) continue;
      for (const NodeId operand : (*output.graph)[id].operands) in_tail[operand] = true;
    }
    for (NodeId id = 0; id <= output.id; ++id) {
      if (!in_tail[id] || output.graph->tensor(id).size() == 0) continue;
      if (const std::optional<Followed> result = step(output.graph->tensor(id))) found_[id] = *result;
    }
    return known(output);
  }

 private:
  static bool passes_probabilities(Op op) {
    constexpr Op kPassing[] = {Op::reshape, Op::view,    Op::take,        Op::dropout, Op::spread, Op::log,
                               Op::exp,     Op::scatter, Op::scatter_max, Op::add,     Op::sub,    Op::mul,
                               Op::div,     Op::max,     Op::min,         Op::relu};
    return std::ranges::count(kPassing, op) > 0;
  }

  std::optional<Followed> known(Tensor x) const {
    const auto found = found_.find(x.id);
    return found == found_.end() ? std::nullopt : std::optional(found->second);
  }

  // The least and the greatest entry of a tensor that is stored in the model. Both are NaN for any other.
  std::pair<double, double> stored_range(Tensor x) const {
    while (x.node().op == Op::view || x.node().op == Op::reshape || x.node().op == Op::spread)
      x = operand_of(x);
    if (x.node().op == Op::fill) return {x.node().scalars[0], x.node().scalars[0]};
    const auto tensor = std::ranges::find(tensors_, x.id, &ModelTensor::node);
    if (x.size() == 0 || (x.node().op != Op::constant && tensor == tensors_.end())) return {NAN, NAN};
    const auto [low, high] =
        std::ranges::minmax((tensor == tensors_.end() ? x.node().constant : tensor->values).to_doubles());
    return {low, high};
  }

  // The number in every entry of a tensor that no analysis can change, or NaN.
  double fixed_number(Tensor x) const {
    const auto [low, high] = stored_range(x);
    while (!x.node().operands.empty() && low == high) x = operand_of(x);
    return low == high && x.node().op != Op::input ? low : NAN;
  }

  std::optional<Followed> step(Tensor x) const {
    const Op op = x.node().op;
    if (op == Op::sigmoid) return of_sigmoid(operand_of(x));
    if (op == Op::softmax || op == Op::log_softmax) return of_softmax(x);
    if (!passes_probabilities(op)) return std::nullopt;
    if (graph::is_elementwise(op) && x.node().operands.size() == 2) return combined(x);
    std::optional<Followed> p = known(operand_of(x));
    if (!p) return std::nullopt;
    if (op == Op::log || op == Op::exp) {
      if (std::exchange(p->is_logarithm, op == Op::log) == (op == Op::log)) return std::nullopt;
      return p;
    }
    if (op != Op::relu && op != Op::scatter && op != Op::scatter_max) return moved(x, *p);
    if (p->is_logarithm) return std::nullopt;
    return op == Op::relu ? *p : op == Op::scatter ? summed(x, *p) : as_computed(x, {});
  }

  static Followed of_sigmoid(Tensor z) {
    return {.log_p = -apply(Op::softplus, {-z}),
            .log_rest = -apply(Op::softplus, {z}),
            .logits = z,
            .filled = z.size(),
            .from_sigmoid = true};
  }

  static Followed of_softmax(Tensor x) {
    const Tensor z = operand_of(x), log_p = layers::log_softmax(z, x.node().axis);
    const Index classes = x.extent(x.node().axis), stride = row_major_strides(x.shape())[x.node().axis];
    return {.is_logarithm = x.node().op == Op::log_softmax,
            .log_p = log_p,
            .log_rest = reshape(losses::log_softmax_complement(reshape(z, {-1, classes, stride})), x.shape()),
            .logits = z,
            .filled = x.size(),
            .stride = classes > 1 ? stride : 0,
            .classes = classes};
  }

  // For operations that have no stable form in logarithms. The classes lie as in `like`.
  static Followed as_computed(Tensor x, const Followed& like) {
    return {.log_p = floored_log(x),
            .log_rest = floored_log(1.0 - x),
            .filled = x.size(),
            .stride = like.stride,
            .classes = like.classes};
  }

  static Followed moved(Tensor x, Followed p) {
    const graph::Node& node = x.node();
    Tensors operands = tensors_of(*x.graph, node.operands);
    if (p.filled < operands[0].size()) p.total = NAN;
    for (Tensor* tensor : {&p.log_p, &p.log_rest, &p.logits}) {
      operands[0] = *tensor;
      if (*tensor) *tensor = reapply(*x.graph, node, operands);
    }
    if (node.op == Op::view) p.stride = moved_stride(p, node.map, graph::identity_map(node.shape));
    if (node.op == Op::take && p.stride >= node.shape[1] && node.shape[0] != operand_of(x).extent(0))
      p.stride = 0;
    p.filled = x.size();
    return p;
  }

  static Followed summed(Tensor x, Followed p) {
    const graph::Node& node = x.node();
    Index terms = 1;
    for (std::size_t axis = 0; axis < node.map.shape.size(); ++axis)
      terms *= node.map.strides[axis] == 0 ? node.map.shape[axis] : 1;
    const Index size = operand_of(x).size();
    if (terms > 1 ? !is_broadcast(node.map, x.size()) : size > x.size()) return as_computed(x, {});
    p.total = p.filled == size ? p.total * static_cast<double>(terms) : NAN;
    p.filled = size / terms;
    p.log_p = log_scatter(p.log_p, node, terms > 1);
    p.log_rest = log_scatter(p.log_rest, node, terms > 1);
    p.logits = {};
    p.stride = moved_stride(p, graph::identity_map(node.map.shape), node.map);
    return p;
  }

  std::optional<Followed> combined(Tensor x) const {
    const std::optional<Followed> a = known(operand_of(x, 0)), b = known(operand_of(x, 1));
    if ((!a && !b) || (a && a->is_logarithm) || (b && b->is_logarithm)) return std::nullopt;
    if (!a || !b) return with_stored(x, a ? *a : *b, operand_of(x, a ? 1 : 0), !a);

    // A product has the classes of either factor, since the other may weigh the experts of a mixture.
    Followed p = as_computed(x, a->classes >= b->classes ? *a : *b);
    switch (x.node().op) {
      case Op::add:
        if (a->stride != b->stride || a->classes != b->classes) p.stride = 0;
        p.log_p = log_sum(a->log_p, b->log_p);
        p.log_rest = log_sum(a->log_rest, b->log_rest);
        if (a->filled + b->filled <= x.size()) {
          p.filled = a->filled + b->filled;
          p.total = a->total == b->total ? a->total : NAN;
        } else {
          p.total = a->filled == x.size() && b->filled == x.size() ? a->total + b->total : NAN;
        }
        return p;
      case Op::mul:
      case Op::div:
        p.log_p = x.node().op == Op::mul ? a->log_p + b->log_p : a->log_p - b->log_p;
        return p;
      case Op::sub:
        return std::nullopt;
      default:
        return p;
    }
  }

  // Anything that may leave [0, 1], such as 10 p or p - 1/2, gives bounded scores rather than probabilities.
  std::optional<Followed> with_stored(Tensor x, Followed p, Tensor stored, bool stored_is_first) const {
    const Op op = x.node().op;
    const auto [low, high] = stored_range(stored);
    if (op == Op::sub) {
      if (!stored_is_first || low != 1 || high != 1) return std::nullopt;
      if (!is_whole(p, x) || std::isnan(fixed_number(stored))) return as_computed(x, {});
      std::swap(p.log_p, p.log_rest);
      p.logits = p.logits && p.from_sigmoid ? -p.logits : Tensor{};
      p.stride = 0;
      return p;
    }
    if (op == Op::div ? stored_is_first || !(low >= 1) : !(low >= 0 && high <= 1)) return std::nullopt;
    if (op != Op::mul && op != Op::div) return as_computed(x, p);
    const double number = fixed_number(stored);
    const Tensor log_factor = op == Op::mul ? floored_log(stored) : -log(stored);
    p.total = op == Op::mul ? p.total * number : p.total / number;
    p.log_p = p.log_p + log_factor;
    p.log_rest = p.log_rest + log_factor;
    p.logits = {};
    return p;
  }

  std::span<const ModelTensor> tensors_;
  std::map<NodeId, Followed> found_;
};

}  // namespace

std::optional<Probabilities> find_probabilities(Tensor output, std::span<const ModelTensor> tensors) {
  const std::optional<Followed> p = Follower(tensors).follow(output);
  // A log-sigmoid is as good a score as any other number.
  if (!p || (p->is_logarithm && p->from_sigmoid)) return std::nullopt;
  const Tensor log_rest = is_whole(*p, output)
                              ? p->log_rest
                              : floored_log(p->is_logarithm ? -apply(Op::expm1, {output}) : 1.0 - output);
  const bool is_distribution = p->stride > 0;
  return Probabilities{.is_distribution = is_distribution,
                       .class_stride = p->stride,
                       .classes = p->classes,
                       .log_probabilities = p->log_p,
                       .scores = p->logits && is_distribution ? p->logits : p->log_p,
                       .log_odds = p->logits && p->from_sigmoid ? p->logits : p->log_p - log_rest};
}

}  // namespace lossland
