// The default of Landscape::restricted(), for landscapes that cannot hold tensors fixed themselves.
#include "landscapes/wrappers/wrapper.hpp"

namespace lossland {
namespace {

class RestrictedLandscape : public Reparametrized {
 public:
  RestrictedLandscape(const LandscapePtr& whole, std::span<const Index> tensors, Vector point)
      : Reparametrized(whole, whole->layout().subset(tensors)),
        tensors_(tensors.begin(), tensors.end()),
        held_(std::move(point)) {}

  std::unique_ptr<SymmetricOperator> curvature(const Vector& point, Matrix matrix) const override {
    const std::shared_ptr<const SymmetricOperator> whole = inner_->curvature(lift(point), matrix);
    const auto multiply = [whole, layout = inner_->layout(), tensors = tensors_](const Vector& vector) {
      return select_tensors(layout, tensors,
                            *whole * with_tensors(layout, tensors, vector, whole->space().zeros()));
    };
    return make_operator(space(), multiply, whole->error());
  }

 private:
  LandscapePtr around(LandscapePtr whole) const override { return whole->restricted(tensors_, held_); }
  Vector lift(const Vector& part) const override {
    return with_tensors(inner_->layout(), tensors_, part, held_);
  }
  Vector pull(const Vector& /*part*/, const Vector& g) const override {
    return select_tensors(inner_->layout(), tensors_, g);
  }

  Indices tensors_;
  Vector held_;
};

}  // namespace

LandscapePtr Landscape::restricted(std::span<const Index> tensors, const Vector& point) const {
  return std::make_shared<RestrictedLandscape>(shared_from_this(), tensors, point);
}

}  // namespace lossland
