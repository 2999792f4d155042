#pragma once

#include <string>
#include <vector>

#include "io/models/onnx/file.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/networks/layers/layers.hpp"

// What an operator's lowering sees. Operators work on whole batches, in the file's own shapes, and need not
// know which axis counts the samples: for_one_sample() removes it afterwards.
namespace lossland::io::onnx {

using graph::Op;
using graph::Tensor;
using Tensors = std::vector<Tensor>;

// A tensor, a sequence of tensors, or neither if absent.
struct Value {
  Tensor tensor;
  Kind kind = Kind::real;
  std::optional<Tensors> sequence;

  explicit operator bool() const { return tensor || sequence; }
};
using Values = std::vector<Value>;

class Tracer;

// One use of an operator. Whatever is missing or malformed is refused.
class Call {
 public:
  Tracer& tracer;
  const Operation& operation;
  Index opset;
  Values inputs;
  // With a function's references resolved.
  std::map<std::string, const Attribute*> attributes;

  graph::Graph& graph() const;
  Tensor number(double value) const { return graph().fill({}, value); }
  Tensor constant(Shape shape, Indices values) const;

  Index input_count() const { return std::ssize(inputs); }
  Index output_count() const { return std::ssize(operation.outputs); }
  bool has(Index input) const { return input < input_count() && inputs[input]; }
  const Value& value(Index input) const;
  Tensor operator[](Index input) const;
  // No tensor if the input is absent.
  Tensor optional(Index input) const { return has(input) ? (*this)[input] : Tensor{}; }
  const Tensors& sequence(Index input) const;

  // Whether an input depends on neither data nor weights.
  bool is_constant(Index input) const;
  // The numbers of an input that does not depend on the data.
  std::vector<double> reals(Index input) const;
  Indices integers(Index input) const;
  double real(Index input) const;
  Index integer(Index input) const;

  bool has(const std::string& attribute) const { return attributes.contains(attribute); }
  // Empty if absent.
  const Attribute& attribute(const std::string& name) const;
  // Without `usual`, the attribute is required.
  Index integer(const std::string& name, std::optional<Index> usual = {}) const;
  double real(const std::string& name, double usual) const;
  std::string text(const std::string& name, const std::string& usual) const;
  // A list that was an attribute in early opsets and is an input in later ones. Empty if absent.
  Indices list(const std::string& name, Index input) const;
  // The attribute "axis", as a place in [0, rank).
  Index axis(std::optional<Index> usual, Index rank) const;

  // What a text attribute stands for; the first choice is the default.
  template <class T>
  T choice(const std::string& name, std::initializer_list<std::pair<const char*, T>> choices) const {
    const std::string given = text(name, choices.begin()->first);
    for (const auto& [word, meaning] : choices)
      if (given == word) return meaning;
    refuse("{} '{}' is not supported", name, given);
  }
};

struct Operator {
  // One result, by default of the first input's kind.
  Operator(const char* name, Tensor (*lower)(const Call&), std::optional<Kind> kind = {})
      : name(name), single(lower), kind(kind) {}
  Operator(const char* name, Values (*lower)(const Call&)) : name(name), several(lower) {}

  const char* name;
  Tensor (*single)(const Call&) = nullptr;
  Values (*several)(const Call&) = nullptr;
  std::optional<Kind> kind;
};
using Operators = std::vector<Operator>;

Operators elementwise_operators();
Operators shape_operators();
Operators index_operators();
Operators reduction_operators();
Operators layer_operators();
Operators image_operators();
Operators sequence_layer_operators();
Operators control_operators();

// Replaces the nodes of each spelled-out dropout by a Dropout with four inputs, which gathered_dropout()
// lowers.
void gather_dropouts(Body& body);
Tensor gathered_dropout(const Call& call);

// Null if the operator is not supported.
const Operator* find_operator(const std::string& type);

// Used by several groups of operators.

Index to_integer(double value);
Tensor with_unit_axis(Tensor x, Index axis);
Tensor without_axis(Tensor x, Index axis);
// Rows are the axes before `axis`.
Tensor as_matrix(Tensor x, Index axis);
// Consecutive slices that cover the axis.
Tensors pieces(Tensor x, Index axis, const Indices& sizes);
Tensor stack(Tensors parts, Index axis);
// 0, 1, ... along one axis of a tensor with `rank` axes.
Tensor count_along(graph::Graph& graph, Index count, Index axis, Index rank);
// Axes [first, rank).
Indices axes_from(Index first, Index rank);
void require_rank(Tensor x, Index least, Index most = graph::kMaxRank);
// Rounds towards zero.
Tensor truncated(Tensor x);
// The square root of a sum of squares, with slope 0 at 0.
Tensor norm_from_squares(Tensor squares);

}  // namespace lossland::io::onnx
