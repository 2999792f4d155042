#pragma once

#include <span>
#include <variant>

#include "landscapes/core/shape.hpp"
#include "landscapes/core/vectors.hpp"

namespace lossland {

// A borrowed vector in either precision, for work that computes in float32 and so gains nothing from doubles.
using Reals = std::variant<Span, std::span<float>>;
using ConstReals = std::variant<ConstSpan, std::span<const float>>;

template <class... Spans>
Index length_of(const std::variant<Spans...>& vector) {
  return std::visit([](auto values) { return std::ssize(values); }, vector);
}

template <class... Spans>
std::variant<Spans...> piece_of(const std::variant<Spans...>& vector, Index offset, Index count) {
  return std::visit([=](auto values) { return std::variant<Spans...>(values.subspan(offset, count)); },
                    vector);
}

// As for doubles: the sum is in double, and does not depend on the threads.
double dot(std::span<const float> x, std::span<const float> y);
void add_scaled(std::span<float> y, double a, std::span<const float> x);

}  // namespace lossland
