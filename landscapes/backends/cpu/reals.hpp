#pragma once

#include <span>
#include <variant>

#include "landscapes/core/doubles.hpp"
#include "landscapes/core/shape.hpp"

namespace lossland::cpu {

// Borrowed host numbers in either precision.
using Reals = std::variant<Span, std::span<float>>;

template <class... Spans>
Index length_of(const std::variant<Spans...>& vector) {
  return std::visit([](auto values) { return std::ssize(values); }, vector);
}

template <class... Spans>
std::variant<Spans...> piece_of(const std::variant<Spans...>& vector, Index offset, Index count) {
  return std::visit([=](auto values) { return std::variant<Spans...>(values.subspan(offset, count)); },
                    vector);
}

}  // namespace lossland::cpu
