// Every command's use of memory, mostly in vectors: arrays of one double for each parameter.
// tests/tools/test_memory.py holds these counts to what the commands really take.
#include "tools/run/memory_needs.hpp"

#include <algorithm>
#include <map>

#include "analysis/alignment/align.hpp"
#include "analysis/alignment/repair.hpp"
#include "analysis/critical_points/classify.hpp"
#include "analysis/optimizers/curvature_range.hpp"
#include "analysis/optimizers/methods.hpp"
#include "analysis/optimizers/race.hpp"
#include "analysis/optimizers/tracking.hpp"
#include "analysis/spectra/layers.hpp"
#include "analysis/spectra/subset.hpp"
#include "tools/commands/optimizers/optimizer_options.hpp"
#include "tools/commands/paths/connect.hpp"
#include "tools/commands/slices/slice.hpp"
#include "tools/commands/spectra/curvature.hpp"
#include "tools/run/memory_tally.hpp"

namespace lossland {
namespace {

using enum Work::Kind;

// A point's values, as computed, packed, placed, reported and printed.
constexpr double kBytesPerPoint = 200;
// A step's loss and gradient norm, likewise.
constexpr double kBytesPerStep = 100;
// The page, with its script.
constexpr Index kPageBytes = 20 << 20;
// Below this, an option is not offered as a remedy.
constexpr double kWorthSaving = 4e6;
// In vectors.
constexpr double kMinres = 12;

double real(Index count) { return static_cast<double>(count); }

// One member function for each command.
class Count : private Tally {
 public:
  Count(const std::string& command, const Settings& settings, const Problem& problem)
      : Tally(problem, command != "slice" && settings.declares("trajectory") && settings.has("trajectory")),
        settings_(settings),
        problem_(problem),
        size_(problem.layout().size()) {
    static const std::map<std::string, void (Count::*)()> kCommands = {
        {"info", &Count::info},           {"convert", &Count::convert},   {"evaluate", &Count::evaluate},
        {"slice", &Count::slice},         {"spectrum", &Count::spectrum}, {"sharpness", &Count::sharpness},
        {"classify", &Count::classify},   {"train", &Count::train},       {"optimize", &Count::optimize},
        {"dimension", &Count::dimension}, {"align", &Count::align},       {"merge", &Count::merge},
        {"connect", &Count::connect},     {"analyze", &Count::basins}};
    if (problem_.landscape()) runs({value});
    // Of a command that a program brings along, nothing more is known.
    if (kCommands.contains(command)) (this->*kCommands.at(command))();
  }

  using Tally::shuffles;
  using Tally::total;

 private:
  double number(const char* option) const { return real(settings_.integer(option)); }

  EigenOptions ends(Index top, Index bottom) const {
    const auto given = settings_.declares("top") ? settings_.optional_number("tolerance") : std::nullopt;
    return {top, bottom, given.value_or(default_eigen_tolerance(problem_.landscape()->precision()))};
  }

  void info() {
    for (const ModelTensor& tensor : problem_.weights().tensors())
      holds(real(tensor.values.size()) * sizeof(double));
  }

  void convert() {
    if (settings_.has("precision") && settings_.choice<Precision>("precision") == Precision::float64)
      leaves(vectors(1));
  }

  void evaluate() {
    runs({gradient});
    holds(vectors(1));
    if (settings_.has("test-data")) runs({value}, problem_.on_test_data().value());
  }

