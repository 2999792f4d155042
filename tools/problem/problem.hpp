#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tools/options/options.hpp"
#include "tools/problem/data_selection.hpp"
#include "tools/problem/network_loss.hpp"
#include "tools/problem/origin.hpp"
#include "tools/problem/weights.hpp"

namespace lossland {

class Chart;
class Manifold;

// The options that Problem::load() reads. MODEL is the option "model".
const Options& problem_options();

// What a program holds in memory. Each member that is set takes the place of the file or formula that an
// option names; that option must still have a value, which serves as its name.
struct Subject {
  std::optional<Model> model;
  std::optional<Dataset> data;
  std::optional<Dataset> test_data;
  // The files that they came from, if the command line named those.
  std::vector<Path> files;
  // Memory that was taken for the model alone, and so counts against --memory in a host too.
  Index own_bytes = 0;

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

// What a command analyses: a model with its data, or a formula, at a point. It is immutable. Its variants
// share the data and, where they can, the compiled graph.
class Problem {
 public:
  // With `needs_data` false, a model file may come without --data; landscape() is then null.
  // With `ranks`, each takes a share of the samples, if the loss is a sum over them.
  static Problem load(const Settings& settings, bool needs_data = true, Ranks* ranks = nullptr,
                      const Subject& subject = {});

  const Origin& origin() const { return origin_; }
  const Weights& weights() const { return weights_; }
  const DataSelection& data() const { return data_; }
  const NetworkLoss& objective() const { return objective_; }
  // It is null without --manifold. The point lies on it.
  const std::shared_ptr<const Manifold>& manifold() const { return manifold_; }

  // The loss after --samples and --only. It is not wrapped in the manifold's chart.
  const LandscapePtr& landscape() const { return landscape_; }
  const Layout& layout() const { return landscape_ ? landscape_->layout() : weights_.layout; }
  const Vector& point() const { return point_; }
  // The chart of `landscape`, which is landscape() or a variant, around point().
  Chart chart(const LandscapePtr& landscape) const;
  // landscape()->value(point()), computed once.
  const Value& value() const;

  bool is_network() const { return weights_.model.has_value(); }
  // The network with all its tensors at this point, and with the loss and preprocessing in use.
  Model model() const { return weights_.as_model(); }
  // "stored", "recompute" or "batch"; "none" without BatchNorm layers.
  std::string batch_norm_name() const;
  // The statistics that `recompute` uses at a point of landscape().
  State estimate_state(const Vector& point) const;

  // At another point of landscape(). An empty `state` keeps the statistics.
  Problem at(const Vector& point, const State& state = {}) const;
  // With the tensors and statistics of `model`, which is model() with other values. A `name` replaces the
  // one in origin().
  Problem at_model(Model model, const std::string& name = {}) const;
  // With fresh weights for the tensors that --only selects. A formula stays where it is.
  Problem reinitialized(std::uint64_t seed) const;
  Problem with_batch_norm(BatchNormMode mode) const;
  // On the seeded subset that --samples would give.
  Problem with_samples(Index count) const;
  // On --test-data (its test split, if it has splits), else on the test split of --data, else nothing.
  // --samples applies to it too.
  std::optional<Problem> on_test_data() const;

 private:
  class Loader;
  struct ValueCache;

  Problem() = default;
  // Each of these three steps brings the members up to date after one kind of change, and takes the later
  // steps: new tensors, new data or a new BatchNorm mode, and a new point or subset.
  void take_tensors(Model model);
  void fit_to_data();
  void select();

  Origin origin_;
  Weights weights_;
  DataSelection data_;
  NetworkLoss objective_;
  std::shared_ptr<const Manifold> manifold_;

  // The loss after --samples but before --only.
  LandscapePtr sampled_;
  LandscapePtr landscape_;
  Vector point_;
  std::shared_ptr<ValueCache> value_;
};

}  // namespace lossland
