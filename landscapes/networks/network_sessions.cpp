#include "landscapes/networks/network_sessions.hpp"

#include <algorithm>
#include <atomic>

#include "landscapes/backends/cpu/block.hpp"
#include "landscapes/core/spare_memory.hpp"
#include "landscapes/float_products.hpp"

namespace lossland {
namespace {

class NetworkOperator : public SymmetricOperator, public FloatProducts {
 public:
  NetworkOperator(Layout layout, Sessions sessions, double weight_decay, Precision precision)
      : layout_(std::move(layout)),
        sessions_(std::move(sessions)),
        weight_decay_(weight_decay),
        precision_(precision) {}

  Index size() const override { return layout_.size(); }

  void multiply(ConstSpan vectors, Span products) const override {
    const Loan further(sessions_.size() > 1 ? size() * Index{sizeof(double)} : 0,
                       std::ssize(vectors) / size() - 1);
    has_converted_ = true;
    const std::size_t together = (1 + further.count()) * size();
    for (std::size_t at = 0; at < vectors.size(); at += together) {
      const std::size_t count = std::min(together, vectors.size() - at);
      multiply_together(vectors.subspan(at, count), products.subspan(at, count));
    }
  }

  // The products of several batches are added in double.
  bool takes_floats() const override { return precision_ == Precision::float32 && sessions_.size() == 1; }
  void multiply_floats(std::span<const float> vector, std::span<float> product) const override {
    // The blocks that doubles were converted into would lie idle all through a search.
    if (has_converted_.exchange(false) && size() > kLargePoint) cpu::release_idle_blocks();
    multiply_together(vector, product);
  }

 private:
  template <class T>
  void multiply_together(std::span<const T> vectors, std::span<T> products) const {
    std::vector<T> term(sessions_.size() > 1 ? products.size() : 0);
    for (std::size_t batch = 0; batch < sessions_.size(); ++batch) {
      std::vector<cpu::Call> calls;
      for (Index at = 0; at < std::ssize(vectors); at += size()) {
        cpu::Call& call = calls.emplace_back();
        append_tensors(call.inputs, layout_, vectors.subspan(at, size()));
        append_tensors(call.outputs, layout_, (batch == 0 ? products : std::span(term)).subspan(at, size()));
      }
      sessions_[batch]->run(calls);
      if (batch > 0) add_scaled(products, 1, term);
    }
    if (weight_decay_ != 0) add_scaled(products, weight_decay_, vectors);
  }

  Layout layout_;
  Sessions sessions_;
  double weight_decay_;
  Precision precision_;
  mutable std::atomic<bool> has_converted_ = true;
};

class NetworkPlane : public Plane {
 public:
  NetworkPlane(Batches batches, Sessions sessions, Index rank, Vector decay)
      : batches_(std::move(batches)), sessions_(std::move(sessions)), rank_(rank), decay_(std::move(decay)) {}

  std::vector<Value> values(ConstSpan coordinates) const override {
    constexpr Index kMostScores = Index{1} << 22;
    const Index points = std::ssize(coordinates) / rank_;
    // The sessions need what is left more.
    const Loan further(kScoreBytes * batches_.samples(),
                       std::min(points - 1, kMostScores / batches_.samples()), unlent_memory() / 4 * 3);
    const Index together = 1 + further.count();
    std::vector<Value> values;
    for (Index first = 0; first < points; first += together) {
      const Index count = std::min(together, points - first);
      const auto point = [&](Index i) { return coordinates.subspan((first + i) * rank_, rank_); };
      std::vector<Batches::Scores> scores;
      for (Index i = 0; i < count; ++i) scores.emplace_back(batches_);
      for (Index batch = 0; batch < batches_.size(); ++batch) {
        std::vector<cpu::Call> calls;
        for (Index i = 0; i < count; ++i) calls.push_back({{point(i)}, scores[i].outputs(batch)});
        sessions_[batch]->run(calls);
      }
      for (Index i = 0; i < count; ++i) values.push_back(scores[i].value(decay_at(point(i))));
    }
    return values;
  }

 private:
  double decay_at(ConstSpan point) const {
    const auto factor = [&](Index k) { return k == 0 ? 1 : point[k - 1]; };
    double decay = 0;
    for (Index i = 0; i < std::ssize(decay_); ++i)
      decay += factor(i / (rank_ + 1)) * decay_[i] * factor(i % (rank_ + 1));
    return decay;
  }

  Batches batches_;
  Sessions sessions_;
  Index rank_;
  Vector decay_;
};

}  // namespace

std::unique_ptr<SymmetricOperator> make_network_operator(Layout layout, Sessions sessions,
                                                         double weight_decay, Precision precision) {
  return std::make_unique<NetworkOperator>(std::move(layout), std::move(sessions), weight_decay, precision);
}

std::unique_ptr<Plane> make_network_plane(Batches batches, Sessions sessions, Index rank, Vector decay) {
  return std::make_unique<NetworkPlane>(std::move(batches), std::move(sessions), rank, std::move(decay));
}

}  // namespace lossland
