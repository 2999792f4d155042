#include "landscapes/networks/network_landscape.hpp"

#include <algorithm>
#include <stdexcept>
#include <type_traits>

#include "landscapes/backends/cpu/session_sizes.hpp"
#include "landscapes/float_training.hpp"
#include "landscapes/networks/model/stored_values.hpp"
#include "landscapes/networks/network_sessions.hpp"
#include "landscapes/networks/objective/batches.hpp"

namespace lossland {
namespace {

Array copy_of(ConstSpan values, Precision precision) {
  const Shape shape = {std::ssize(values)};
  return precision == Precision::float32 ? Array(shape, std::vector<float>(values.begin(), values.end()))
                                         : Array(shape, Vector(values.begin(), values.end()));
}

Job job_of(Matrix matrix) {
  return matrix == Matrix::hessian        ? Job::hessian
         : matrix == Matrix::gauss_newton ? Job::gauss_newton
                                          : Job::empirical_fisher;
}

class Network : public NetworkLandscape, public Accountable, public FloatTraining {
 public:
  Network(std::shared_ptr<const Objective> objective, const NetworkOptions& options)
      : objective_(std::move(objective)),
        options_(options),
        layout_(parameter_layout(objective_->model())),
        samples_(std::make_shared<const Indices>(index_range(objective_->columns()[0]->samples()))) {
    if (!task().has_batch_norm) options_.batch_norm = BatchNormMode::stored;
    for (const ModelTensor& tensor : objective_->model().tensors) {
      if (tensor.kind == TensorKind::parameter) free_.push_back(std::ssize(values_));
      if (tensor.kind == TensorKind::statistic) statistics_.push_back(std::ssize(values_));
      values_.push_back(tensor.values);
    }
  }

  const Layout& layout() const override { return layout_; }
  Index samples() const override { return std::ssize(*samples_); }
  Precision precision() const override { return options_.precision; }
  const Task& task() const override { return objective_->task(); }

  State state() const override {
    State state;
    for (const Index tensor : statistics_) {
      const Vector values = values_[tensor].to_doubles();
      state.insert(state.end(), values.begin(), values.end());
    }
    return state;
  }

  Value value(ConstSpan point) const override { return frozen_at(point)->run(Job::value, point, {}).value; }

  Value gradient(ConstSpan point, Span gradient) const override {
    return frozen_at(point)->run(Job::gradient, point, gradient).value;
  }

  Value minibatch_gradient(ConstSpan point, const Minibatch& batch, Span gradient) const override {
    return train_on(batch, point, gradient);
  }

  Value float_gradient(std::span<const float> point, const Minibatch& batch,
                       std::span<float> gradient) const override {
    return train_on(batch, point, gradient);
  }

  State estimate_state(ConstSpan point) const override {
    State estimate = state();
    if (!task().has_batch_norm) return estimate;
    const Outcome outcome = run(program(Job::value, Phase::batch_statistics),
                                Batches(objective_, samples_, options_.batch_norm_samples), point, Span(), 0);
    // A layer that is applied several times gets the mean of what each application saw.
    std::map<Index, double> seen;
    for (const auto& [statistic, values] : outcome.statistics) {
      const Span mean = part_of(estimate, statistic.tensor);
      const double weight = 1 / ++seen[statistic.tensor];
      for (std::size_t i = 0; i < mean.size(); ++i)
        mean[i] = weight == 1 ? values[i] : mean[i] + weight * (values[i] - mean[i]);
    }
    return estimate;
  }

  std::unique_ptr<SymmetricOperator> curvature(ConstSpan point, Matrix matrix) const override {
    if (options_.batch_norm == BatchNormMode::recompute) return frozen_at(point)->curvature(point, matrix);
    return make_network_operator(layout_, start_all(program(job_of(matrix), phase()), point, {}),
                                 matrix == Matrix::hessian ? options_.weight_decay : 0, options_.precision);
  }

