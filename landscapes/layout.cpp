#include "landscapes/layout.hpp"

namespace lossland {

Index Parameter::filter_count() const {
  Index count = 1;
  for (const FilterAxis& axis : filter_axes) count *= axis.extent;
  return count;
}

Index Parameter::filter_of(Index flat) const {
  Index filter = 0;
  for (const FilterAxis& axis : filter_axes) filter = filter * axis.extent + flat / axis.stride % axis.extent;
  return filter;
}

Layout::Layout(std::vector<Parameter> tensors) : tensors_(std::move(tensors)) {
  for (Parameter& tensor : tensors_) {
    tensor.offset = size_;
    size_ += tensor.size();
  }
}

Layout Layout::subset(std::span<const Index> places) const {
  std::vector<Parameter> kept;
  for (const Index place : places) kept.push_back(tensors_.at(place));
  return Layout(std::move(kept));
}

}  // namespace lossland
