#include "tools/problem/data_selection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "landscapes/core/random.hpp"
#include "landscapes/wrappers/split_landscape.hpp"
#include "tools/ranks/ranks.hpp"

namespace lossland {
namespace {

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

}  // namespace

struct DataSelection::TestData {
  std::function<Dataset()> load;
  std::mutex mutex;
  Dataset loaded;
};

DataSelection::DataSelection(Dataset all, Choice choice, std::function<Dataset()> load_test)
    : all_(std::move(all)), choice_(choice), test_(std::make_shared<TestData>()) {
  test_->load = std::move(load_test);
}

std::optional<DataSelection> DataSelection::test() const {
  if (!test_ || !test_->load) return std::nullopt;
  const std::lock_guard lock(test_->mutex);
  if (test_->loaded.inputs.empty()) test_->loaded = test_->load();
  DataSelection test = *this;
  test.all_ = test_->loaded;
  test.is_test_ = true;
  return test;
}

Indices DataSelection::chosen_rows() const {
  if (is_in_file_order()) return index_range(available());
  Indices rows = Random(choice_.seed, "samples").permutation(available());
  rows.resize(count());
  return rows;
}

// The ranks take turns, so that the first half of the samples is shared evenly too.
Indices DataSelection::own_places() const {
  Indices places;
  for (Index place = choice_.ranks->rank(); place < count(); place += choice_.ranks->size())
    places.push_back(place);
  return places;
}

const Dataset& DataSelection::share_out(bool may_split) {
  share_ = {};
  if (!may_split || !is_among_ranks() || count() < choice_.ranks->size()) return all_;
  const Indices chosen = chosen_rows();
  Indices rows = own_places();
  for (Index& row : rows) row = chosen[row];
  const auto take = [&](ColumnPtr& column) {
    const bool fits = std::ssize(column->read(Indices{0}).bytes()) * std::ssize(rows) <= choice_.read_ahead;
    column = std::make_shared<ColumnRows>(column, rows);
    if (fits) column = column_read_ahead(column);
  };
  share_ = all_;
  for (DataInput& input : share_.inputs) take(input.column);
  if (share_.targets) take(share_.targets);
  share_.source += fmt::format(" (the share of rank {})", choice_.ranks->rank());
  return share_;
}

LandscapePtr DataSelection::subset_of(LandscapePtr whole) const {
  if (is_split()) {
    return make_split_landscape(std::move(whole), own_places(), count(),
                                [ranks = choice_.ranks](Span values) { ranks->sum(values); });
  }
  return is_in_file_order() ? whole : whole->on_samples(chosen_rows());
}

std::vector<ColumnPtr> DataSelection::columns() const {
  std::vector<ColumnPtr> all;
  if (!test_) return all;
  const std::lock_guard lock(test_->mutex);
  for (const Dataset& part : {all_, share_, test_->loaded})
    std::ranges::copy(part.columns(), std::back_inserter(all));
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

Index DataSelection::releasable_bytes() const {
  Index bytes = 0;
  for (const ColumnPtr& column : columns()) bytes += column->held().releasable;
  return bytes;
}

void DataSelection::release() const {
  for (const ColumnPtr& column : columns()) column->release();
}

}  // namespace lossland
