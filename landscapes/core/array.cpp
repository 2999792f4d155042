#include "landscapes/core/array.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

// A cast of NaN, or of a real number outside an integer's range, is undefined.
template <class T>
T saturated(double value) {
  using Limits = std::numeric_limits<T>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return std::isnan(value) ? 0 : static_cast<T>(std::max(value, static_cast<double>(Limits::min())));
}

template <class T>
std::vector<T> converted(const Numbers& numbers) {
  return std::visit(
      []<class Stored>(std::span<const Stored> values) {
        if constexpr (std::is_integral_v<T> && std::is_floating_point_v<Stored>) {
          std::vector<T> whole(values.size());
          std::transform(values.begin(), values.end(), whole.begin(), saturated<T>);
          return whole;
        } else {
          return std::vector<T>(values.begin(), values.end());
        }
      },
      numbers);
}

}  // namespace

Array::Array(Shape shape, Numbers numbers, std::shared_ptr<const void> owner)
    : shape_(std::move(shape)), numbers_(numbers), owner_(std::move(owner)) {
  check_size();
}

void Array::check_size() const {
  if (element_count(shape_) != size())
    refuse("{} numbers do not fill the shape {}", size(), to_string(shape_));
}

Index Array::size() const {
  return std::visit([](auto values) { return std::ssize(values); }, numbers_);
}

std::span<const std::byte> Array::bytes() const {
  return std::visit([](auto values) { return std::as_bytes(values); }, numbers_);
}

double Array::operator[](Index flat) const {
  return std::visit([flat](auto values) { return static_cast<double>(values[flat]); }, numbers_);
}

std::vector<double> Array::to_doubles() const { return converted<double>(numbers_); }

Array Array::as(Dtype target) const {
  if (target == dtype()) return *this;
  switch (target) {
    case Dtype::uint8:
      return {shape_, converted<std::uint8_t>(numbers_)};
    case Dtype::int64:
      return {shape_, converted<std::int64_t>(numbers_)};
    case Dtype::float32:
      return {shape_, converted<float>(numbers_)};
    case Dtype::float64:
      break;
  }
  return {shape_, converted<double>(numbers_)};
}

Array Array::reshaped(Shape shape) const { return {std::move(shape), numbers_, owner_}; }

Array Array::rows(std::span<const Index> indices) const {
  Shape shape = shape_;
  shape.at(0) = 1;
  const Index width = element_count(shape);
  shape[0] = std::ssize(indices);
  return std::visit(
      [&](auto values) {
        std::vector<typename decltype(values)::value_type> picked;
        picked.reserve(indices.size() * width);
        for (const Index row : indices) {
          if (row < 0 || row >= shape_[0]) throw std::out_of_range("Array::rows");
          picked.insert(picked.end(), values.begin() + row * width, values.begin() + (row + 1) * width);
        }
        return Array(shape, std::move(picked));
      },
      numbers_);
}

}  // namespace lossland
