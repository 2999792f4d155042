#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "landscapes/landscape.hpp"
#include "landscapes/networks/objective/dataset.hpp"

namespace lossland {

class Ranks;

// A data set, the subset of it that is in use, and its test data. Copies share all that has been read.
class DataSelection {
 public:
  struct Choice {
    // The size of the subset, which is drawn from `seed`. Smaller subsets lie within larger ones.
    std::optional<Index> limit;
    std::uint64_t seed = 0;
    // If set, each rank may take a share of the subset, and read this many bytes of it ahead.
    Ranks* ranks = nullptr;
    Index read_ahead = 0;
  };

  // No data.
  DataSelection() = default;
  // `load_test` is empty without test data. It is called at most once.
  DataSelection(Dataset all, Choice choice, std::function<Dataset()> load_test);

  const Dataset& all() const { return all_; }
  // The number of samples before --samples.
  Index available() const { return all_.inputs.empty() ? 0 : all_.samples(); }
  // The row of all() for each sample of the subset.
  Indices chosen_rows() const;
  bool is_test() const { return is_test_; }
  bool is_among_ranks() const { return choice_.ranks != nullptr; }
  // Whether the ranks have shared out the subset. See make_split_landscape().
  bool is_split() const { return !share_.inputs.empty(); }

  void limit_to(Index count) { choice_.limit = count; }
  // Whether the samples come in a seeded order even if all are used. BatchNorm's fixed batches need that
  // where the file is ordered by class.
  void shuffle(bool always) { always_shuffled_ = always; }
  // The same choice of samples from the test data.
  std::optional<DataSelection> test() const;

  // Returns the rows that this process computes on: its share if `may_split` and there are ranks, else all.
  const Dataset& share_out(bool may_split);
  // The loss over the subset, given the loss over the rows that share_out() returned.
  LandscapePtr subset_of(LandscapePtr whole) const;

  // The bytes that have been read ahead, the test data included. release() leaves them in their files.
  Index releasable_bytes() const;
  void release() const;

 private:
  struct TestData;

  Index count() const { return std::min(choice_.limit.value_or(INT64_MAX), available()); }
  bool is_in_file_order() const { return count() == available() && !always_shuffled_; }
  Indices own_places() const;
  std::vector<ColumnPtr> columns() const;

  Dataset all_;
  Choice choice_;
  Dataset share_;
  std::shared_ptr<TestData> test_;
  bool is_test_ = false;
  bool always_shuffled_ = false;
};

}  // namespace lossland