  void slice() {
    const bool has_models = settings_.has("to"), has_path = settings_.has("trajectory");
    const bool has_test = settings_.has("test-data");
    const bool has_more = settings_.integer("repeats") > 1 || settings_.flag("curvature");
    const bool is_plane =
        settings_.has("y") || (!settings_.has("x") && settings_.texts("to").size() != 1 && size_ > 1);
    const Index rank = is_plane ? 2 : 1;
    const double directions = vectors(real(rank));
    const auto count = [&](const char* axis) { return real(axis_request(settings_, axis).axis.count); };
    // More points than the limit are refused for that.
    const auto limited = [](double points) { return points > kMaxSlicePoints ? 0 : points; };
    const double points = count("x") * (is_plane ? count("y") : 1);
    const double grid = limited(points) * kBytesPerPoint * (1 + (has_test ? 1 : 0) + (has_more ? 1 : 0)) +
                        limited(points * number("repeats")) * 3 * sizeof(double);
    if (grid > std::max(directions, kWorthSaving)) remedy("fewer points in --x and --y");
    leaves(directions + grid);
    if (settings_.integer("repeats") > 1) holds(2 * directions + grid);

    const std::string kind = settings_.has("directions") ? settings_.text("directions") : "random";
    const bool is_file = kind != "random" && kind != "eigen" && kind != "pca" && kind != "axes";
    const Work on_plane{plane, {}, rank};
    runs_beside(has_test ? footprint(on_plane, problem_).held : 0, on_plane, problem_);
    // Where BatchNorm's statistics may move too, and off a flat space, each point is a vector of its own.
    const bool moves_statistics = problem_.batch_norm_name() != "none" &&
                                  (has_models || is_file || has_test ||
                                   problem_.objective().options.batch_norm == BatchNormMode::recompute);
    if (moves_statistics || is_curved() || !problem_.is_network()) {
      has_tasks(vectors(1) + runs({value}));
      holds(directions + grid + vectors(1));
    }
    if (is_file) holds(vectors(3));
    if (has_models) holds(directions + other_model());
    if (settings_.flag("align") || settings_.flag("repair"))
      follows_paths(directions + grid + partners(settings_.flag("align")), settings_.flag("repair"));
    // The projector's copies of the origin and the directions, and a checkpoint with its offset.
    if (has_path) holds(3 * directions + vectors(2) + other_model());
    if (has_models || has_path) runs({value});
    if (kind == "eigen") eigenvector_axes(rank);
    if (settings_.flag("curvature")) {
      runs({curvature});
      finds(ends(1, 1));
      // The warm start.
      holds(directions + grid + vectors(1));
    }
  }

  // Returns what the models of --to hold, as they were read and as they were aligned.
  double partners(bool aligns) {
    const double held = real(std::ssize(settings_.texts("to")) + (aligns ? 1 : 0)) * other_model();
    if (aligns && has_graph())
      holds(held + alignment_bytes(problem_.model(), settings_.choice<AlignMethod>("method")));
    return held;
  }

  bool has_graph() const { return problem_.is_network() && problem_.weights().model->graph; }

  // Each point is a vector of its own, and is scored beside what is `held`.
  void follows_paths(double held, bool repairs) {
    if (!problem_.landscape()) return holds(held);
    shuffles();
    const double repair =
        repairs && has_graph()
            ? Repair::bytes(problem_.model(), problem_.landscape()->samples()) + other_model()
            : 0;
    has_tasks(vectors(1) + repair + runs({value}));
    holds(held + vectors(1) + repair);
  }

  void align() { follows_paths(partners(true), false); }

  void merge() {
    const bool aligns = !settings_.flag("no-align");
    // Each stage has a model.
    follows_paths(partners(aligns) + (2 + (aligns ? 1 : 0)) * other_model(), settings_.flag("repair"));
    if (problem_.landscape()) runs({value}, problem_.with_batch_norm(BatchNormMode::recompute));
  }

  // Returns what the finished curve holds.
  double trains_curve(double held, const ConnectOptions& options) {
    const Landscape& landscape = *problem_.landscape();
    const Index bends = options.bends.value_or(usual_bends(landscape)), batch = options.training.batch_size;
    if (landscape.samples() == 0) runs({gradient});
    if (landscape.samples() > 0)
      runs({minibatch, {}, batch == 0 ? landscape.samples() : std::min(batch, landscape.samples())});
    holds(held + landscape.space().bytes(curve_training_vectors(landscape, bends)));
    runs({plane, {}, 2});
    // The straight and the trained bends, the plane's origin and axes, and the report's copy of the curve.
    return held + vectors(real(3 * bends + 4));
  }

  void connect() {
    const ConnectOptions options = connect_options(settings_, problem_);
    const double curve = trains_curve(partners(settings_.flag("align")), options);
    follows_paths(curve, false);
    if (!settings_.flag("saddle")) return;
    holds(curve + vectors(string_vectors(options.pass)));
    runs({curvature}, problem_.with_batch_norm(BatchNormMode::batch));
    judges(ends(1, 1), true);
    remedy("no --saddle");
  }

  void basins() { follows_paths(trains_curve(partners(true), {}) + kPageBytes, true); }

  void eigenvector_axes(Index rank) {
    Indices ranks = settings_.has("eigenvectors") ? settings_.integers("eigenvectors") : Indices{1, -1};
    ranks.resize(rank);
    const EigenOptions pairs =
        ends(std::max<Index>(std::ranges::max(ranks), 0), std::max<Index>(-std::ranges::min(ranks), 0));
    runs({value});
    runs({gradient});
    runs({curvature});
    finds(pairs);
    // The gradient.
    solves(eigenvectors(pairs) + vectors(1));
  }