  std::unique_ptr<Plane> plane(ConstSpan origin, const std::vector<ConstSpan>& directions) const override {
    if (options_.batch_norm == BatchNormMode::recompute) return Landscape::plane(origin, directions);
    std::vector<ConstSpan> basis = {origin};
    basis.insert(basis.end(), directions.begin(), directions.end());
    Vector decay;
    if (options_.weight_decay != 0) {
      for (const ConstSpan a : basis) {
        for (const ConstSpan b : basis)
          decay.push_back(options_.weight_decay / 2 * (dot(a, b) + (decay.empty() ? held_squares_ : 0)));
      }
    }
    const Index rank = std::ssize(directions);
    return make_network_plane(batches(), start_all(program(Job::plane, phase(), rank), origin, directions),
                              rank, std::move(decay));
  }

  LandscapePtr on_samples(std::span<const Index> samples) const override {
    const auto variant = std::make_shared<Network>(*this);
    variant->samples_ = chosen(samples);
    return variant;
  }

  LandscapePtr in_precision(Precision precision) const override {
    const auto variant = std::make_shared<Network>(*this);
    variant->options_.precision = precision;
    return variant;
  }

  LandscapePtr with_state(const State& state) const override {
    return state.empty() ? shared_from_this() : holding(state);
  }

  LandscapePtr restricted(std::span<const Index> tensors, ConstSpan point) const override {
    const auto variant = std::make_shared<Network>(*this);
    variant->free_.clear();
    std::vector<Parameter> kept;
    for (Index i = 0; i < std::ssize(free_); ++i) {
      const Parameter& tensor = layout_.tensors()[i];
      if (std::ranges::binary_search(tensors, i)) {
        kept.push_back(tensor);
        variant->free_.push_back(free_[i]);
        continue;
      }
      const ConstSpan held = point.subspan(tensor.offset, tensor.size());
      Array& values = variant->values_[free_[i]];
      if (!holds_values(values, held)) values = Array(tensor.shape, Vector(held.begin(), held.end()));
      variant->held_squares_ += dot(held, held);
    }
    variant->layout_ = Layout(std::move(kept));
    return variant;
  }

  Footprint footprint(const Work& work) const override {
    const bool recomputes = options_.batch_norm == BatchNormMode::recompute;
    if (recomputes && work.kind == Work::Kind::plane) return pointwise_plane_footprint(*this, work.count);
    if (work.kind == Work::Kind::minibatch) {
      // A last sample that would be alone joins the batch before it.
      return footprint_in(Phase::training, work, work.count + (samples() % work.count == 1 ? 1 : 0), 1);
    }
    const Batches all = batches();
    Footprint least = footprint_in(phase(), work, all.largest(), all.size());
    if (recomputes) {
      const Batches fixed(objective_, samples_, options_.batch_norm_samples);
      const Footprint estimate = footprint_in(Phase::batch_statistics, {Work::Kind::value, work.at_model},
                                              fixed.largest(), fixed.size());
      least.running = std::max(least.running, estimate.total() - least.held);
    }
    return least;
  }

 private:
  struct Outcome {
    Value value;
    // Means over the batches, by their size.
    std::vector<std::pair<ObjectiveProgram::Statistic, Vector>> statistics;
  };

  Dtype dtype() const { return options_.precision == Precision::float32 ? Dtype::float32 : Dtype::float64; }

  // Whether the model's own array can serve for this free tensor of `point`.
  bool is_stored(std::size_t tensor, ConstSpan point) const {
    const Parameter& place = layout_.tensors()[tensor];
    const Array& stored = values_[free_[tensor]];
    return stored.dtype() == dtype() && holds_values(stored, point.subspan(place.offset, place.size()));
  }

