#include "landscapes/networks/objective/dataset.hpp"

#include <mutex>
#include <stdexcept>

namespace lossland {
namespace {

class MemoryColumn : public Column {
 public:
  explicit MemoryColumn(Array values)
      : values_(std::move(values)), sample_shape_(values_.shape().begin() + 1, values_.shape().end()) {}

  Index samples() const override { return values_.shape()[0]; }
  const Shape& sample_shape() const override { return sample_shape_; }
  Dtype dtype() const override { return values_.dtype(); }
  Array read(std::span<const Index> samples) const override { return values_.rows(samples); }
  Held held() const override { return {.fixed = std::ssize(values_.bytes())}; }

 private:
  Array values_;
  Shape sample_shape_;
};

class ReadAheadColumn : public Column {
 public:
  explicit ReadAheadColumn(ColumnPtr source)
      : source_(std::move(source)), copy_(column_in_memory(source_->read(index_range(source_->samples())))) {}

  Index samples() const override { return source_->samples(); }
  const Shape& sample_shape() const override { return source_->sample_shape(); }
  Dtype dtype() const override { return source_->dtype(); }
  Array read(std::span<const Index> samples) const override { return reader()->read(samples); }

  Held held() const override {
    const ColumnPtr column = reader();
    return {.releasable = column == source_ ? 0 : column->held().fixed};
  }
  void release() const override {
    const std::lock_guard lock(mutex_);
    copy_ = source_;
  }

 private:
  ColumnPtr reader() const {
    const std::lock_guard lock(mutex_);
    return copy_;
  }

  ColumnPtr source_;
  mutable std::mutex mutex_;
  mutable ColumnPtr copy_;
};

}  // namespace

ColumnPtr column_in_memory(Array values) {
  if (values.shape().empty()) throw std::invalid_argument("a column needs a sample axis");
  return std::make_shared<MemoryColumn>(std::move(values));
}

ColumnPtr column_read_ahead(ColumnPtr source) { return std::make_shared<ReadAheadColumn>(std::move(source)); }

std::vector<ColumnPtr> Dataset::columns() const {
  std::vector<ColumnPtr> all;
  all.reserve(inputs.size() + 1);
  for (const DataInput& input : inputs) all.push_back(input.column);
  if (targets) all.push_back(targets);
  return all;
}

}  // namespace lossland