  void spectrum() {
    const EigenOptions pairs = wanted_eigenpairs(settings_, problem_);
    const double found = eigenvectors(pairs);
    const Work matrix{curvature, settings_.choice<Matrix>("matrix")};
    runs_beside(footprint(matrix, problem_).held, {gradient}, problem_);
    runs(matrix);
    finds(pairs);
    keeps_solution(found);
    // The gradient and its product. Under --max-products they come last.
    solves(vectors(2) + (settings_.has("max-products") ? found : 0));
    if (settings_.flag("trace")) traces(number("trace-products"), found);
    if (settings_.flag("density")) {
      solves(found + vectors(3), found + vectors(3 * kMaxBlock));
      holds(number("density-steps") * (2 * number("density-steps") + 8 * number("density-probes")) *
            sizeof(double));
    }
    if (problem_.landscape()->samples() < problem_.data().available() &&
        !settings_.flag("no-sampling-error")) {
      shuffles();
      // The sum of several pairs is the warm start.
      finds({pairs.top, pairs.bottom, std::max(pairs.tolerance, kHalfTolerance)}, found);
      holds(found > vectors(1) ? vectors(1) : 0);
      if (found > kWorthSaving) remedy("--no-sampling-error");
    }
    if (settings_.flag("per-layer")) {
      // No layer is larger than the whole.
      finds({1, 0, pairs.tolerance}, found);
      traces(kLayerTraceProducts, found);
      holds(vectors(1));
    }
    if (found > std::max(vectors(1), kWorthSaving)) remedy("a lower --top and --bottom");
  }

  // Blocks of probes take up to a quarter of the room, beside the sketch.
  void traces(double products, double beside) {
    const double sketch = std::min(products / 3, real(size_));
    solves(beside + vectors(3), beside + vectors(std::max(sketch + 2 * kMaxBlock + 1, 8.0 * kMaxBlock)));
  }

  void sharpness() {
    // The best and the next probe with their gradients, the last target, the start, and the point itself.
    const double ascent = vectors(7);
    holds(ascent);
    runs({value});
    const double engine = runs({gradient});
    if (!settings_.has("batch-size")) return;
    shuffles();
    has_tasks(ascent + engine);
  }

  // classify(), apart from its gradient.
  void judges(const EigenOptions& pairs, bool is_likely_critical) {
    runs({gradient});
    runs({plane, {}, 1});
    runs({curvature});
    finds(pairs);
    // With the way down and its product.
    keeps_solution(eigenvectors(pairs) + vectors(1));
    const double dense = size_ <= kExactSize ? vectors(8 * real(size_)) : 0;
    solves(dense);

    // A nearly critical point is tested in float64: by MINRES, a second Hessian, and a finer search.
    const double widening = problem_.landscape()->precision() == Precision::float32 ? 2 : 1;
    const Footprint hessian = footprint({curvature}, problem_);
    const double search =
        vectors(2) + eigen_memory(problem_.landscape()->space(), {pairs.top, pairs.bottom, 0}).least;
    tests_critical_point(widening * (hessian.held + hessian.total()),
                         eigenvectors(pairs) + std::max(vectors(kMinres), search),
                         is_likely_critical || !problem_.is_network() || dense > 0);
  }

  void classify() {
    const bool surveys = settings_.has("survey"), moves = surveys || settings_.flag("refine");
    judges(ends(settings_.integer("top"), settings_.integer("bottom")), moves);
    // A refinement has its point, that of its chart, and the gradient.
    const double own = vectors(moves ? 3 : 1);
    holds(own);
    if (!surveys) return;
    // Each start's end, packed and reported.
    holds(own + other_model() + number("survey") * (vectors(2) + 16 * kBytesPerPoint));
    has_tasks(own, true);
    remedy("a smaller --survey");
  }

  // What an optimiser keeps from step to step, and what it holds during one.
  struct Stepper {
    double state = 0;
    double step = 0;
  };
  Stepper stepper(const OptimizerSettings& optimizer, const Problem& problem) {
    using enum Method;
    const Method method = optimizer.method;
    if (is_first_order(method)) {
      const bool by_default = method == momentum || method == nesterov || method == adam || method == adamw;
      const bool has_momentum = optimizer.momentum.value_or(by_default ? 1 : 0) > 0;
      return {vectors((has_momentum ? 1 : 0) + (is_adaptive(method) ? 1 : 0))};
    }
    runs({gradient}, problem);
    if (method == lbfgs) return {vectors(2 * optimizer.history.value_or(20) + 2), vectors(5)};
    runs({curvature, method == natural_gradient ? Matrix::gauss_newton : Matrix::hessian}, problem);
    if (method == perturbed_gd)
      return {vectors(3),
              vectors(2) + std::max(real(kRangeMemory),
                                    eigen_memory(problem_.landscape()->space(), ends(1, 1)).least)};
    const double basis =
        std::min(optimizer.iterations.value_or(real(default_iterations(method, size_))), real(size_));
    return {0, vectors(2 + (method == saddle_free_newton ? basis + 3 : method == newton ? kMinres : 5))};
  }

