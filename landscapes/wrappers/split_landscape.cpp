#include "landscapes/wrappers/split_landscape.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <unordered_map>

#include "landscapes/footprint.hpp"

namespace lossland {
namespace {

// Makes `part` the mean over processes, each with the weight given. One of weight 0 may hold anything.
void average(Span part, double weight, const SumOverProcesses& sum) {
  weight > 0 ? scale(part, weight) : std::fill(part.begin(), part.end(), 0.0);
  sum(part);
}

class SplitOperator : public SymmetricOperator {
 public:
  SplitOperator(std::unique_ptr<SymmetricOperator> share, Index size, double weight, SumOverProcesses sum)
      : share_(std::move(share)), size_(size), weight_(weight), sum_(std::move(sum)) {}

  Index size() const override { return size_; }
  void multiply(ConstSpan vectors, Span products) const override {
    if (share_) share_->multiply(vectors, products);
    average(products, weight_, sum_);
  }

 private:
  std::unique_ptr<SymmetricOperator> share_;
  Index size_;
  double weight_;
  SumOverProcesses sum_;
};

class SplitLandscape : public Landscape, public Accountable {
 public:
  // With no places, `share` only gives the layout and the precision.
  SplitLandscape(LandscapePtr share, Indices places, Index samples, SumOverProcesses sum)
      : share_(std::move(share)), places_(std::move(places)), samples_(samples), sum_(std::move(sum)) {}

  const Layout& layout() const override { return share_->layout(); }
  Index samples() const override { return samples_; }
  Precision precision() const override { return share_->precision(); }
  State state() const override { return share_->state(); }

  Value value(ConstSpan point) const override { return pooled(own_value(point)); }

  Value gradient(ConstSpan point, Span gradient) const override {
    const Value own = places_.empty() ? Value{} : share_->gradient(point, gradient);
    const Value all = pooled(own);
    average(gradient, own.counted / all.counted, sum_);
    return all;
  }

  Value minibatch_gradient(ConstSpan /*point*/, const Minibatch& /*batch*/,
                           Span /*gradient*/) const override {
    throw std::logic_error("a minibatch cannot be split over processes");
  }

  std::unique_ptr<SymmetricOperator> curvature(ConstSpan point, Matrix matrix) const override {
    const Value own = own_value(point);
    const Value all = pooled(own);
    double weight = own.counted / all.counted;
    // A sample's loss is its sum over tokens divided by the mean count of tokens, and the Fisher squares
    // that.
    if (matrix == Matrix::empirical_fisher && weight > 0)
      weight *= weight * static_cast<double>(all.samples) / static_cast<double>(own.samples);
    return std::make_unique<SplitOperator>(weight > 0 ? share_->curvature(point, matrix) : nullptr, size(),
                                           weight, sum_);
  }

  LandscapePtr on_samples(std::span<const Index> samples) const override {
    std::unordered_map<Index, Index> held;
    for (Index i = 0; i < std::ssize(places_); ++i) held[places_[i]] = i;
    Indices own;
    Indices places;
    for (Index i = 0; i < std::ssize(samples); ++i) {
      if (!held.contains(samples[i])) continue;
      own.push_back(held[samples[i]]);
      places.push_back(i);
    }
    return make_split_landscape(own.empty() ? share_ : share_->on_samples(own), places, std::ssize(samples),
                                sum_);
  }

  LandscapePtr in_precision(Precision precision) const override {
    return around(share_->in_precision(precision));
  }
  LandscapePtr with_state(const State& state) const override { return around(share_->with_state(state)); }
  LandscapePtr restricted(std::span<const Index> tensors, ConstSpan point) const override {
    return around(share_->restricted(tensors, point));
  }

  Footprint footprint(const Work& work) const override {
    if (work.kind == Work::Kind::plane) return pointwise_plane_footprint(*this, work.count);
    Footprint least = footprint_of(*share_, work);
    least.takes_floats = false;
    // The buffer of a sum over processes.
    if (work.kind != Work::Kind::value) least.running += size() * Index{sizeof(double)};
    return least;
  }

 private:
  LandscapePtr around(LandscapePtr share) const {
    return make_split_landscape(std::move(share), places_, samples_, sum_);
  }
  Value own_value(ConstSpan point) const { return places_.empty() ? Value{} : share_->value(point); }

  Value pooled(const Value& own) const {
    std::array sums = {1.0,
                       own.data_loss,
                       own.regularisers,
                       own.weight_decay,
                       own.accuracy.value_or(0),
                       own.accuracy ? 1.0 : 0.0};
    average(sums, own.counted, sum_);
    Value all{.data_loss = sums[1] / sums[0],
              .regularisers = sums[2] / sums[0],
              .weight_decay = sums[3] / sums[0],
              .samples = samples_,
              .counted = sums[0]};
    all.loss = all.data_loss + all.regularisers + all.weight_decay;
    if (sums[5] > 0) all.accuracy = sums[4] / sums[0];

    // The squared deviations within each share, plus those of its mean. Exact if samples count equally.
    const auto n = static_cast<double>(own.samples);
    const auto total = static_cast<double>(samples_);
    std::array squares = {(n > 1 ? (n - 1) * std::pow(own.standard_error, 2) : 0) +
                          std::pow(own.data_loss - all.data_loss, 2)};
    average(squares, n > 0 ? own.counted * own.counted / n : 0, sum_);
    all.standard_error = samples_ > 1 ? std::sqrt(squares[0] * total / (total - 1)) / all.counted : NAN;
    return all;
  }

  LandscapePtr share_;
  Indices places_;
  Index samples_;
  SumOverProcesses sum_;
};

}  // namespace

LandscapePtr make_split_landscape(LandscapePtr share, Indices places, Index samples, SumOverProcesses sum) {
  return std::make_shared<SplitLandscape>(std::move(share), std::move(places), samples, std::move(sum));
}

}  // namespace lossland
