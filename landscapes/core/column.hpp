#pragma once

#include <memory>
#include <span>

#include "landscapes/core/array.hpp"

namespace lossland {

// One array with samples first, read a block of samples at a time. May be called concurrently.
class Column {
 public:
  virtual ~Column() = default;
  virtual Index samples() const = 0;
  virtual const Shape& sample_shape() const = 0;
  virtual Dtype dtype() const = 0;
  virtual Array read(std::span<const Index> samples) const = 0;

  // The bytes that it has in memory: for good, and only until release().
  struct Held {
    Index fixed = 0;
    Index releasable = 0;
  };
  virtual Held held() const { return {}; }
  virtual void release() const {}
};
using ColumnPtr = std::shared_ptr<const Column>;

}  // namespace lossland
