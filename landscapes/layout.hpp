#pragma once

#include <span>
#include <string>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland {

enum class Role { weight, bias, normalization };

// Position (flat / stride) % extent of a row-major element.
struct FilterAxis {
  Index extent;
  Index stride;
};

// One named tensor within a parameter vector.
struct Parameter {
  std::string name;
  Shape shape;
  Role role = Role::weight;
  // The axes that tell output units apart; with none, the tensor is one filter.
  std::vector<FilterAxis> filter_axes;
  Index offset = 0;

  Index size() const { return element_count(shape); }
  Index filter_count() const;
  Index filter_of(Index flat) const;
};

// How a parameter vector divides into tensors.
class Layout {
 public:
  Layout() = default;
  // Sets the offsets.
  explicit Layout(std::vector<Parameter> tensors);

  const std::vector<Parameter>& tensors() const { return tensors_; }
  Index size() const { return size_; }
  // The layout of the tensors at these places.
  Layout subset(std::span<const Index> places) const;

 private:
  std::vector<Parameter> tensors_;
  Index size_ = 0;
};

}  // namespace lossland
