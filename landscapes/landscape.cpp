#include "landscapes/landscape.hpp"

#include <algorithm>

#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

class FunctionOperator final : public SymmetricOperator {
 public:
  FunctionOperator(Space space, std::function<Vec(const Vec&)> multiply, double error)
      : space_(space), multiply_(std::move(multiply)), error_(error) {}

  Space space() const override { return space_; }
  double error() const override { return error_; }
  std::vector<Vec> multiply(Vecs vectors) const override {
    std::vector<Vec> products(vectors.size());
    std::ranges::transform(vectors, products.begin(), std::cref(multiply_));
    return products;
  }

 private:
  Space space_;
  std::function<Vec(const Vec&)> multiply_;
  double error_;
};

class PointwisePlane : public Plane {
 public:
  PointwisePlane(LandscapePtr landscape, const Vec& origin, Vecs directions)
      : landscape_(std::move(landscape)), basis_(directions.begin(), directions.end()) {
    basis_.push_back(origin);
  }

  std::vector<Value> values(ConstSpan coordinates) const override {
    const Index rank = std::ssize(basis_) - 1;
    std::vector<Value> values(coordinates.size() / rank);
    parallel_tasks(std::ssize(values), [&](Index i) {
      Vector factors(rank + 1, 1);
      std::copy_n(&coordinates[i * rank], rank, factors.begin());
      values[i] = landscape_->value(combination(factors, basis_));
    });
    return values;
  }

 private:
  LandscapePtr landscape_;
  // The directions, then the origin.
  std::vector<Vec> basis_;
};

}  // namespace

std::unique_ptr<SymmetricOperator> make_operator(Space space, std::function<Vec(const Vec&)> multiply,
                                                 double error) {
  return std::make_unique<FunctionOperator>(space, std::move(multiply), error);
}

Value Landscape::minibatch_gradient(const Vec& point, const Minibatch& /*batch*/, Vec& gradient) const {
  return this->gradient(point, gradient);
}

std::unique_ptr<Plane> Landscape::plane(const Vec& origin, Vecs directions) const {
  return std::make_unique<PointwisePlane>(shared_from_this(), origin, directions);
}

Footprint Landscape::footprint(const Work& work) const {
  if (work.kind != Work::Kind::plane) return {};
  return {0, space().bytes() + footprint({Work::Kind::value}).total()};
}

LandscapePtr Landscape::on_samples(std::span<const Index> /*samples*/) const { return shared_from_this(); }

LandscapePtr Landscape::in_precision(Precision /*precision*/) const { return shared_from_this(); }

LandscapePtr Landscape::with_state(const State& /*state*/) const { return shared_from_this(); }

Vec select_tensors(const Layout& layout, std::span<const Index> tensors, const Vec& full) {
  std::vector<Vec> parts;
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

Vec with_tensors(const Layout& layout, std::span<const Index> tensors, const Vec& part, Vec full) {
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
