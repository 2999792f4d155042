#include "landscapes/networks/network_sessions.hpp"

#include <algorithm>
#include <stdexcept>

#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

class NetworkOperator : public SymmetricOperator {
 public:
  NetworkOperator(Layout layout, Space space, Sessions sessions, double weight_decay)
      : layout_(std::move(layout)),
        space_(space),
        sessions_(std::move(sessions)),
        weight_decay_(weight_decay) {}

  Space space() const override { return space_; }

  std::vector<Vector> multiply(Vectors vectors) const override {
    const Loan further(sessions_.size() > 1 ? static_cast<Index>(space_.in(Precision::float64).bytes()) : 0,
                       std::ssize(vectors) - 1);
    std::vector<Vector> products(vectors.size());
    for (std::size_t first = 0, count = 0; first < vectors.size(); first += count) {
      count = std::min<std::size_t>(1 + further.count(), vectors.size() - first);
      multiply_together(vectors.subspan(first, count), &products[first]);
    }
    return products;
  }

 private:
  void multiply_together(Vectors vectors, Vector* products) const {
    for (const auto& session : sessions_) {
      std::vector<Vector> terms(vectors.size());
      std::vector<Call> calls(vectors.size());
      for (std::size_t i = 0; i < vectors.size(); ++i) {
        append_tensors(calls[i].inputs, layout_, vectors[i].view());
        append_tensors(calls[i].outputs, layout_, (terms[i] = space_.allocate()).edit());
      }
      session->run(calls);
      for (std::size_t i = 0; i < vectors.size(); ++i)
        add_batch(products[i], std::move(terms[i]), std::ssize(sessions_));
    }
    for (std::size_t i = 0; i < vectors.size(); ++i) {
      if (weight_decay_ != 0) add_scaled(products[i], weight_decay_, vectors[i]);
      products[i] = space_.adopt(products[i]);
    }
  }

  Layout layout_;
  Space space_;
  Sessions sessions_;
  double weight_decay_;
};

class NetworkPlane : public Plane {
 public:
  NetworkPlane(Batches batches, Sessions sessions, Index rank, Doubles decay)
      : batches_(std::move(batches)), sessions_(std::move(sessions)), rank_(rank), decay_(std::move(decay)) {}

  std::vector<Value> values(ConstSpan coordinates) const override {
    constexpr Index kMostScores = Index{1} << 22;
    const Index points = std::ssize(coordinates) / rank_;
    // The sessions need what is left more.
    const Loan further(Batches::Scores::kBytesPerSample * batches_.samples(),
                       std::min(points - 1, kMostScores / batches_.samples()), unlent_memory() / 4 * 3);
    const Index together = 1 + further.count();
    const Vector all = Space{&batches_.backend(), std::ssize(coordinates)}.upload(coordinates);
    std::vector<Value> values;
    for (Index first = 0; first < points; first += together) {
      const Index count = std::min(together, points - first);
      const auto point = [&](Index i) { return coordinates.subspan((first + i) * rank_, rank_); };
      Batches::Scores scores(batches_, count);
      for (Index batch = 0; batch < batches_.size(); ++batch) {
        std::vector<Call> calls;
        for (Index i = 0; i < count; ++i)
          calls.push_back({{all.view().part((first + i) * rank_, rank_)}, scores.outputs(batch, i)});
        sessions_[batch]->run(calls);
      }
      Doubles decays;
      for (Index i = 0; i < count; ++i) decays.push_back(decay_at(point(i)));
      std::ranges::copy(scores.values(decays), std::back_inserter(values));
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
  Doubles decay_;
};

}  // namespace

void append_tensors(std::vector<View>& parts, const Layout& layout, View vector) {
  if (vector.size != layout.size()) throw std::invalid_argument("a vector does not fit the layout");
  for (const Parameter& tensor : layout.tensors()) parts.push_back(vector.part(tensor.offset, tensor.size()));
}

void add_batch(Vector& sum, Vector term, Index batches) {
  if (!sum.empty()) return add_scaled(sum, 1, term);
  sum = batches > 1 ? term.in(Precision::float64) : std::move(term);
}

std::unique_ptr<SymmetricOperator> make_network_operator(Layout layout, Space space, Sessions sessions,
                                                         double weight_decay) {
  return std::make_unique<NetworkOperator>(std::move(layout), space, std::move(sessions), weight_decay);
}

std::unique_ptr<Plane> make_network_plane(Batches batches, Sessions sessions, Index rank, Doubles decay) {
  return std::make_unique<NetworkPlane>(std::move(batches), std::move(sessions), rank, std::move(decay));
}

}  // namespace lossland
