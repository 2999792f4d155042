#include "tools/problem/problem.hpp"

#include <algorithm>
#include <stdexcept>

#include "io/models/model_file.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/networks/model/initialization.hpp"
#include "landscapes/networks/model/stored_values.hpp"
#include "landscapes/wrappers/chart.hpp"
#include "landscapes/wrappers/split_landscape.hpp"
#include "tools/problem/problem_parts.hpp"
#include "tools/ranks/ranks.hpp"
#include "tools/run/memory_plan.hpp"

namespace lossland {
namespace {

using Parts = Problem::Parts;

std::shared_ptr<Parts> copy_of(const Parts& parts) {
  auto copy = std::make_shared<Parts>(parts);
  copy->cache = std::make_shared<Parts::ValueCache>();
  return copy;
}

bool same_frozen_tensors(const Model& a, const Model& b) {
  return std::equal(a.tensors.begin(), a.tensors.end(), b.tensors.begin(), [](const auto& x, const auto& y) {
    return x.kind != TensorKind::frozen || x.values.bytes().data() == y.values.bytes().data() ||
           holds_values(x.values, y.values.to_doubles());
  });
}

// Some rows of a column that stays in its file.
class ColumnRows : public Column {
 public:
  ColumnRows(ColumnPtr column, Indices rows) : column_(std::move(column)), rows_(std::move(rows)) {}

  Index samples() const override { return std::ssize(rows_); }
  const Shape& sample_shape() const override { return column_->sample_shape(); }
  Dtype dtype() const override { return column_->dtype(); }
  Array read(std::span<const Index> samples) const override {
    Indices rows;
    for (const Index sample : samples) rows.push_back(rows_.at(sample));
    return column_->read(rows);
  }

