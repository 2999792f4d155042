#include <algorithm>

#include "io/models/onnx/call.hpp"
#include "io/models/onnx/tracer.hpp"

// Branches, loops and lists of tensors. All are resolved while tracing, so none may depend on the data.
namespace lossland::io::onnx {
namespace {

using C = const Call&;

constexpr Index kMaxSequenceLength = 16384;

bool holds(C c, const Value& condition) {
  if (!condition.tensor || condition.tensor.size() != 1) refuse("the condition must be one boolean");
  return c.tracer.numbers(condition.tensor, "the condition").front() != 0;
}

Values branch(C c) {
  return c.tracer.run_subgraph(c.attribute(holds(c, c.value(0)) ? "then_branch" : "else_branch"), {});
}

// The body maps (step, condition, carried...) to (condition, carried..., collected...).
Values loop(C c) {
  if (c.input_count() < 2) refuse("the trip count or the condition is missing");
  const Index trips = c.has(0) ? c.integer(0) : graph::kMaxModelOperations;
  Values state(c.inputs.begin() + 1, c.inputs.end());
  if (!c.has(1)) state[0] = {c.number(1), Kind::boolean};
  Values collected;
  for (Index step = 0; step < trips && (!c.has(1) || holds(c, state[0])); ++step) {
    Values arguments{{c.number(static_cast<double>(step)), Kind::integer}};
    arguments.insert(arguments.end(), state.begin(), state.end());
    const Values results = c.tracer.run_subgraph(c.attribute("body"), arguments);
    if (results.size() < state.size()) refuse("the body has too few outputs");
    std::copy_n(results.begin(), state.size(), state.begin());
    collected.resize(results.size() - state.size(), {.sequence = Tensors{}});
    for (std::size_t i = 0; i < collected.size(); ++i) {
      const Value& result = results[state.size() + i];
      if (!result.tensor) refuse("only tensors can be collected");
      collected[i].kind = result.kind;
      collected[i].sequence->push_back(result.tensor);
    }
  }
  state.erase(state.begin());
  for (const Value& steps : collected) state.push_back({stack(*steps.sequence, 0), steps.kind});
  return state;
}

void require_length(Index length) {
  if (length > kMaxSequenceLength) refuse("a sequence is past the limit of {} tensors", kMaxSequenceLength);
}

Values listed(Tensors items, Kind kind) {
  require_length(std::ssize(items));
  graph::Allowance::spend_operations(std::ssize(items) / 256);
  return {{{}, kind, std::move(items)}};
}

Values construct(C c) {
  Tensors items;
  for (Index i = 0; i < c.input_count(); ++i) items.push_back(c[i]);
  return listed(items, c.value(0).kind);
}

// A negative position counts from the end.
Index position(C c, Index input, Index last) {
  const Index given = c.integer(input), place = given < 0 ? given + std::ssize(c.sequence(0)) : given;
  if (place < 0 || place > last) refuse("a sequence of {} has no position {}", c.sequence(0).size(), given);
  return place;
}

Values insert(C c) {
  Tensors items = c.sequence(0);
  items.insert(c.has(2) ? items.begin() + position(c, 2, std::ssize(items)) : items.end(), c[1]);
  return listed(items, c.value(1).kind);
}

Values split_to_sequence(C c) {
  const Index axis = c.axis(0, c[0].rank()), extent = c[0].extent(axis);
  Indices sizes;
  if (c.has(1) && c[1].rank() > 0) {
    sizes = c.integers(1);
  } else {
    const Index size = c.has(1) ? c.integer(1) : 1;
    if (size < 1) refuse("parts cannot have {} entries", size);
    require_length(ceil_div(extent, size));
    for (Index start = 0; start < extent; start += size) sizes.push_back(std::min(size, extent - start));
  }
  Tensors parts = pieces(c[0], axis, sizes);
  if (!c.has(1) && c.integer("keepdims", 1) == 0)
    for (Tensor& part : parts) part = without_axis(part, axis);
  return listed(parts, c.value(0).kind);
}

Tensor concat_from_sequence(C c) {
  const Index axis = c.integer("axis");
  return c.integer("new_axis", 0) != 0 ? stack(c.sequence(0), axis) : concatenate(c.sequence(0), axis);
}

}  // namespace

Operators control_operators() {
  return {
      {"If", branch},
      {"Loop", loop},
      {"SequenceEmpty", [](C c) { return listed({}, kind_of(c.integer("dtype", 0)).value_or(Kind::real)); }},
      {"SequenceConstruct", construct},
      {"SequenceInsert", insert},
      {"SequenceAt", [](C c) { return c.sequence(0)[position(c, 1, std::ssize(c.sequence(0)) - 1)]; }},
      {"SequenceLength", [](C c) { return c.number(static_cast<double>(c.sequence(0).size())); },
       Kind::integer},
      {"SplitToSequence", split_to_sequence},
      {"ConcatFromSequence", concat_from_sequence},
  };
}

}  // namespace lossland::io::onnx
