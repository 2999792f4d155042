#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "io/files.hpp"
#include "landscapes/landscape.hpp"
#include "landscapes/networks/network_landscape.hpp"
#include "tools/options/options.hpp"

namespace lossland {

class Chart;
class Manifold;
class Ranks;
struct MemoryPlan;

// The options that Problem::load() reads. MODEL is the option "model".
const Options& problem_options();
// Half of what the machine, the control group and the address space allow.
Index default_memory();
// Roughly what the program takes before it has loaded anything.
inline constexpr Index kProgramBytes = Index{32} << 20;

// What loading a problem took, as measured, apart from data that could have stayed in its file. It includes
// the program itself if the process has been claimed.
struct LoadCost {
  Index held = 0;
  Index peak = 0;
};

// What a program holds in memory. Each member that is set takes the place of the file or formula that an
// option names; that option must still have a value, which serves as its name.
struct Subject {
  using Engine = std::function<std::shared_ptr<const NetworkLandscape>(const Model&, const Dataset&,
                                                                       const NetworkOptions&)>;

  std::optional<Model> model;
  std::optional<Dataset> data;
  std::optional<Dataset> test_data;

  // For "function": any landscape, and a point of it.
  LandscapePtr function;
  Vector point;

  // In place of make_network_landscape(). `model` then needs only its tensors, and the three members below
  // say what its graph would have.
  Engine engine;
  Layout layout;
  std::string loss_name;
  std::function<Model(std::uint64_t seed)> draw_fresh;
};

// What a command analyses: a model with its data, or a formula, at a point. Immutable and cheap to copy; the
// variants share the data and, where they can, the compiled graph.
class Problem {
 public:
  // With `needs_data` false, a model file may come without --data; there is then no landscape.
  // With `ranks`, each takes a share of the samples, if the loss is a sum over them.
  static Problem load(const Settings& settings, bool needs_data = true, Ranks* ranks = nullptr,
                      const Subject& subject = {});

  // The model's file name or architecture, or the formula.
  const std::string& name() const;
  // The files that it was read from, with those of the data's test split.
  const std::vector<Path>& files() const;
  // What the importer has to say about the model's file.
  const std::vector<std::string>& notes() const;
  bool has_landscape() const;
  // After --samples and --only. Not wrapped in the manifold's chart.
  const LandscapePtr& landscape() const;
  const Layout& layout() const;
  const Vector& point() const;
  // Of `landscape`, which is landscape() or a variant, around point().
  Chart chart(const LandscapePtr& landscape) const;
  // Their number before --only.
  Index all_parameters() const;
  // landscape()->value(point()), computed once.
  const Value& value() const;
  // Null without --manifold. The point lies on it.
  const std::shared_ptr<const Manifold>& manifold() const;
  std::uint64_t seed() const;
  // --memory in bytes, or its default.
  Index memory() const;
  const LoadCost& cost() const;
  // As given to with_plan().
  const MemoryPlan& plan() const;
  // Data that has been read ahead, the test data included, and a way to leave it in its files after all.
  Index releasable_bytes() const;
  void release_data() const;

  // False for a formula, for which model(), data() and task() must not be called.
  bool is_network() const;
  // The weights were drawn from a seed, not read from a file.
  bool is_fresh() const;
  // See make_split_landscape().
  bool is_split() const;
  // With all its tensors at this point, and the loss and preprocessing in use.
  Model model() const;
  // The same with float64 parameters, whatever --precision is.
  Model precise_model() const;
  // All samples of the split.
  const Dataset& data() const;
  const Task& task() const;
  std::string loss_name() const;
  // Before --samples; 0 for a formula.
  Index available_samples() const;
  BatchNormMode batch_norm() const;
  // "stored", "recompute" or "batch"; "none" without BatchNorm layers.
  std::string batch_norm_name() const;

  // At another point of landscape(). An empty `state` keeps the statistics. To save a point:
  // save_model(file, problem.at(point).model()).
  Problem at(ConstSpan point, const State& state = {}) const;
  // With the tensors and statistics of another model or weights file, matched by name.
  Problem at_file(const Path& file) const;
  // With the tensors and statistics of `model`, which is model() with other values.
  Problem at_model(Model model) const;
  // With fresh weights for the tensors that --only selects. A formula stays where it is.
  Problem reinitialized(std::uint64_t seed) const;
  Problem with_batch_norm(BatchNormMode mode) const;
  Problem with_plan(MemoryPlan plan) const;
  // On the seeded subset that --samples would give. Smaller subsets lie within larger ones.
  Problem with_samples(Index count) const;
  // On --test-data (its test split, if it has splits), else on the test split of --data, else nothing.
  // --samples applies to it too.
  std::optional<Problem> on_test_data() const;
  // The statistics that `recompute` uses at a point of landscape().
  State estimate_state(ConstSpan point) const;

  struct Parts;

 private:
  explicit Problem(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace lossland
