#pragma once

#include "landscapes/landscape.hpp"

namespace lossland {

// A landscape that is computed from another, whose samples, precision, device and state it has.
class Wrapper : public Landscape {
 public:
  Wrapper(LandscapePtr inner, Layout layout) : inner_(std::move(inner)), layout_(std::move(layout)) {}

  const Layout& layout() const override { return layout_; }
  Index samples() const override { return inner_->samples(); }
  Precision precision() const override { return inner_->precision(); }
  const Backend& backend() const override { return inner_->backend(); }
  State state() const override { return inner_->state(); }

  LandscapePtr on_samples(std::span<const Index> samples) const override {
    return around(inner_->on_samples(samples));
  }
  LandscapePtr in_precision(Precision precision) const override {
    return around(inner_->in_precision(precision));
  }
  LandscapePtr with_state(const State& state) const override { return around(inner_->with_state(state)); }

 protected:
  // The same wrapper around a variant of the inner landscape.
  virtual LandscapePtr around(LandscapePtr inner) const = 0;

  const LandscapePtr inner_;

 private:
  Layout layout_;
};

// The inner landscape at w(z), as a function of z.
class Reparametrized : public Wrapper {
 public:
  using Wrapper::Wrapper;

  Value value(const Vector& z) const override { return inner_->value(lift(z)); }
  Value gradient(const Vector& z, Vector& gradient) const override {
    return pulled(z, inner_->gradient(lift(z), gradient), gradient);
  }
  Value minibatch_gradient(const Vector& z, const Minibatch& batch, Vector& gradient) const override {
    return pulled(z, inner_->minibatch_gradient(lift(z), batch, gradient), gradient);
  }

  // The inner landscape works on a point of its own, and returns a vector of its own.
  Footprint footprint(const Work& work) const override {
    if (work.kind == Work::Kind::plane) return Landscape::footprint(work);
    Footprint least = inner_->footprint(work);
    if (work.kind == Work::Kind::curvature) least.held += inner_->space().bytes();
    least.running += inner_->space().bytes(work.kind == Work::Kind::value ? 1 : 2);
    return least;
  }

 protected:
  // w(z)
  virtual Vector lift(const Vector& z) const = 0;
  // J'g, with J the Jacobian of w at z.
  virtual Vector pull(const Vector& z, const Vector& g) const = 0;

 private:
  Value pulled(const Vector& z, Value value, Vector& gradient) const {
    gradient = pull(z, gradient);
    return value;
  }
};

}  // namespace lossland
