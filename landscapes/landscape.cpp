#include "landscapes/landscape.hpp"

#include <algorithm>

#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

class PointwisePlane : public Plane {
 public:
  PointwisePlane(LandscapePtr landscape, ConstSpan origin, const std::vector<ConstSpan>& directions)
      : landscape_(std::move(landscape)), origin_(origin.begin(), origin.end()) {
    for (const ConstSpan direction : directions) directions_.emplace_back(direction.begin(), direction.end());
  }

  std::vector<Value> values(ConstSpan coordinates) const override {
    const Index rank = std::ssize(directions_);
    std::vector<Value> values(coordinates.size() / rank);
    parallel_tasks(std::ssize(values), [&](Index i) {
      Vector point = origin_;
      for (Index k = 0; k < rank; ++k) add_scaled(point, coordinates[i * rank + k], directions_[k]);
      values[i] = landscape_->value(point);
    });
    return values;
  }

 private:
  LandscapePtr landscape_;
  Vector origin_;
  std::vector<Vector> directions_;
};

// Some tensors of a layout.
struct Selection {
  Layout whole;
  Indices tensors;

  Vector placed(ConstSpan part, Vector full) const {
    place_tensors(whole, tensors, part, full);
    return full;
  }
  void select(ConstSpan full, Span part) const {
    std::ranges::copy(select_tensors(whole, tensors, full), part.begin());
  }
};

class RestrictedOperator : public SymmetricOperator {
 public:
  RestrictedOperator(std::unique_ptr<SymmetricOperator> whole, Selection selection, Index size)
      : whole_(std::move(whole)), selection_(std::move(selection)), size_(size) {}

  Index size() const override { return size_; }

  void multiply(ConstSpan vectors, Span products) const override {
    Vector product(whole_->size());
    for (Index at = 0; at < std::ssize(vectors); at += size_) {
      whole_->multiply(selection_.placed(vectors.subspan(at, size_), Vector(whole_->size())), product);
      selection_.select(product, products.subspan(at, size_));
    }
  }

 private:
  std::unique_ptr<SymmetricOperator> whole_;
  Selection selection_;
  Index size_;
};

class RestrictedLandscape : public Landscape {
 public:
  RestrictedLandscape(LandscapePtr whole, std::span<const Index> tensors, ConstSpan point)
      : whole_(std::move(whole)),
        selection_{whole_->layout(), {tensors.begin(), tensors.end()}},
        held_(point.begin(), point.end()) {
    std::vector<Parameter> kept;
    for (const Index tensor : tensors) kept.push_back(whole_->layout().tensors().at(tensor));
    layout_ = Layout(std::move(kept));
  }

  const Layout& layout() const override { return layout_; }
  Index samples() const override { return whole_->samples(); }
  Precision precision() const override { return whole_->precision(); }
  State state() const override { return whole_->state(); }

  Value value(ConstSpan point) const override { return whole_->value(selection_.placed(point, held_)); }

  Value gradient(ConstSpan point, Span gradient) const override {
    Vector full(held_.size());
    const Value value = whole_->gradient(selection_.placed(point, held_), full);
    selection_.select(full, gradient);
    return value;
  }

  Value minibatch_gradient(ConstSpan point, const Minibatch& batch, Span gradient) const override {
    Vector full(held_.size());
    const Value value = whole_->minibatch_gradient(selection_.placed(point, held_), batch, full);
    selection_.select(full, gradient);
    return value;
  }

  std::unique_ptr<SymmetricOperator> curvature(ConstSpan point, Matrix matrix) const override {
    return std::make_unique<RestrictedOperator>(whole_->curvature(selection_.placed(point, held_), matrix),
                                                selection_, size());
  }

  LandscapePtr on_samples(std::span<const Index> samples) const override {
    return around(whole_->on_samples(samples));
  }
  LandscapePtr in_precision(Precision precision) const override {
    return around(whole_->in_precision(precision));
  }
  LandscapePtr with_state(const State& state) const override { return around(whole_->with_state(state)); }

 private:
  LandscapePtr around(const LandscapePtr& whole) const {
    return whole->restricted(selection_.tensors, held_);
  }

  LandscapePtr whole_;
  Selection selection_;
  Vector held_;
  Layout layout_;
};

}  // namespace

Value Landscape::minibatch_gradient(ConstSpan point, const Minibatch& /*batch*/, Span gradient) const {
  return this->gradient(point, gradient);
}

std::unique_ptr<Plane> Landscape::plane(ConstSpan origin, const std::vector<ConstSpan>& directions) const {
  return std::make_unique<PointwisePlane>(shared_from_this(), origin, directions);
}

LandscapePtr Landscape::on_samples(std::span<const Index> /*samples*/) const { return shared_from_this(); }

LandscapePtr Landscape::in_precision(Precision /*precision*/) const { return shared_from_this(); }

LandscapePtr Landscape::with_state(const State& /*state*/) const { return shared_from_this(); }

LandscapePtr Landscape::restricted(std::span<const Index> tensors, ConstSpan point) const {
  return std::make_shared<RestrictedLandscape>(shared_from_this(), tensors, point);
}

Vector select_tensors(const Layout& layout, std::span<const Index> tensors, ConstSpan full) {
  Vector part;
  for (const Index place : tensors) {
    const Parameter& tensor = layout.tensors().at(place);
    const ConstSpan entries = full.subspan(tensor.offset, tensor.size());
    part.insert(part.end(), entries.begin(), entries.end());
  }
  return part;
}

void place_tensors(const Layout& layout, std::span<const Index> tensors, ConstSpan part, Span full) {
  for (const Index place : tensors) {
    const Parameter& tensor = layout.tensors().at(place);
    std::copy_n(part.begin(), tensor.size(), full.begin() + tensor.offset);
    part = part.subspan(tensor.size());
  }
}

}  // namespace lossland