  // The engine's part of a training step.
  double steps(const Problem& problem) {
    shuffles();
    const Index batch = settings_.integer("batch-size"), all = problem.landscape()->samples();
    if (problem.batch_norm_name() != "none") remedy("a lower --batch-size");
    return runs({minibatch, {}, batch == 0 ? all : std::min(batch, all)}, problem);
  }

  void train() {
    const Problem batched = problem_.with_batch_norm(BatchNormMode::batch);
    if (const auto test = problem_.with_batch_norm(BatchNormMode::stored).on_test_data())
      runs({value}, *test);
    runs({value});
    steps(batched);
    const OptimizerSettings settings = optimizers_of(settings_).front();
    const Stepper optimizer = stepper(settings, batched);
    // The weights, their gradient, the optimiser, and the last point from which the run could go on.
    const double trainer = vectors(3) + optimizer.state;
    holds(trainer + optimizer.step);
    // Its snapshot, and the unit's result that holds it.
    holds(trainer + 2 * (vectors(1) + optimizer.state));
    if (settings_.has("checkpoints")) holds(trainer + other_point() + saved_model());
    leaves(vectors(1) + 2 * other_point() + saved_model() + number("epochs") * kBytesPerStep);
    if (optimizer.state > kWorthSaving) remedy("an --optimizer that keeps less, such as sgd");
    if (!settings_.has("track")) return;

    const Problem watched = batched.with_samples(track_samples(settings_, problem_));
    runs({curvature}, watched);
    runs_beside(footprint({curvature}, watched).held, {gradient}, watched);
    const EigenMemory search =
        eigen_memory(problem_.landscape()->space(), {.top = 1, .tolerance = kTrackTolerance});
    solves(search.least, search.ample);
    // The gradient, two warm starts, and the preconditioner with its operand.
    holds(trainer + vectors(5));
    remedy("no --track");
  }

  void optimize() {
    const double count = real(race_steps(settings_, problem_));
    // A small race also keeps the moments along its path.
    const double path =
        vectors(std::min(count, real(path_capacity(size_))) + 1) * (size_ <= kSmallRace ? 3 : 1);
    const double run = path + count * kBytesPerStep;
    const std::vector<OptimizerSettings> optimizers = optimizers_of(settings_);
    const double all_runs = real(std::ssize(optimizers)) * run;
    judges(ends(1, 1), true);
    // The point, the gradient and the next of each. The path is copied as it grows, and to be packed.
    double racer = 0;
    for (const OptimizerSettings& optimizer : optimizers) {
      const Stepper own = stepper(optimizer, problem_);
      racer = std::max(racer, vectors(4) + own.state + run + std::max(own.step, run));
    }
    holds(all_runs - run + racer);
    has_tasks(racer, true);
    // Unpacked and reported, with the plane that is fitted to them.
    const double side = real(race_grid(settings_, problem_));
    leaves(2.25 * all_runs + vectors(8) + side * side * kBytesPerPoint * (is_curved() ? 3 : 1));
    if (side > 1) runs({plane, {}, std::min<Index>(size_, 2)});
    if (optimizers.size() > 1 && run > kWorthSaving) remedy("fewer optimisers in one race");
  }

  void dimension() {
    double engine = runs({value});
    if (const auto test = problem_.on_test_data()) runs({value}, *test);
    engine = std::max(engine, problem_.is_network() ? steps(problem_) : runs({gradient}));
    const Stepper own = stepper(problem_.is_network() ? parse_optimizer(settings_.text("optimizer"))
                                                      : OptimizerSettings{Method::lbfgs},
                                problem_);
    // Trained directly: the start, the weights, their gradient, their mean, and three checkpoints. In a
    // subspace: the start, the projection, a point and its gradient. A projection's cache is borrowed.
    const bool trains_directly = !settings_.has("baseline") || !settings_.has("dims");
    const double share =
        trains_directly ? 1 : real(std::ranges::max(settings_.integers("dims"))) / real(size_);
    const double run =
        std::min(share, 1.0) * (vectors(7) + 1.5 * own.state + own.step) + (share < 1 ? vectors(5) : 0);
    holds(vectors(1) + run);
    has_tasks(run + engine);
  }

