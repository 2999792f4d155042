#include "landscapes/landscape.hpp"

#include <algorithm>

#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

class FunctionOperator final : public SymmetricOperator {
 public:
  FunctionOperator(Space space, std::function<Vector(const Vector&)> multiply, double error)
      : space_(space), multiply_(std::move(multiply)), error_(error) {}

  Space space() const override { return space_; }
  double error() const override { return error_; }
  std::vector<Vector> multiply(Vectors vectors) const override {
    std::vector<Vector> products(vectors.size());
    std::ranges::transform(vectors, products.begin(), std::cref(multiply_));
    return products;
  }

 private:
  Space space_;
  std::function<Vector(const Vector&)> multiply_;
  double error_;
};

class PointwisePlane : public Plane {
 public:
  PointwisePlane(LandscapePtr landscape, const Vector& origin, Vectors directions)
      : landscape_(std::move(landscape)), basis_(directions.begin(), directions.end()) {
    basis_.push_back(origin);
  }

  std::vector<Value> values(ConstSpan coordinates) const override {
    const Index rank = std::ssize(basis_) - 1;
    std::vector<Value> values(coordinates.size() / rank);
    parallel_tasks(std::ssize(values), [&](Index i) {
      Doubles factors(rank + 1, 1);
      std::copy_n(&coordinates[i * rank], rank, factors.begin());
      values[i] = landscape_->value(combination(factors, basis_));
    });
    return values;
  }

 private:
  LandscapePtr landscape_;
  // The directions, then the origin.
  std::vector<Vector> basis_;
};

}  // namespace

std::unique_ptr<SymmetricOperator> make_operator(Space space, std::function<Vector(const Vector&)> multiply,
                                                 double error) {
  return std::make_unique<FunctionOperator>(space, std::move(multiply), error);
}

Value Landscape::minibatch_gradient(const Vector& point, const Minibatch& /*batch*/, Vector& gradient) const {
  return this->gradient(point, gradient);
}

std::unique_ptr<Plane> Landscape::plane(const Vector& origin, Vectors directions) const {
  return std::make_unique<PointwisePlane>(shared_from_this(), origin, directions);
}

Footprint Landscape::footprint(const Work& work) const {
  if (work.kind != Work::Kind::plane) return {};
  return {0, space().bytes() + footprint({Work::Kind::value}).total()};
}

LandscapePtr Landscape::on_samples(std::span<const Index> /*samples*/) const { return shared_from_this(); }

LandscapePtr Landscape::in_precision(Precision /*precision*/) const { return shared_from_this(); }

LandscapePtr Landscape::with_state(const State& /*state*/) const { return shared_from_this(); }

Vector select_tensors(const Layout& layout, std::span<const Index> tensors, const Vector& full) {
  std::vector<Vector> parts;
  Index size = 0;
  for (const Index place : tensors) {
    const Parameter& tensor = layout.tensors().at(place);
    size += parts.emplace_back(full.part(tensor.offset, tensor.size())).size();
  }
  // Neighbouring tensors need no copy.
  if (!tensors.empty() && tensors.back() - tensors.front() + 1 == std::ssize(tensors))
    return full.part(layout.tensors()[tensors.front()].offset, size);
  return joined(full.space().resized(size), parts);
}

Vector with_tensors(const Layout& layout, std::span<const Index> tensors, const Vector& part, Vector full) {
  if (part.empty()) return full;
  if (part.precision() > full.precision()) full = full.in(part.precision());
  const View all = full.edit();
  for (Index first = 0; const Index place : tensors) {
    const Parameter& tensor = layout.tensors().at(place);
    assign(all.part(tensor.offset, tensor.size()), part.part(first, tensor.size()));
    first += tensor.size();
  }
  return full;
}

}  // namespace lossland
