#include "landscapes/networks/network_landscape.hpp"

#include <algorithm>
#include <stdexcept>

#include "landscapes/networks/network_sessions.hpp"
#include "landscapes/networks/objective/batches.hpp"

namespace lossland {
namespace {

Job job_of(Matrix matrix) {
  return matrix == Matrix::hessian        ? Job::hessian
         : matrix == Matrix::gauss_newton ? Job::gauss_newton
                                          : Job::empirical_fisher;
}

class Network : public NetworkLandscape {
 public:
  Network(const Model& model, const Dataset& data, const NetworkOptions& options)
      : objective_(std::make_shared<const Objective>(model, data, options.loss, *options.backend)),
        options_(options),
        layout_(parameter_layout(model)),
        samples_(std::make_shared<const Indices>(index_range(data.samples()))),
        stored_(model.tensors.size()),
        bound_(stored_) {
    if (!task().has_batch_norm) options_.batch_norm = BatchNormMode::stored;
    for (Index i = 0; i < std::ssize(model.tensors); ++i) {
      const ModelTensor& tensor = model.tensors[i];
      if (tensor.kind == TensorKind::statistic) statistics_.push_back(i);
      if (tensor.kind == TensorKind::parameter) {
        free_.push_back(i);
      } else {
        const bool narrow = tensor.values.dtype() == Dtype::float32;
        hold(i, backend().upload(tensor.values, narrow ? Precision::float32 : Precision::float64));
      }
    }
  }

  const Layout& layout() const override { return layout_; }
  Index samples() const override { return std::ssize(*samples_); }
  Precision precision() const override { return options_.precision; }
  const Backend& backend() const override { return objective_->backend(); }
  const Task& task() const override { return objective_->task(); }

  State state() const override {
    State state;
    for (const Index tensor : statistics_) {
      const Doubles values = stored_[tensor].to_doubles();
      state.insert(state.end(), values.begin(), values.end());
    }
    return state;
  }

  Value value(const Vector& point) const override {
    return frozen_at(point)->run(Job::value, point, nullptr);
  }

  Value gradient(const Vector& point, Vector& gradient) const override {
    return frozen_at(point)->run(Job::gradient, point, &gradient);
  }

  Value minibatch_gradient(const Vector& point, const Minibatch& batch, Vector& gradient) const override {
    const auto samples = batch.samples.empty() ? samples_ : chosen(batch.samples);
    const Outcome outcome =
        run(program(Job::gradient, Phase::training, 0, std::ssize(*samples)),
            Batches(objective_, samples, std::ssize(*samples)), point, &gradient, batch.dropout_seed);
    if (batch.state == nullptr) return outcome.value;
    for (const auto& [statistic, values] : outcome.statistics) {
      const Span running = part_of(*batch.state, statistic.tensor);
      scale(running, 1 - statistic.momentum);
      add_scaled(running, statistic.momentum, values);
    }
    return outcome.value;
  }

