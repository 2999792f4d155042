#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "io/datasets/load_dataset.hpp"
#include "io/models/load_model.hpp"
#include "tools/problem/problem.hpp"

namespace lossland {

struct Problem::Parts {
  std::string name;
  std::vector<Path> files;
  std::vector<std::string> notes;
  std::uint64_t seed = 0;
  Index memory = 0;
  LoadCost cost;
  std::shared_ptr<const MemoryPlan> plan;
  std::shared_ptr<const Manifold> manifold;

  // For a network. The parameters and statistics of `model` are superseded by `all_parameters` and `state`.
  std::optional<Model> model;
  bool fresh = false;
  // For an architecture, which has rules of its own for fresh weights.
  std::function<Model(std::uint64_t seed)> draw_architecture;
  // As in Subject.
  Subject::Engine engine = make_network_landscape;
  std::string loss_name;
  ImportOptions import;
  NetworkOptions network;
  std::shared_ptr<const Vector> all_parameters;
  State state;
  // The places in the model's layout that --only selects; empty for all.
  Indices only;
  std::optional<Index> sample_limit;
  Ranks* ranks = nullptr;
  Dataset data;
  // Loaded already if --test-data gave it. Otherwise `split_source` may have a test split.
  std::optional<Dataset> test_data;
  std::string split_source;
  struct TestSplit {
    std::mutex mutex;
    std::optional<Dataset> data;
  };
  std::shared_ptr<TestSplit> test_split = std::make_shared<TestSplit>();
  // This rank's rows of `data`, if it is split.
  Dataset share;
  io::DataOptions reading;
  // Of all parameters and all samples, or this rank's share of them; then of the chosen samples with `state`.
  std::shared_ptr<const NetworkLandscape> whole;
  LandscapePtr sampled;
  // Every `whole` that variants with these frozen tensors have made, by mode and `is_test`. Making one reads
  // all the data, and it keeps the programs that it has compiled.
  struct Wholes {
    std::mutex mutex;
    std::map<std::pair<BatchNormMode, bool>, std::shared_ptr<const NetworkLandscape>> made;
  };
  std::shared_ptr<Wholes> wholes = std::make_shared<Wholes>();
  bool is_test = false;

  LandscapePtr landscape;
  // Of the model, before --only.
  Layout layout;
  std::shared_ptr<const Vector> point;
  struct ValueCache {
    std::mutex mutex;
    std::optional<Value> value;
  };
  std::shared_ptr<ValueCache> cache = std::make_shared<ValueCache>();

  bool is_split() const;
  Index sample_count() const;
  // The rows of `data` that --samples chooses.
  Indices chosen_rows() const;
  // This rank's places among those.
  Indices own_places() const;
  // Of all data that has been loaded.
  std::vector<ColumnPtr> columns() const;

  // Each step makes the members below it follow from those above, and takes the later steps.
  void take_tensors(Model from);
  void fit_to_data();
  void select();
  // `all_parameters` with a point of `landscape` in place.
  Vector embedded(ConstSpan part) const;
};

}  // namespace lossland
