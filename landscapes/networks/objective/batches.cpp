#include "landscapes/networks/objective/batches.hpp"

#include <bit>
#include <cmath>

namespace lossland {

Batches::Batches(std::shared_ptr<const Objective> objective, std::shared_ptr<const Indices> samples,
                 Index batch_size)
    : objective_(std::move(objective)), samples_(std::move(samples)), starts_{0} {
  for (Index start = batch_size; start + 1 < this->samples(); start += batch_size) starts_.push_back(start);
  starts_.push_back(this->samples());
  for (const Index sample : *samples_) counted_ += objective_->count(sample);
}

std::unique_ptr<Session> Batches::start(Index batch, const ObjectiveProgram& program,
                                        std::vector<Vector> tensors, Index memory,
                                        std::uint64_t dropout_seed) const {
  const Vector weights = Space{&backend(), kTermWeights}.upload(
      Doubles{counted_ > 0 ? 1 / counted_ : 0, 1 / static_cast<double>(samples()), share(batch)});
  tensors.insert(tensors.begin(), {weights.part(0, 1), weights.part(1, 1), weights.part(2, 1)});
  Samples chosen{objective_->columns(),
                 {samples_->begin() + starts_[batch], samples_->begin() + starts_[batch + 1]}};
  for (std::uint64_t layer = 0; const auto& [size, rate] : program.masks) {
    chosen.columns.push_back(backend().random_mask(
        {{dropout_seed, "dropout", layer++ << 40}, size, static_cast<std::uint32_t>(rate * 0x1p32)}));
  }
  return program.program->start(std::move(tensors), std::move(chosen),
                                static_cast<Index>(static_cast<double>(memory) * share(batch)));
}

// Rounds differ in their number of points. Rounding it up lets them reuse each other's freed memory.
Batches::Scores::Scores(const Batches& batches, Index points)
    : batches_(batches),
      per_sample_(batches.backend()
                      .allocate(static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(points))) * 3 *
                                    batches.samples(),
                                Precision::float64)
                      .part(0, points * 3 * batches.samples())),
      shared_(batches.backend().allocate(points, Precision::float64)) {}

std::vector<View> Batches::Scores::outputs(Index batch, Index point) {
  const auto part = [&](Index score) {
    return per_sample_.edit().part((3 * point + score) * batches_.samples() + batches_.starts_[batch],
                                   batches_.samples_in(batch));
  };
  return {part(0), part(1), shared_.edit().part(point, 1), part(2)};
}

std::vector<Value> Batches::Scores::values(ConstSpan weight_decays) const {
  Doubles counts;
  counts.reserve(batches_.samples());
  for (const Index sample : *batches_.samples_) counts.push_back(batches_.objective_->count(sample));
  const auto samples = static_cast<double>(batches_.samples());
  const double counted = std::max(batches_.counted_, 1.0);
  const std::vector<RowSum> sums = batches_.backend().row_sums(per_sample_, counts, counted);
  const Array shared = shared_.download();
  std::vector<Value> values;
  for (Index point = 0; point < shared.size(); ++point) {
    const RowSum &losses = sums[3 * point], &regularisers = sums[3 * point + 1],
                 &correct = sums[3 * point + 2];
    Value& value = values.emplace_back(Value{.data_loss = losses.sum / counted,
                                             .regularisers = regularisers.sum / samples + shared[point],
                                             .weight_decay = weight_decays[point],
                                             .samples = batches_.samples(),
                                             .counted = batches_.counted_});
    value.loss = value.data_loss + value.regularisers + value.weight_decay;
    if (batches_.objective_->has_accuracy()) value.accuracy = correct.sum / counted;
    // It is that of a ratio of sums, since samples may differ in their number of tokens.
    value.standard_error = samples > 1 ? std::sqrt(losses.spread * samples / (samples - 1)) / counted : NAN;
  }
  return values;
}

}  // namespace lossland