  State estimate_state(const Vector& point) const override {
    State estimate = state();
    if (!task().has_batch_norm) return estimate;
    const Outcome outcome =
        run(program(Job::value, Phase::batch_statistics),
            Batches(objective_, samples_, options_.batch_norm_samples), point, nullptr, 0);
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

  std::unique_ptr<SymmetricOperator> curvature(const Vector& point, Matrix matrix) const override {
    if (options_.batch_norm == BatchNormMode::recompute) return frozen_at(point)->curvature(point, matrix);
    return make_network_operator(layout_, space(), start_all(program(job_of(matrix), phase()), point, {}),
                                 matrix == Matrix::hessian ? options_.weight_decay : 0);
  }

  std::unique_ptr<Plane> plane(const Vector& origin, Vectors directions) const override {
    if (options_.batch_norm == BatchNormMode::recompute) return Landscape::plane(origin, directions);
    std::vector<Vector> basis = {origin};
    basis.insert(basis.end(), directions.begin(), directions.end());
    Doubles decay;
    if (options_.weight_decay != 0) {
      for (const Vector& a : basis) {
        for (const double product : dots(a, basis))
          decay.push_back(options_.weight_decay / 2 * (product + (decay.empty() ? held_squares_ : 0)));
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
    for (Index i = 0; i < std::ssize(stored_); ++i) variant->hold(i, stored_[i]);
    return variant;
  }

  LandscapePtr with_state(const State& state) const override {
    return state.empty() ? shared_from_this() : holding(state);
  }

  LandscapePtr restricted(std::span<const Index> tensors, const Vector& point) const override {
    const auto variant = std::make_shared<Network>(*this);
    variant->free_.clear();
    variant->layout_ = layout_.subset(tensors);
    for (Index i = 0; i < std::ssize(free_); ++i) {
      if (std::ranges::binary_search(tensors, i)) {
        variant->free_.push_back(free_[i]);
        continue;
      }
      const Vector held = point.part(layout_.tensors()[i].offset, layout_.tensors()[i].size());
      variant->hold(free_[i], held);
      if (options_.weight_decay != 0) variant->held_squares_ += dot(held, held);
    }
    return variant;
  }

  Footprint footprint(const Work& work) const override {
    const bool recomputes = options_.batch_norm == BatchNormMode::recompute;
    if (recomputes && work.kind == Work::Kind::plane) return Landscape::footprint(work);
    if (work.kind == Work::Kind::minibatch) {
      // A last sample that would be alone joins the batch before it.
      return footprint_in(Phase::training, work, work.count + (samples() % work.count == 1 ? 1 : 0), 1);
    }
    const Batches all = batches();
    Footprint least = footprint_in(phase(), work, all.largest(), all.size());
    if (recomputes) {
      const Batches fixed(objective_, samples_, options_.batch_norm_samples);
      const Footprint estimate =
          footprint_in(Phase::batch_statistics, {Work::Kind::value}, fixed.largest(), fixed.size());
      least.running = std::max(least.running, estimate.total() - least.held);
    }
    return least;
  }

 private:
  struct Outcome {
    Value value;
    // Means over the batches, by their size.
    std::vector<std::pair<ObjectiveProgram::Statistic, Doubles>> statistics;
  };

  void hold(Index tensor, Vector values) {
    bound_[tensor] = values.empty() ? values : values.in(options_.precision);
    stored_[tensor] = std::move(values);
  }

  // Of `batches` sessions with up to `samples` each.
  Footprint footprint_in(Phase phase, const Work& work, Index samples, Index batches) const {
    using enum Work::Kind;
    const Job job = work.kind == value       ? Job::value
                    : work.kind == plane     ? Job::plane
                    : work.kind == curvature ? job_of(work.matrix)
                                             : Job::gradient;
    const Footprint session =
        program(job, phase, job == Job::plane ? work.count : 0, phase == Phase::training ? samples : 0)
            .program->footprint(samples);
    const auto scores = static_cast<double>(Batches::Scores::kBytesPerSample * samples * batches);
    const double sum = batches > 1 && work.kind != value ? space().in(Precision::float64).bytes() : 0;
    const double held = static_cast<double>(batches) * session.held;
    if (work.kind == plane) return {held, session.running + scores};
    if (work.kind == curvature) return {held, session.running + sum};
    return {0, session.total() + scores + sum};
  }

  Phase phase() const {
    return options_.batch_norm == BatchNormMode::batch ? Phase::batch_statistics : Phase::inference;
  }

  Batches batches() const {
    return {objective_, samples_, phase() == Phase::inference ? samples() : options_.batch_norm_samples};
  }

  // For sessions on `count` samples, or on all.
  ObjectiveProgram program(Job job, Phase phase, Index directions = 0, Index count = 0) const {
    const bool few_samples = (count > 0 ? count : samples()) < kFewSamples;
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
    for (const Index other : statistics_) offset += other < tensor ? stored_[other].size() : 0;
    if (offset + stored_[tensor].size() > std::ssize(state))
      throw std::invalid_argument("a state is too short");
    return std::span(state).subspan(offset, stored_[tensor].size());
  }

  std::shared_ptr<Network> holding(const State& state) const {
    auto variant = std::make_shared<Network>(*this);
    for (const Index tensor : statistics_) {
      variant->hold(tensor, stored_[tensor].space().in(Precision::float64).upload(part_of(state, tensor)));
    }
    return variant;
  }

  // This landscape, or under `recompute` the one that stores the statistics of `point`.
  std::shared_ptr<const Network> frozen_at(const Vector& point) const {
    if (options_.batch_norm != BatchNormMode::recompute)
      return std::static_pointer_cast<const Network>(shared_from_this());
    const std::shared_ptr<Network> frozen = holding(estimate_state(point));
    frozen->options_.batch_norm = BatchNormMode::stored;
    return frozen;
  }

  Sessions start_all(const ObjectiveProgram& program, const Vector& point, Vectors directions) const {
    std::vector<Vector> tensors = bound_;
    const Vector origin = space().adopt(point);
    for (std::size_t i = 0; i < free_.size(); ++i)
      tensors[free_[i]] = origin.part(layout_.tensors()[i].offset, layout_.tensors()[i].size());
    for (const Vector& given : directions) {
      const Vector direction = space().adopt(given);
      for (const Parameter& tensor : layout_.tensors())
        tensors.push_back(direction.part(tensor.offset, tensor.size()));
    }
    const Batches all = batches();
    Sessions sessions;
    for (Index batch = 0; batch < all.size(); ++batch)
      sessions.push_back(all.start(batch, program, tensors, options_.memory));
    return sessions;
  }

  Value run(Job job, const Vector& point, Vector* gradient) const {
    return run(program(job, phase()), batches(), point, gradient, 0).value;
  }

  Outcome run(const ObjectiveProgram& program, const Batches& batches, const Vector& point, Vector* gradient,
              std::uint64_t seed) const {
    std::vector<Vector> held;
    for (Index i = 0; i < std::ssize(bound_); ++i) {
      if (!std::ranges::binary_search(free_, i)) held.push_back(bound_[i]);
    }
    Index statistics_size = 0;
    for (const auto& statistic : program.statistics) statistics_size += bound_[statistic.tensor].size();
    Vector seen = backend().allocate(statistics_size, Precision::float64), means = seen.space().zeros();
    Batches::Scores scores(batches);
    if (gradient != nullptr) *gradient = {};

    for (Index batch = 0; batch < batches.size(); ++batch) {
      Call call{.outputs = scores.outputs(batch)};
      append_tensors(call.inputs, layout_, point.view());
      for (Index first = 0; const auto& statistic : program.statistics)
        first += call.outputs.emplace_back(seen.edit().part(first, bound_[statistic.tensor].size())).size;
      Vector term = gradient != nullptr ? space().allocate() : Vector();
      if (gradient != nullptr) append_tensors(call.outputs, layout_, term.edit());
      batches.start(batch, program, held, 0, seed)->run(call);
      if (gradient != nullptr) add_batch(*gradient, std::move(term), batches.size());
      add_scaled(means, batches.share(batch), seen);
    }
    const double decay = options_.weight_decay;
    if (gradient != nullptr) {
      if (decay != 0) add_scaled(*gradient, decay, point);
      *gradient = space().adopt(*gradient);
    }
    Outcome outcome{scores.value(decay == 0 ? 0 : decay / 2 * (dot(point, point) + held_squares_))};
    const Doubles all = means.to_doubles();
    for (auto next = all.begin(); const auto& statistic : program.statistics) {
      outcome.statistics.emplace_back(statistic, Doubles(next, next + bound_[statistic.tensor].size()));
      next += bound_[statistic.tensor].size();
    }
    return outcome;
  }

  std::shared_ptr<const Objective> objective_;
  NetworkOptions options_;
  Layout layout_;
  std::shared_ptr<const Indices> samples_;
  // The tensors that are not free lie on the device: as they were given, and in this landscape's precision.
  std::vector<Vector> stored_, bound_;
  Indices free_, statistics_;
  // The squared norm of the parameters that are not free.
  double held_squares_ = 0;
};

}  // namespace

std::shared_ptr<const NetworkLandscape> make_network_landscape(const Model& model, const Dataset& data,
                                                               const NetworkOptions& options) {
  if (options.batch_norm_samples < 1) throw std::invalid_argument("a batch needs at least one sample");
  return std::make_shared<Network>(model, data, options);
}

}  // namespace lossland
