#include "tools/commands/forecast.hpp"
#include "tools/commands/slices/slice_loss.hpp"
#include "tools/commands/slices/slice_report.hpp"
#include "tools/options/text.hpp"

namespace lossland {
namespace {

// One run of the command: the frame's models and checkpoints, its grid, any further draws, then curvature.
void require_points_within_limit(Index points, Index repeats) {
  if (points <= kMaxSlicePoints / repeats) return;
  refuse("{} points{} are past the limit of {}. Lower the counts in --x and --y", format_count(points),
         repeats > 1 ? fmt::format(" in each of {} slices", repeats) : "", format_count(kMaxSlicePoints));
}

class SliceRun {
 public:
  explicit SliceRun(const Context& context)
      : context_(context),
        problem_(context.problem()),
        repeats_(context.settings.integer("repeats")),
        checkpoints_(list_checkpoints(context.settings.texts("trajectory"))),
        frame_(choose_frame(context, 0)) {}

  Outcome run() {
    require_points_within_limit(frame_.grid.size(), repeats_);
    if (checkpoints_.size() > 0) place_checkpoints();
    const bool with_curvature = context_.settings.flag("curvature");
    Forecast forecast(context_, "points", with_curvature ? " --curvature then takes far longer." : "");
    for (Index draw = 0; draw < repeats_; ++draw) {
      const Surface surface =
          draw == 0 ? evaluate(frame_, 0, forecast) : evaluate(choose_frame(context_, draw), draw, forecast);
      if (draw == 0) surface_ = surface;
      draws_.push_back(losses(surface.train));
      if (draw + 1 < repeats_ || with_curvature) context_.publish(outcome_of(surface_));
    }
    if (with_curvature) map_curvature();

    Outcome outcome = outcome_of(surface_);
    for (Direction& direction : frame_.directions)
      direction.parameters = frame_.chart.vector(std::move(direction.parameters));
    outcome.root =
        directions_report(std::move(frame_.directions), problem_.layout(), problem_.weights().tensors());
    return outcome;
  }

 private:
  void place_checkpoints() {
    std::vector<Vector> directions;
    for (const Direction& direction : frame_.directions) directions.push_back(direction.parameters);
    const Projector projector(problem_.point(), directions);
    const auto place = [&](Index i) {
      const Problem checkpoint = problem_.at_file(checkpoints_.files[i]);
      auto [packed, distance] = projector.project(checkpoint.point());
      packed.push_back(distance);
      for (const double number : pack({.train = {checkpoint.value()}})) packed.push_back(number);
      return packed;
    };
    const std::size_t rank = directions.size();
    for (const ConstSpan packed : context_.runner.run(
             {.name = "checkpoints", .units = checkpoints_.size(), .compute = place, .side_by_side = 1})) {
      places_.push_back({Vector(packed.data(), packed.data() + rank), packed[rank]});
      checkpoint_values_.push_back(unpack_scores(packed.subspan(rank + 1)).train[0]);
    }
  }

  Surface evaluate(const Frame& frame, Index draw, Forecast& forecast) {
    const SliceLoss loss(context_, frame);
    for (const Landmark& model : frame.models)
      model_values_.push_back(loss.scores(model.coordinates).train[0]);
    const Index later = (repeats_ - 1 - draw) * frame.grid.size();
    // A unit of its own, so that a run continues with the same units, with or without mpirun.
    const auto choose = [&](Index /*unit*/) {
      return Vector{static_cast<double>(points_per_unit(*problem_.landscape(), context_.among_ranks))};
    };
    const double per_unit = context_.runner.run(
        {.name = fmt::format("points per unit {}", draw), .units = 1, .compute = choose})[0][0];
    const GridOptions options{
        .name = repeats_ == 1 ? "slice" : fmt::format("slice {} of {}", draw + 1, repeats_),
        .points_per_unit = static_cast<Index>(per_unit),
        .after_round =
            [&](const Surface& so_far) {
              if (draw == 0) context_.publish(outcome_of(so_far));
            },
        .after_unit = [&](Index points, Index left) { forecast.advance(points, left + later); }};
    return evaluate_grid([&](ConstSpan at) { return loss.scores(at); }, frame.grid, options, context_.runner);
  }

  void map_curvature() {
    Forecast forecast(context_, "Hessians");
    const CurvatureOptions options{.eigen = eigen_options(context_),
                                   .after_round =
                                       [&](const CurvatureMap& so_far) {
                                         curvature_ = so_far;
                                         context_.publish(outcome_of(surface_));
                                       },
                                   .after_point = [&](Index left) { forecast.advance(1, left); }};
    curvature_ = curvature_map([&](ConstSpan at) { return hessian_at(problem_, frame_, at); }, frame_.grid,
                               options, context_.runner);
  }

  Outcome outcome_of(const Surface& surface) const {
    const bool finished = !draws_.empty();
    Outcome outcome;
    add_surface(outcome, context_, frame_, surface);
    if (finished) add_measures(outcome, context_, frame_.grid, surface);
    if (!frame_.models.empty()) add_models(outcome, frame_, model_values_, finished ? &surface : nullptr);
    if (!places_.empty()) add_trajectory(outcome, checkpoints_, places_, checkpoint_values_);
    if (draws_.size() > 1) add_repeats(outcome, context_, frame_.grid, draws_);
    if (curvature_) add_curvature(outcome, frame_.grid, *curvature_);
    return outcome;
  }

  const Context& context_;
  const Problem& problem_;
  Index repeats_;
  Checkpoints checkpoints_;
  Frame frame_;

