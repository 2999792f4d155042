#include <cmath>
#include <limits>

#include "io/models/onnx/call.hpp"

namespace lossland::io::onnx {
namespace {

using C = const Call&;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Op op>
Tensor unary(C c) {
  return apply(op, {c[0]});
}

template <Op op>
Tensor binary(C c) {
  return apply(op, {c[0], c[1]});
}

template <Op op>
Tensor reversed(C c) {
  return apply(op, {c[1], c[0]});
}

template <Op op>
Tensor variadic(C c) {
  Tensor result = c[0];
  for (Index i = 1; i < c.input_count(); ++i) result = apply(op, {result, c[i]});
  return result;
}

template <Tensor (*layer)(Tensor)>
Tensor activation(C c) {
  return layer(c[0]);
}

Tensor equals(Tensor x, double value) { return equal(x, scalar_like(x, value)); }
Tensor floor(Tensor x) { return apply(Op::floor, {x}); }
Tensor expm1(Tensor x) { return apply(Op::expm1, {x}); }
Tensor log1p(Tensor x) { return apply(Op::log1p, {x}); }

Values cast(const Value& from, Tensor x, Kind to) {
  if (to == Kind::boolean && from.kind != Kind::boolean) return {{1.0 - equals(x, 0), to}};
  return {{to == Kind::integer && from.kind == Kind::real ? truncated(x) : x, to}};
}

Values cast_to_type(C c) {
  const std::optional<Kind> to = kind_of(c.integer("to"));
  if (!to) refuse("casts to strings, complex or quantised numbers are not supported");
  return cast(c.value(0), c[0], *to);
}

Tensor integral_if_needed(C c, Tensor result) {
  return c.value(0).kind == Kind::real ? result : truncated(result);
}

Tensor raised(C c) {
  if (!c.is_constant(1) || c[1].size() != 1) return integral_if_needed(c, binary<Op::pow>(c));
  const Shape shape = graph::broadcast_shapes(c[0].shape(), c[1].shape());
  return integral_if_needed(c, reshape(power(c[0], c.real(1)), shape));
}

Tensor remainder(C c) {
  const Tensor times = truncated(c[0] / c[1]), rest = c[0] - select(times, c[1] * times, times);
  return c.integer("fmod", 0) != 0 ? rest : rest + gate(-(rest * c[1]), c[1]);
}

Tensor clip(C c) {
  if (c.opset < 11) return layers::clip(c[0], c.real("min", -kInfinity), c.real("max", kInfinity));
  const auto is_fixed = [&](Index i) { return !c.has(i) || c.is_constant(i); };
  if (is_fixed(1) && is_fixed(2))
    return layers::clip(c[0], c.has(1) ? c.real(1) : -kInfinity, c.has(2) ? c.real(2) : kInfinity);
  const Tensor raised = c.has(1) ? maximum(c[1], c[0]) : c[0];
  return c.has(2) ? minimum(c[2], raised) : raised;
}

Tensor is_infinite(C c) {
  return equals(c[0], kInfinity) * (c.integer("detect_positive", 1) != 0 ? 1.0 : 0.0) +
         equals(c[0], -kInfinity) * (c.integer("detect_negative", 1) != 0 ? 1.0 : 0.0);
}

// Written for |x|, so that nothing cancels; the sign is one whose product with x has slope 1 at 0.
Tensor asinh(C c) {
  const Tensor sign = 1.0 - 2.0 * less(c[0], c.number(0)), x = c[0] * sign;
  return sign * log1p(x + x * x / (1.0 + sqrt(1.0 + x * x)));
}

Tensor shrink(C c) {
  const double bias = c.real("bias", 0), threshold = c.real("lambd", 0.5);
  return gate(c[0] - threshold, c[0] - bias) + gate(-c[0] - threshold, c[0] + bias);
}

Tensor gelu(C c) {
  return c.choice<bool>("approximate", {{"none", false}, {"tanh", true}}) ? layers::gelu_tanh(c[0])
                                                                          : layers::gelu(c[0]);
}

Tensor swish(C c) { return c[0] * sigmoid(c[0] * c.real("alpha", 1)); }

Tensor celu(C c) {
  const double alpha = c.real("alpha", 1);
  return alpha * expm1(minimum(c.number(0), c[0]) / alpha) + maximum(c[0], c.number(0));
}

Values where(C c) {
  // A fixed choice keeps the other side's weights out of the model.
  if (c.is_constant(0) && c[0].node().op == Op::fill) {
    const Shape shape =
        graph::broadcast_shapes(c[0].shape(), graph::broadcast_shapes(c[1].shape(), c[2].shape()));
    return {{broadcast_to(c[c[0].node().scalars[0] != 0 ? 1 : 2], shape), c.value(1).kind}};
  }
  return {{select(c[0], c[1], c[2]), c.value(1).kind}};
}

}  // namespace

Operators elementwise_operators() {
  constexpr Kind kBoolean = Kind::boolean;
  return {
      {"Identity", [](C c) { return Values{c.value(0)}; }},
      {"Cast", cast_to_type},
      {"CastLike", [](C c) { return cast(c.value(0), c[0], c.value(1).kind); }},

      {"Add", binary<Op::add>},
      {"Sub", binary<Op::sub>},
      {"Mul", binary<Op::mul>},
      {"Div", [](C c) { return integral_if_needed(c, c[0] / c[1]); }},
      {"Mod", remainder},
      {"Pow", raised},
      {"Sum", variadic<Op::add>},
      {"Mean", [](C c) { return variadic<Op::add>(c) / static_cast<double>(c.input_count()); }},
      {"Max", variadic<Op::max>},
      {"Min", variadic<Op::min>},
      {"Clip", clip},

      {"Abs", unary<Op::abs>},
      {"Neg", unary<Op::neg>},
      {"Sign", unary<Op::sign>},
      {"Floor", unary<Op::floor>},
      {"Ceil", [](C c) { return -floor(-c[0]); }},
      {"Round", unary<Op::round>},
      {"Reciprocal", [](C c) { return 1.0 / c[0]; }},
      {"Sqrt", unary<Op::sqrt>},
      {"Exp", unary<Op::exp>},
      {"Expm1", unary<Op::expm1>},
      {"Log", unary<Op::log>},
      {"Log1p", unary<Op::log1p>},
      {"Erf", unary<Op::erf>},
      {"Sin", unary<Op::sin>},
      {"Cos", unary<Op::cos>},
      {"Tan", [](C c) { return unary<Op::sin>(c) / unary<Op::cos>(c); }},
      {"Asin", unary<Op::asin>},
      {"Acos", unary<Op::acos>},
      {"Atan", unary<Op::atan>},
      {"Sinh", [](C c) { return (expm1(c[0]) - expm1(-c[0])) * 0.5; }},
      {"Cosh", [](C c) { return (exp(c[0]) + exp(-c[0])) * 0.5; }},
      {"Tanh", unary<Op::tanh>},
      {"Asinh", asinh},
      {"Acosh", [](C c) { return log(c[0] + sqrt((c[0] - 1.0) * (c[0] + 1.0))); }},
      {"Atanh", [](C c) { return (log1p(c[0]) - log1p(-c[0])) * 0.5; }},

      {"Equal", binary<Op::equal>, kBoolean},
      {"Less", binary<Op::less>, kBoolean},
      {"LessOrEqual", binary<Op::less_equal>, kBoolean},
      {"Greater", reversed<Op::less>, kBoolean},
      {"GreaterOrEqual", reversed<Op::less_equal>, kBoolean},
      {"IsNaN", [](C c) { return 1.0 - equal(c[0], c[0]); }, kBoolean},
      {"IsInf", is_infinite, kBoolean},
      {"Not", [](C c) { return 1.0 - c[0]; }},
      {"And", binary<Op::mul>},
      {"Or", binary<Op::max>},
      {"Xor", [](C c) { return 1.0 - equal(c[0], c[1]); }},
      {"Where", where},

      {"Relu", unary<Op::relu>},
      {"Sigmoid", unary<Op::sigmoid>},
      {"Softplus", unary<Op::softplus>},
      {"Softsign", activation<layers::softsign>},
      {"Mish", activation<layers::mish>},
      {"LeakyRelu", [](C c) { return layers::leaky_relu(c[0], c.number(c.real("alpha", 0.01))); }},
      {"PRelu", [](C c) { return layers::leaky_relu(c[0], c[1]); }},
      {"ThresholdedRelu", [](C c) { return gate(c[0] - c.real("alpha", 1), c[0]); }},
      {"Elu", [](C c) { return layers::elu(c[0], c.real("alpha", 1)); }},
      {"Celu", celu},
      {"Selu",
       [](C c) {
         return c.real("gamma", 1.0507009873554805) * layers::elu(c[0], c.real("alpha", 1.6732632423543772));
       }},
      {"HardSigmoid",
       [](C c) { return layers::clip(c[0] * c.real("alpha", 0.2) + c.real("beta", 0.5), 0, 1); }},
      {"HardSwish", [](C c) { return c[0] * layers::clip(c[0] / 6.0 + 0.5, 0, 1); }},
      {"Shrink", shrink},
      {"Gelu", gelu},
      {"Swish", swish},
      {"GeGLU", [](C c) { return gelu(c) * c[1]; }},
      {"SwiGLU", [](C c) { return swish(c) * c[1]; }},
  };
}

}  // namespace lossland::io::onnx