 private:
  ColumnPtr column_;
  Indices rows_;
};

Dataset share_of(const Parts& parts) {
  const Indices chosen = parts.chosen_rows();
  Indices rows = parts.own_places();
  for (Index& row : rows) row = chosen[row];
  const auto take = [&](ColumnPtr& column) {
    const bool fits =
        std::ssize(column->read(Indices{0}).bytes()) * std::ssize(rows) <= (parts.memory - kProgramBytes) / 4;
    column = std::make_shared<ColumnRows>(column, rows);
    if (fits) column = column_read_ahead(column);
  };
  Dataset share = parts.data;
  for (DataInput& input : share.inputs) take(input.column);
  if (share.targets) take(share.targets);
  share.source += fmt::format(" (the share of rank {})", parts.ranks->rank());
  return share;
}

}  // namespace

bool Parts::is_split() const {
  if (ranks == nullptr || data.inputs.empty() || sample_count() < ranks->size()) return false;
  const auto per_sample = [&](graph::NodeId id) { return (*model->graph)[id].per_sample; };
  return std::none_of(model->regularisers.begin(), model->regularisers.end(), per_sample) &&
         (state.empty() || network.batch_norm == BatchNormMode::stored);
}

Index Parts::sample_count() const { return std::min(sample_limit.value_or(INT64_MAX), data.samples()); }

Indices Parts::chosen_rows() const {
  if (sample_count() == data.samples()) return index_range(data.samples());
  // Left unsorted, so that fixed batches are mixed even where the file is ordered by class.
  Indices rows = Random(seed, "samples").permutation(data.samples());
  rows.resize(sample_count());
  return rows;
}

// In turn, so that the first half of the samples is shared evenly too.
Indices Parts::own_places() const {
  Indices places;
  for (Index place = ranks->rank(); place < sample_count(); place += ranks->size()) places.push_back(place);
  return places;
}

std::vector<ColumnPtr> Parts::columns() const {
  const std::lock_guard lock(test_split->mutex);
  std::vector<ColumnPtr> all;
  for (const Dataset& part :
       {data, share, test_data.value_or(Dataset()), test_split->data.value_or(Dataset())})
    std::ranges::copy(part.columns(), std::back_inserter(all));
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

void Parts::take_tensors(Model from) {
  const bool graph_serves = whole && same_frozen_tensors(*model, from);
  model = std::move(from);
  all_parameters = std::make_shared<const Vector>(parameters_of(*model));
  state = state_of(*model);
  if (!graph_serves) wholes = std::make_shared<Wholes>();
  graph_serves ? select() : fit_to_data();
}

void Parts::fit_to_data() {
  if (!data.inputs.empty()) {
    share = is_split() ? share_of(*this) : Dataset();
    const std::lock_guard lock(wholes->mutex);
    std::shared_ptr<const NetworkLandscape>& made = wholes->made[{network.batch_norm, is_test}];
    // A rank's share depends on more than that.
    if (!made || ranks != nullptr) made = engine(*model, is_split() ? share : data, network);
    whole = made;
    // From here on, other data is treated as this is.
    model->loss = whole->task().loss;
    model->preprocessing = whole->task().preprocessing;
  }
  select();
}

void Parts::select() {
  point = all_parameters;
  if (!whole) return;
  sampled = state.empty() || state == whole->state() ? whole : whole->with_state(state);
  if (is_split()) {
    sampled = make_split_landscape(sampled, own_places(), sample_count(),
                                   [job = ranks](Span values) { job->sum(values); });
  } else if (sample_count() < data.samples()) {
    sampled = sampled->on_samples(chosen_rows());
  }
  landscape = sampled;
  if (only.empty()) return;
  landscape = sampled->restricted(only, *all_parameters);
  point = std::make_shared<const Vector>(select_tensors(whole->layout(), only, *all_parameters));
}

Vector Parts::embedded(ConstSpan part) const {
  if (only.empty()) return {part.begin(), part.end()};
  Vector full = *all_parameters;
  place_tensors(layout, only, part, full);
  return full;
}

const std::string& Problem::name() const { return parts_->name; }
const std::vector<Path>& Problem::files() const { return parts_->files; }
const std::vector<std::string>& Problem::notes() const { return parts_->notes; }
bool Problem::has_landscape() const { return parts_->landscape != nullptr; }
const LandscapePtr& Problem::landscape() const { return parts_->landscape; }
const Layout& Problem::layout() const { return has_landscape() ? landscape()->layout() : parts_->layout; }
const Vector& Problem::point() const { return *parts_->point; }
const std::shared_ptr<const Manifold>& Problem::manifold() const { return parts_->manifold; }
std::uint64_t Problem::seed() const { return parts_->seed; }
Index Problem::memory() const { return parts_->memory; }
const LoadCost& Problem::cost() const { return parts_->cost; }
const MemoryPlan& Problem::plan() const { return *parts_->plan; }
Chart Problem::chart(const LandscapePtr& landscape) const { return {landscape, manifold(), parts_->point}; }
Index Problem::all_parameters() const { return is_network() ? parts_->layout.size() : layout().size(); }
bool Problem::is_network() const { return parts_->model.has_value(); }
bool Problem::is_split() const { return parts_->is_split(); }
bool Problem::is_fresh() const { return parts_->fresh; }
const Dataset& Problem::data() const { return parts_->data; }
Index Problem::available_samples() const { return parts_->whole ? data().samples() : 0; }
BatchNormMode Problem::batch_norm() const { return parts_->network.batch_norm; }

Index Problem::releasable_bytes() const {
  Index bytes = 0;
  for (const ColumnPtr& column : parts_->columns()) bytes += column->held().releasable;
  return bytes;
}

void Problem::release_data() const {
  for (const ColumnPtr& column : parts_->columns()) column->release();
}

const Task& Problem::task() const {
  if (!parts_->whole) throw std::logic_error("only a network with data has a task");
  return parts_->whole->task();
}

std::string Problem::loss_name() const {
  return parts_->loss_name.empty() ? kLossNames[static_cast<std::size_t>(task().loss)] : parts_->loss_name;
}

const Value& Problem::value() const {
  const std::lock_guard lock(parts_->cache->mutex);
  if (!parts_->cache->value) parts_->cache->value = landscape()->value(point());
  return *parts_->cache->value;
}

Model Problem::model() const {
  return with_parameters(parts_->model.value(), *parts_->all_parameters, parts_->state,
                         parts_->network.precision);
}

Model Problem::precise_model() const {
  return with_parameters(parts_->model.value(), *parts_->all_parameters, parts_->state, Precision::float64);
}

std::string Problem::batch_norm_name() const {
  if (parts_->state.empty()) return "none";
  return Settings(problem_options()).option("batch-norm").choices[static_cast<std::size_t>(batch_norm())];
}

Problem Problem::at(ConstSpan point, const State& state) const {
  const auto parts = copy_of(*parts_);
  const bool moves = point.data() != parts->point->data();
  if (moves) parts->point = std::make_shared<const Vector>(parts->embedded(point));
  if (is_network()) {
    if (moves) parts->all_parameters = parts->point;
    parts->fresh = false;
    if (!state.empty()) parts->state = state;
    parts->select();
  }
  return Problem(parts);
}

Problem Problem::at_file(const Path& file) const {
  if (!is_network()) refuse("{} is a file of weights, which a formula does not have", file.string());
  const auto parts = copy_of(*parts_);
  parts->fresh = false;
  parts->name = file.filename().string();
  parts->take_tensors(with_tensors_from(*parts->model, file, parts->import));
  return Problem(parts);
}

Problem Problem::at_model(Model model) const {
  const auto parts = copy_of(*parts_);
  parts->fresh = false;
  parts->take_tensors(std::move(model));
  return Problem(parts);
}

Problem Problem::reinitialized(std::uint64_t seed) const {
  if (!is_network()) return *this;
  const auto parts = copy_of(*parts_);
  parts->fresh = true;
  Model fresh = *parts->model;
  fresh.tensors =
      (parts->draw_architecture ? parts->draw_architecture(seed) : lossland::reinitialized(fresh, seed))
          .tensors;
  if (parts->only.empty()) {
    parts->take_tensors(fresh);
  } else {
    // The statistics stay, since the layers that they describe may.
    const Vector chosen = select_tensors(parts->layout, parts->only, parameters_of(fresh));
    parts->all_parameters = std::make_shared<const Vector>(parts->embedded(chosen));
    parts->select();
  }
  return Problem(parts);
}

Problem Problem::with_batch_norm(BatchNormMode mode) const {
  if (mode == batch_norm() || parts_->state.empty()) return *this;
  const auto parts = copy_of(*parts_);
  parts->network.batch_norm = mode;
  parts->fit_to_data();
  return Problem(parts);
}

Problem Problem::with_plan(MemoryPlan plan) const {
  const auto parts = std::make_shared<Parts>(*parts_);
  parts->plan = std::make_shared<const MemoryPlan>(std::move(plan));
  return Problem(parts);
}

Problem Problem::with_samples(Index count) const {
  if (!is_network()) return *this;
  const auto parts = copy_of(*parts_);
  parts->sample_limit = count;
  parts->ranks != nullptr ? parts->fit_to_data() : parts->select();
  return Problem(parts);
}

std::optional<Problem> Problem::on_test_data() const {
  if (!parts_->test_data && parts_->split_source.empty()) return std::nullopt;
  const auto parts = copy_of(*parts_);
  parts->reading.split = "test";
  parts->is_test = true;
  if (const std::lock_guard lock(parts->test_split->mutex); parts->test_data) {
    parts->data = *parts->test_data;
  } else {
    std::optional<Dataset>& split = parts->test_split->data;
    if (!split) split = io::load_dataset(parts->split_source, parts->reading);
    parts->data = *split;
  }
  parts->fit_to_data();
  return Problem(parts);
}

State Problem::estimate_state(ConstSpan point) const {
  if (parts_->state.empty()) return {};
  return dynamic_cast<const NetworkLandscape&>(*parts_->sampled).estimate_state(parts_->embedded(point));
}

}  // namespace lossland