  std::vector<Projection> places_;
  std::vector<Value> checkpoint_values_;
  std::vector<Value> model_values_;
  // Of the first draw.
  Surface surface_;
  std::vector<Vector> draws_;
  std::optional<CurvatureMap> curvature_;
};

void check_models(const Settings& settings, const std::string& kind) {
  const std::size_t count = settings.texts("to").size();
  if (count > 2) refuse("A plane passes through three models at most. Give --to once or twice");
  if (settings.has("function")) refuse("--to names another model. Give a MODEL instead of --function");
  if (kind != "random") refuse("--to and --directions {} both choose the directions. Leave out one", kind);
  if (count == 2 && settings.has("x") && !settings.has("y")) {
    refuse("--to twice gives a plane, but --x alone asks for a line. Give --y too, or neither");
  }
}

void prepare_slice(Settings& settings) {
  // Whether there is a y axis by default is known only later.
  const Index rows = settings.has("y") ? axis_request(settings, "y").axis.count : 1;
  require_points_within_limit(axis_request(settings, "x").axis.count * rows, settings.integer("repeats"));
  default_to_last_checkpoint(settings);
  const std::string kind = settings.has("directions") ? settings.text("directions") : "random";
  const bool to_models = settings.has("to");
  if (to_models) check_models(settings, kind);
  if (kind == "pca" && !settings.has("trajectory")) {
    refuse("--directions pca needs the checkpoints of a run. Give --trajectory a folder or model files");
  }
  if (settings.has("eigenvectors") && (kind != "eigen" || settings.integers("eigenvectors").size() > 2)) {
    refuse("--eigenvectors takes one or two numbers, and goes with --directions eigen");
  }
  if (settings.integer("repeats") > 1 && (kind != "random" || to_models)) {
    refuse("--repeats draws random directions anew, and these are not random. Leave it out");
  }
  if (settings.has("test-data") && settings.has("function"))
    refuse("A formula has no --test-data. Leave it out");

  const bool is_random =
      kind == "random" && (!to_models || (settings.texts("to").size() == 1 && settings.has("y")));
  const bool is_fixed = kind == "eigen" || kind == "axes" || (to_models && !is_random);
  const auto refuse_if_set = [&](const char* option) {
    if (!settings.has(option) || settings.text(option) == "none") return;
    refuse("--{} {} would turn the directions that {} chooses. Leave it out; --only holds tensors fixed",
           option, settings.text(option), to_models ? "--to" : "--directions " + kind);
  };
  if (is_fixed || kind == "pca") refuse_if_set("norm");
  if (is_fixed) refuse_if_set("ignore");
  if (is_random && !settings.has("function")) {
    if (!settings.has("norm")) settings.set("norm", "filter");
    if (!settings.has("ignore")) settings.set("ignore", "biasbn");
  }
  // Stored statistics describe one model only.
  if ((to_models || kind == "pca") && !settings.given("batch-norm")) settings.set("batch-norm", "recompute");
}

Options slice_options() {
  using enum OptionType;
  return {
      {.name = "x",
       .help = "the first axis (default -1:1:51); alone, a line. A count alone keeps the default range",
       .placeholder = "LOW:HIGH:COUNT"},
      {.name = "y", .help = "the second axis; with neither, a plane", .placeholder = "LOW:HIGH:COUNT"},
      {.name = "directions",
       .type = input,
       .help = "default random, or axes for a formula of one or two variables",
       .placeholder = "random|eigen|pca|axes|FILE",
       .choices = {"random", "eigen", "pca", "axes"}},
      {.name = "norm",
       .help =
           "how directions are scaled against the weights (default filter; a file's are left as they are)",
       .choices = {"filter", "layer", "weight", "dfilter", "dlayer", "none"}},
      {.name = "ignore",
       .help = "biasbn holds biases and normalisation parameters fixed (the default for random directions)",
       .choices = {"biasbn", "none"}},
      {.name = "repeats",
       .type = integer,
       .fallback = "1",
       .help = "random lines or planes to draw",
       .least = 1},
      {.name = "to",
       .type = inputs,
       .help = "the line to another model; twice, the plane through all three",
       .placeholder = "MODEL"},
      trajectory_option("checkpoints to project onto the slice, and to fit --directions pca to"),
      {.name = "eigenvectors",
       .type = integers,
       .help = "for --directions eigen: 1, 2, ... from the top, -1, -2, ... from the bottom (default 1,-1)",
       .placeholder = "I,J"},
      {.name = "curvature", .type = flag, .help = "the Hessian's extreme eigenvalues at every point"},
      {.name = "max-products",
       .type = integer,
       .fallback = "2000",
       .help = "the most Hessian products at one point",
       .least = 1},
      {.name = "rise",
       .type = number,
       .fallback = "0.1",
       .help = "the rise in loss at which the basin's width is measured",
       .positive = true}};
}

}  // namespace

Command slice_command() {
  return {
      .name = "slice",
      .purpose = "the loss along a line or over a plane through the model",
      .description =
          "Computes the loss at model + x d1 + y d2, coarse to fine. Repeat the command to continue it.\n\n"
          "  lossland slice model.h5 --data fashion-mnist --samples 2000 --x=-1:1:51 --y=-1:1:51\n"
          "  lossland slice model.h5 --data fashion-mnist --samples 2000 --directions eigen\n"
          "  lossland slice a.h5 --to b.h5 --data fashion-mnist --test-data fashion-mnist\n"
          "  lossland slice --directions pca --trajectory checkpoints --data fashion-mnist --samples 2000\n"
          "  lossland slice --function himmelblau --at 0 --x=-5:5:101 --y=-5:5:101\n",
      .on_manifolds = true,
      .options = slice_options(),
      .run = [](const Context& context) { return SliceRun(context).run(); },
      .prepare = prepare_slice};
}

}  // namespace lossland