  // Of `batches` sessions with up to `samples` each.
  Footprint footprint_in(Phase phase, const Work& work, Index samples, Index batches) const {
    using enum Work::Kind;
    const Index width = dtype() == Dtype::float32 ? 4 : 8;
    // Tensors that each session converts to its precision, and those of the point that are copied once.
    Index converted = 0, copied = 0;
    for (Index i = 0; i < std::ssize(values_); ++i) {
      const bool is_free = std::ranges::binary_search(free_, i), serves = values_[i].dtype() == dtype();
      if (!serves || (is_free && !work.at_model)) (is_free ? copied : converted) += width * values_[i].size();
    }
    const Job job = work.kind == value       ? Job::value
                    : work.kind == plane     ? Job::plane
                    : work.kind == curvature ? job_of(work.matrix)
                                             : Job::gradient;
    const Footprint session = cpu::SessionSizes(*program(job, phase, job == Job::plane ? work.count : 0,
                                                         phase == Phase::training ? samples : 0)
                                                     .program,
                                                samples)
                                  .least();
    const Index scores = kScoreBytes * samples * batches;
    const Index term = batches > 1 && work.kind != value ? size() * Index{sizeof(double)} : 0;
    const Index held = batches * (session.held + converted) + copied;
    if (work.kind == plane) return {held + work.count * size() * width, session.running + scores};
    // Doubles are read where they lie.
    if (work.kind == curvature)
      return {held, session.running + term + (width == 4 ? size() * width : 0), width == 4 && batches == 1};
    return {0, session.total() + converted + (width == 4 ? copied : 0) + scores + term};
  }

  Phase phase() const {
    return options_.batch_norm == BatchNormMode::batch ? Phase::batch_statistics : Phase::inference;
  }

  Batches batches() const {
    return {objective_, samples_, phase() == Phase::inference ? samples() : options_.batch_norm_samples};
  }

  // For sessions on `count` samples, or on all.
  ObjectiveProgram program(Job job, Phase phase, Index directions = 0, Index count = 0) const {
    const bool few_samples = (count > 0 ? count : samples()) < cpu::kFewSamples;
    return objective_->program({job, phase, options_.precision, free_, directions, few_samples});
  }

  std::shared_ptr<const Indices> chosen(std::span<const Index> samples) const {
    if (samples.empty()) throw std::invalid_argument("a landscape needs at least one sample");
    auto indices = std::make_shared<Indices>();
    for (const Index sample : samples) indices->push_back(samples_->at(sample));
    return indices;
  }

  template <class AnyState>
  auto part_of(AnyState& state, Index tensor) const -> decltype(std::span(state)) {
    Index offset = 0;
    for (const Index other : statistics_) offset += other < tensor ? values_[other].size() : 0;
    if (offset + values_[tensor].size() > std::ssize(state))
      throw std::invalid_argument("a state is too short");
    return std::span(state).subspan(offset, values_[tensor].size());
  }

  std::shared_ptr<Network> holding(const State& state) const {
    auto variant = std::make_shared<Network>(*this);
    for (const Index tensor : statistics_) {
      const ConstSpan part = part_of(state, tensor);
      variant->values_[tensor] = Array(values_[tensor].shape(), Vector(part.begin(), part.end()));
    }
    return variant;
  }

  // This landscape, or under `recompute` the one that stores the statistics of `point`.
  std::shared_ptr<const Network> frozen_at(ConstSpan point) const {
    if (options_.batch_norm != BatchNormMode::recompute)
      return std::static_pointer_cast<const Network>(shared_from_this());
    const std::shared_ptr<Network> frozen = holding(estimate_state(point));
    frozen->options_.batch_norm = BatchNormMode::stored;
    return frozen;
  }

  Sessions start_all(const ObjectiveProgram& program, ConstSpan point,
                     const std::vector<ConstSpan>& directions) const {
    std::vector<Array> tensors = values_;
    tensors.resize(values_.size() + directions.size() * free_.size());
    std::vector<ConstSpan> parts;
    append_tensors(parts, layout_, point);
    for (const ConstSpan direction : directions) append_tensors(parts, layout_, direction);
    parallel_ranges(std::ssize(parts), size() > kLargePoint ? 1 : std::ssize(parts),
                    [&](std::size_t i, std::size_t end) {
                      for (; i < end; ++i) {
                        if (i < free_.size() && is_stored(i, point)) continue;
                        tensors[i < free_.size() ? free_[i] : values_.size() + i - free_.size()] =
                            copy_of(parts[i], options_.precision);
                      }
                    });
    const Batches all = batches();
    Sessions sessions;
    for (Index batch = 0; batch < all.size(); ++batch)
      sessions.push_back(all.start(batch, program, tensors, options_.memory));
    return sessions;
  }

