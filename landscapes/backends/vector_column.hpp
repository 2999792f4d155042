#pragma once

#include "landscapes/backends/vector.hpp"
#include "landscapes/core/column.hpp"

namespace lossland {

// A vector, cut into samples of one shape. Its own backend reads it where it lies.
class VectorColumn final : public Column {
 public:
  VectorColumn(Vector vector, Shape sample_shape)
      : vector_(std::move(vector)), shape_(std::move(sample_shape)) {}

  const Vector& vector() const { return vector_; }
  Index samples() const override { return vector_.size() / element_count(shape_); }
  const Shape& sample_shape() const override { return shape_; }
  Dtype dtype() const override {
    return vector_.precision() == Precision::float32 ? Dtype::float32 : Dtype::float64;
  }
  Array read(std::span<const Index> rows) const override {
    Shape shape = shape_;
    shape.insert(shape.begin(), samples());
    return vector_.download().reshaped(shape).rows(rows);
  }

 private:
  Vector vector_;
  Shape shape_;
};

}  // namespace lossland
