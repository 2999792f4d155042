#include "landscapes/networks/objective/batches.hpp"

#include <cmath>
#include <numeric>

#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

// Which entries of a dropout layer each sample keeps.
class DropoutColumn : public Column {
 public:
  DropoutColumn(const ObjectiveProgram::Mask& mask, std::uint64_t seed, Index layer)
      : shape_{mask.size},
        threshold_(static_cast<std::uint32_t>(mask.rate * 0x1p32)),
        seed_(seed),
        layer_(layer) {}

  Index samples() const override { return kMaxElements; }
  const Shape& sample_shape() const override { return shape_; }
  Dtype dtype() const override { return Dtype::uint8; }

  Array read(std::span<const Index> samples) const override {
    std::vector<std::uint8_t> keep(samples.size() * shape_[0]);
    auto next = keep.begin();
    for (const Index sample : samples) {
      Random random(seed_, "dropout", (static_cast<std::uint64_t>(layer_) << 40) + sample);
      std::uint64_t bits = 0;
      for (Index i = 0, size = shape_[0]; i < size; ++i) {
        bits = i % 2 == 0 ? random.bits() : bits >> 32;
        *next++ = static_cast<std::uint32_t>(bits) >= threshold_ ? 1 : 0;
      }
    }
    return {{std::ssize(samples), shape_[0]}, std::move(keep)};
  }

 private:
  Shape shape_;
  std::uint32_t threshold_;
  std::uint64_t seed_;
  Index layer_;
};

double total(ConstSpan values) { return std::accumulate(values.begin(), values.end(), 0.0); }

}  // namespace

Batches::Batches(std::shared_ptr<const Objective> objective, std::shared_ptr<const Indices> samples,
                 Index batch_size)
    : objective_(std::move(objective)), samples_(std::move(samples)), starts_{0} {
  for (Index start = batch_size; start + 1 < this->samples(); start += batch_size) starts_.push_back(start);
  starts_.push_back(this->samples());
  for (const Index sample : *samples_) counted_ += objective_->count(sample);
}

std::unique_ptr<Session> Batches::start(Index batch, const ObjectiveProgram& program,
                                        std::vector<Vec> tensors, Index memory,
                                        std::uint64_t dropout_seed) const {
  const Vec weights = Space{&backend(), kTermWeights}.upload(
      Vector{counted_ > 0 ? 1 / counted_ : 0, 1 / static_cast<double>(samples()), share(batch)});
  tensors.insert(tensors.begin(), {weights.part(0, 1), weights.part(1, 1), weights.part(2, 1)});
  Samples chosen{objective_->columns(),
                 {samples_->begin() + starts_[batch], samples_->begin() + starts_[batch + 1]}};
  for (Index layer = 0; layer < std::ssize(program.masks); ++layer)
    chosen.columns.push_back(std::make_shared<DropoutColumn>(program.masks[layer], dropout_seed, layer));
  return program.program->start(std::move(tensors), std::move(chosen),
                                static_cast<Index>(static_cast<double>(memory) * share(batch)));
}

Batches::Scores::Scores(const Batches& batches)
    : batches_(batches), all_(batches.backend().allocate(3 * batches.samples() + 1, Precision::float64)) {}

std::vector<View> Batches::Scores::outputs(Index batch) {
  const View all = all_.edit();
  const auto part = [&](Index score) {
    return all.part(score * batches_.samples() + batches_.starts_[batch], batches_.samples_in(batch));
  };
  return {part(0), part(1), all.part(all.size - 1, 1), part(2)};
}

Value Batches::Scores::value(double weight_decay) const {
  const Array downloaded = all_.download();
  const ConstSpan all = std::get<ConstSpan>(downloaded.numbers());
  const auto score = [&](Index i) { return all.subspan(i * batches_.samples(), batches_.samples()); };
  const ConstSpan losses = score(0);
  const auto samples = static_cast<double>(batches_.samples());
  const double counted = std::max(batches_.counted_, 1.0);
  Value value{.data_loss = total(losses) / counted,
              .regularisers = total(score(1)) / samples + all.back(),
              .weight_decay = weight_decay,
              .samples = batches_.samples(),
              .counted = batches_.counted_};
  value.loss = value.data_loss + value.regularisers + value.weight_decay;
  if (batches_.objective_->has_accuracy()) value.accuracy = total(score(2)) / counted;
  // Of a ratio of sums, since samples may differ in their number of tokens.
  double squares = 0;
  for (std::size_t i = 0; i < losses.size(); ++i) {
    const double residual = losses[i] - value.data_loss * batches_.objective_->count((*batches_.samples_)[i]);
    squares += residual * residual;
  }
  value.standard_error = samples > 1 ? std::sqrt(squares * samples / (samples - 1)) / counted : NAN;
  return value;
}

}  // namespace lossland