  Outcome run(Job job, ConstSpan point, Span gradient) const {
    return run(program(job, phase()), batches(), point, gradient, 0);
  }

  template <class T>
  Value train_on(const Minibatch& batch, std::span<const T> point, std::span<T> gradient) const {
    const auto samples = batch.samples.empty() ? samples_ : chosen(batch.samples);
    const Outcome outcome =
        run(program(Job::gradient, Phase::training, 0, std::ssize(*samples)),
            Batches(objective_, samples, std::ssize(*samples)), point, gradient, batch.dropout_seed);
    if (batch.state == nullptr) return outcome.value;
    for (const auto& [statistic, values] : outcome.statistics) {
      const Span running = part_of(*batch.state, statistic.tensor);
      scale(running, 1 - statistic.momentum);
      add_scaled(running, statistic.momentum, values);
    }
    return outcome.value;
  }

  template <class T>
  Outcome run(const ObjectiveProgram& program, const Batches& batches, std::span<const T> point,
              std::span<T> gradient, std::uint64_t seed) const {
    std::vector<Array> held;
    for (Index i = 0; i < std::ssize(values_); ++i) {
      if (!std::ranges::binary_search(free_, i)) held.push_back(values_[i]);
    }
    Outcome outcome;
    for (const auto& statistic : program.statistics)
      outcome.statistics.emplace_back(statistic, Vector(values_[statistic.tensor].size()));
    auto seen = outcome.statistics;
    Batches::Scores scores(batches);
    std::vector<T> term(batches.size() > 1 ? gradient.size() : 0);

    std::vector<Numbers> inputs;
    append_tensors(inputs, layout_, point);
    if constexpr (std::is_same_v<T, double>) {
      for (std::size_t i = 0; i < inputs.size() && size() > kLargePoint && dtype() == Dtype::float32; ++i) {
        if (is_stored(i, point)) inputs[i] = values_[free_[i]].numbers();
      }
    }
    for (Index batch = 0; batch < batches.size(); ++batch) {
      cpu::Call call{inputs, scores.outputs(batch)};
      for (auto& [statistic, values] : seen) call.outputs.emplace_back(values);
      if (!gradient.empty()) append_tensors(call.outputs, layout_, batch == 0 ? gradient : std::span(term));
      batches.start(batch, program, held, 0, seed)->run(call);
      if (batch > 0) add_scaled(gradient, 1, term);
      const double share =
          static_cast<double>(batches.samples_in(batch)) / static_cast<double>(batches.samples());
      for (std::size_t i = 0; i < seen.size(); ++i)
        add_scaled(outcome.statistics[i].second, share, seen[i].second);
    }
    const double decay = options_.weight_decay;
    if (decay != 0) add_scaled(gradient, decay, point);
    outcome.value = scores.value(decay == 0 ? 0 : decay / 2 * (dot(point, point) + held_squares_));
    return outcome;
  }

  std::shared_ptr<const Objective> objective_;
  NetworkOptions options_;
  Layout layout_;
  std::shared_ptr<const Indices> samples_;
  // Of every model tensor; the free ones come from the point instead.
  std::vector<Array> values_;
  Indices free_, statistics_;
  // The squared norm of the parameters that are not free.
  double held_squares_ = 0;
};

}  // namespace

std::shared_ptr<const NetworkLandscape> make_network_landscape(Model model, Dataset data,
                                                               const NetworkOptions& options) {
  if (options.batch_norm_samples < 1) throw std::invalid_argument("a batch needs at least one sample");
  return std::make_shared<Network>(std::make_shared<const Objective>(std::move(model), data, options.loss),
                                   options);
}

}  // namespace lossland