  const Settings& settings_;
  const Problem& problem_;
  Index size_;
};

Needs needs_of_part(const Part& part, const Sizes& sizes, const Settings& outer, const Problem& problem) {
  const Settings settings = settings_of(part, {part.name, sizes}, outer);
  Count count(command_of(part).name, settings, problem);
  // A part may get a subset of the samples.
  count.shuffles();
  return count.total();
}

// The parts run one after the other, each beside the results of those before it.
Needs needs_of_parts(const std::vector<Part>& parts, const Settings& settings, const Problem& problem) {
  std::map<std::string, Sizes> sizes;
  for (const Step& step : planned_steps(settings, parts)) sizes[step.part] = step.sizes;
  for (const Part& part : parts) {
    if (!settings.has("plan") || &part == &parts.front())
      sizes.emplace(part.name, part.efforts.front().sizes);
  }
  Needs all;
  Index ample_solver = 0, with_critical_test = 0;
  for (const Part& part : parts) {
    if (!sizes.contains(part.name)) continue;
    const Needs needs = needs_of_part(part, sizes[part.name], settings, problem);
    all.engine = std::max(all.engine, needs.engine);
    all.analysis = std::max(all.analysis, all.result + needs.analysis);
    all.solver = std::max(all.solver, needs.solver);
    all.task = std::max(all.task, needs.task);
    ample_solver = std::max(ample_solver, needs.solver + needs.solver_wish);
    if (needs.critical_test > 0) with_critical_test = all.result + needs.least() + needs.critical_test;
    all.result += needs.result;
  }
  // The outer eigenpairs are handed from part to part. For the page, the report is read again.
  const Index handed = 3 * problem.layout().size() * Index{sizeof(double)};
  all.analysis = std::max(all.analysis + handed, 2 * all.result - all.solver) + kPageBytes;
  all.solver_wish = ample_solver - all.solver;
  all.critical_test = std::max<Index>(with_critical_test - all.least(), 0);
  all.remedies = {"one command at a time"};
  if (problem.is_network()) all.remedies.emplace_back("--only, to vary fewer tensors");
  return all;
}

}  // namespace

std::vector<Part> affordable_parts(const Settings& settings, const Problem& problem) {
  std::vector<Part> parts = parts_of_analysis(problem, settings.flag("dimension"));
  if (settings.has("plan")) return parts;
  // Only the spectrum's efforts differ much, by their eigenvectors.
  auto& efforts = std::ranges::find(parts, "spectrum", &Part::name)->efforts;
  const auto least = [&](const std::vector<Part>& chosen) {
    return needs_of_parts(chosen, settings, problem).least();
  };
  std::vector<Part> poorest = parts;
  std::ranges::find(poorest, "spectrum", &Part::name)->efforts = {efforts.back()};
  // A third of the memory is left to the solvers and the engine, unless going without would save nothing.
  const Index most =
      std::max(memory_limit(settings) / 3 * 2 - counted_bytes(problem), least(poorest) + (1 << 20));
  while (least(parts) > most) efforts.erase(efforts.begin());
  return parts;
}

Needs needs_of(const Command& command, const Settings& settings, const Problem& problem) {
  if (command.name != "analyze" || settings.has("to")) return Count(command.name, settings, problem).total();
  const std::vector<Part> parts = affordable_parts(settings, problem);
  Needs needs = needs_of_parts(parts, settings, problem);
  // With fewer eigenvalues than usual, the result depends on --memory as it does with a smaller basis.
  const auto same = [](const Part& a, const Part& b) { return a.efforts.size() == b.efforts.size(); };
  if (!std::ranges::equal(parts, parts_of_analysis(problem, settings.flag("dimension")), same))
    needs.solver_wish = memory_limit(settings);
  return needs;
}

Index counted_bytes(const Problem& problem) {
  Index bytes = kProgramBytes + problem.weights().layout.size() * Index{sizeof(double)};
  for (const ModelTensor& tensor : problem.weights().tensors()) bytes += std::ssize(tensor.values.bytes());
  if (!problem.is_network()) return bytes;
  for (const ColumnPtr& column : problem.data().all().columns()) bytes += column->held().fixed;
  return bytes;
}

}  // namespace lossland
