#include "landscapes/wrappers/split_landscape.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <unordered_map>

#include "landscapes/wrappers/wrapper.hpp"

namespace lossland {
namespace {

// Makes `part` the mean over processes, each with the weight given. One of weight 0 may hold anything.
void average(Span part, double weight, const SumOverProcesses& sum) {
  weight > 0 ? scale(part, weight) : std::fill(part.begin(), part.end(), 0.0);
  sum(part);
}

// A piece at a time goes through the host, in double.
constexpr Index kPiece = Index{1} << 20;

void average(Vector& vector, double weight, const SumOverProcesses& sum) {
  for (Index first = 0; first < vector.size(); first += kPiece) {
    Doubles piece = vector.part(first, std::min(kPiece, vector.size() - first)).to_doubles();
    average(piece, weight, sum);
    vector.backend().write(vector.edit().part(first, std::ssize(piece)), ConstSpan(piece));
  }
}

class SplitOperator : public SymmetricOperator {
 public:
  SplitOperator(std::unique_ptr<SymmetricOperator> share, Space space, double weight, SumOverProcesses sum)
      : share_(std::move(share)), space_(space), weight_(weight), sum_(std::move(sum)) {}

  Space space() const override { return space_; }
  std::vector<Vector> multiply(Vectors vectors) const override {
    std::vector<Vector> products =
        share_ ? share_->multiply(vectors) : std::vector(vectors.size(), space_.zeros());
    for (Vector& product : products) average(product = space_.adopt(product), weight_, sum_);
    return products;
  }

 private:
  std::unique_ptr<SymmetricOperator> share_;
  Space space_;
  double weight_;
  SumOverProcesses sum_;
};

class SplitLandscape : public Wrapper {
 public:
  // With no places, `share` only gives the layout and the precision.
  SplitLandscape(const LandscapePtr& share, Indices places, Index samples, SumOverProcesses sum)
      : Wrapper(share, share->layout()),
        places_(std::move(places)),
        samples_(samples),
        sum_(std::move(sum)) {}

  Index samples() const override { return samples_; }

  Value value(const Vector& point) const override { return pooled(own_value(point)); }

  Value gradient(const Vector& point, Vector& gradient) const override {
    const Value own = places_.empty() ? Value{} : inner_->gradient(point, gradient);
    const Value all = pooled(own);
    gradient = places_.empty() ? space().zeros() : space().adopt(gradient);
    average(gradient, own.counted / all.counted, sum_);
    return all;
  }

  Value minibatch_gradient(const Vector& /*point*/, const Minibatch& /*batch*/,
                           Vector& /*gradient*/) const override {
    throw std::logic_error("a minibatch cannot be split over processes");
  }

  std::unique_ptr<SymmetricOperator> curvature(const Vector& point, Matrix matrix) const override {
    const Value own = own_value(point);
    const Value all = pooled(own);
    double weight = own.counted / all.counted;
    // A sample's loss is its sum over tokens divided by the mean count of tokens, and the Fisher squares
    // that.
    if (matrix == Matrix::empirical_fisher && weight > 0)
      weight *= weight * static_cast<double>(all.samples) / static_cast<double>(own.samples);
    return std::make_unique<SplitOperator>(weight > 0 ? inner_->curvature(point, matrix) : nullptr, space(),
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
    return make_split_landscape(own.empty() ? inner_ : inner_->on_samples(own), places, std::ssize(samples),
                                sum_);
  }

  LandscapePtr restricted(std::span<const Index> tensors, const Vector& point) const override {
    return around(inner_->restricted(tensors, point));
  }

  Footprint footprint(const Work& work) const override {
    if (work.kind == Work::Kind::plane) return Landscape::footprint(work);
    Footprint least = inner_->footprint(work);
    // A piece, and the buffer of its sum over processes.
    if (work.kind != Work::Kind::value) least.running += 2 * sizeof(double) * std::min(size(), kPiece);
    return least;
  }

 private:
  LandscapePtr around(LandscapePtr share) const override {
    return make_split_landscape(std::move(share), places_, samples_, sum_);
  }
  Value own_value(const Vector& point) const { return places_.empty() ? Value{} : inner_->value(point); }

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

  Indices places_;
  Index samples_;
  SumOverProcesses sum_;
};

}  // namespace

LandscapePtr make_split_landscape(LandscapePtr share, Indices places, Index samples, SumOverProcesses sum) {
  return std::make_shared<SplitLandscape>(share, std::move(places), samples, std::move(sum));
}

}  // namespace lossland
