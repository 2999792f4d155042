#include "landscapes/networks/objective/batches.hpp"

#include <cmath>
#include <numeric>

#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

Array dropout_mask(const ObjectiveProgram::Mask& mask, std::uint64_t seed, Index layer,
                   std::span<const Index> samples) {
  const auto threshold = static_cast<std::uint32_t>(mask.rate * 0x1p32);
  std::vector<std::uint8_t> keep(samples.size() * mask.size);
  auto next = keep.begin();
  for (const Index sample : samples) {
    Random random(seed, "dropout", (static_cast<std::uint64_t>(layer) << 40) + sample);
    std::uint64_t bits = 0;
    for (Index i = 0; i < mask.size; ++i) {
      bits = i % 2 == 0 ? random.bits() : bits >> 32;
      *next++ = static_cast<std::uint32_t>(bits) >= threshold ? 1 : 0;
    }
  }
  return {{std::ssize(samples), mask.size}, std::move(keep)};
}

double total(const Vector& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

}  // namespace

Batches::Batches(std::shared_ptr<const Objective> objective, std::shared_ptr<const Indices> samples,
                 Index batch_size)
    : objective_(std::move(objective)), samples_(std::move(samples)), starts_{0} {
  for (Index start = batch_size; start + 1 < this->samples(); start += batch_size) starts_.push_back(start);
  starts_.push_back(this->samples());
  for (const Index sample : *samples_) counted_ += objective_->count(sample);
}

std::unique_ptr<cpu::Session> Batches::start(Index batch, const ObjectiveProgram& program,
                                             std::vector<Array> tensors, Index memory,
                                             std::uint64_t dropout_seed) const {
  const auto all = static_cast<double>(samples());
  const double share = static_cast<double>(samples_in(batch)) / all;
  const auto scalar = [](double value) { return Array({}, Vector{value}); };
  tensors.insert(tensors.begin(), {scalar(counted_ > 0 ? 1 / counted_ : 0), scalar(1 / all), scalar(share)});
  const auto read = [objective = objective_, samples = samples_, start = starts_[batch],
                     masks = program.masks, dropout_seed](Index column, Index first, Index count) {
    const auto chosen = std::span(*samples).subspan(start + first, count);
    const Index mask = column - std::ssize(objective->columns());
    return mask < 0 ? objective->columns()[column]->read(chosen)
                    : dropout_mask(masks[mask], dropout_seed, mask, chosen);
  };
  return start_session(program.program, std::move(tensors), {samples_in(batch), read},
                       static_cast<Index>(static_cast<double>(memory) * share));
}

Batches::Scores::Scores(const Batches& batches)
    : batches_(batches),
      losses_(batches.samples()),
      regularisers_(batches.samples()),
      correct_(batches.samples()) {}

std::vector<Reals> Batches::Scores::outputs(Index batch) {
  const auto part = [&](Vector& all) {
    return Span(all).subspan(batches_.starts_[batch], batches_.samples_in(batch));
  };
  return {part(losses_), part(regularisers_), Span(&shared_regulariser_, 1), part(correct_)};
}

Value Batches::Scores::value(double weight_decay) const {
  const auto samples = static_cast<double>(batches_.samples());
  const double counted = std::max(batches_.counted_, 1.0);
  Value value{.data_loss = total(losses_) / counted,
              .regularisers = total(regularisers_) / samples + shared_regulariser_,
              .weight_decay = weight_decay,
              .samples = batches_.samples(),
              .counted = batches_.counted_};
  value.loss = value.data_loss + value.regularisers + value.weight_decay;
  if (batches_.objective_->has_accuracy()) value.accuracy = total(correct_) / counted;
  // Of a ratio of sums, since samples may differ in their number of tokens.
  double squares = 0;
  for (std::size_t i = 0; i < losses_.size(); ++i) {
    const double residual =
        losses_[i] - value.data_loss * batches_.objective_->count((*batches_.samples_)[i]);
    squares += residual * residual;
  }
  value.standard_error = samples > 1 ? std::sqrt(squares * samples / (samples - 1)) / counted : NAN;
  return value;
}

}  // namespace lossland
