#include "tools/commands/slices/slice_frame.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/slices/directions.hpp"
#include "analysis/slices/trajectory.hpp"
#include "landscapes/core/spare_memory.hpp"
#include "tools/commands/spectra/curvature.hpp"
#include "tools/options/text.hpp"
#include "tools/problem/checkpoints.hpp"

namespace lossland {
namespace {

constexpr std::array kAxisNames{"x", "y"};

class FrameBuilder {
 public:
  FrameBuilder(const Context& context, Index draw)
      : context_(context),
        settings_(context.settings),
        problem_(context.problem()),
        draw_(draw),
        frame_{.chart = problem_.chart(problem_.landscape())} {}

  Frame build() && {
    choose_directions();
    frame_.report.set("directions", frame_.kind).set("norm", text_or_none("norm"));
    frame_.report.set("ignore", text_or_none("ignore"));
    for (std::size_t k = 0; k < frame_.directions.size(); ++k) {
      const AxisRequest request = axis_request(settings_, kAxisNames[k]);
      const Axis axis = request.has_range ? request.axis : ranges_[k](request.axis.count);
      (k == 0 ? frame_.grid.x : frame_.grid.y) = axis.coordinates();
    }
    if (frame_.directions.size() == 2) {
      const Vector& x = frame_.directions[0].parameters;
      const Vector& y = frame_.directions[1].parameters;
      frame_.report.set("cosine", dot(x, y) / norm(x) / norm(y));
    }
    return std::move(frame_);
  }

 private:
  // The axis to use, given its count, where the user gave no range.
  using Range = std::function<Axis(Index count)>;
  static Range between(double low, double high) {
    return [=](Index count) { return Axis{low, high, count}; };
  }
  static Range around(Vector positions) {
    return [positions = std::move(positions)](Index count) { return axis_around(positions, count); };
  }

  std::string text_or_none(const char* option) const {
    return settings_.has(option) ? settings_.text(option) : "none";
  }
  bool is_curved() const { return problem_.manifold() && !problem_.manifold()->is_euclidean(); }
  Index dimension() const { return frame_.chart.landscape()->size(); }

  // --x alone is a line and --y a plane. With neither, a plane wherever there is a second direction.
  Index rank(Index available) const {
    if (settings_.has("y") && available < 2) {
      refuse("--y needs a second direction, and {} has only one. Give --x alone",
             frame_.kind == "file" ? settings_.text("directions") : problem_.origin().name);
    }
    return settings_.has("y") ? 2 : settings_.has("x") ? 1 : std::min<Index>(2, available);
  }

  void add(Direction direction, const std::string& label, Range range = between(-1, 1)) {
    frame_.report.set(std::string(kAxisNames.at(frame_.directions.size())) + "_label", label);
    frame_.directions.push_back(std::move(direction));
    ranges_.push_back(std::move(range));
  }

  void choose_directions() {
    if (is_curved() && (settings_.has("to") || settings_.has("trajectory"))) {
      refuse("--to and --trajectory follow straight lines, which leave the manifold. Leave out --manifold");
    }
    if (dimension() == 0) refuse("{} has no direction to move in here", problem_.origin().name);
    const bool has_own_axes = !problem_.is_network() && !is_curved() && dimension() <= 2 &&
                              !settings_.has("norm") && settings_.integer("repeats") == 1;
    const std::string kind = settings_.has("directions") ? settings_.text("directions")
                             : has_own_axes              ? "axes"
                                                         : "random";
    frame_.kind = settings_.has("to") ? "models" : kind;
    if (frame_.kind == "models") return through_models();
    if (kind == "random") return random(0, rank(dimension()));
    if (kind == "eigen") return eigenvectors();
    if (kind == "pca") return principal_components();
    if (kind == "axes") return own_axes();
    frame_.kind = "file";
    from_file(kind);
  }

  // Applies --ignore and --norm, and returns the direction's part along the manifold in the chart's terms.
  Vector scaled(Vector direction) {
    const bool with_biases = text_or_none("ignore") == "none";
    if (!with_biases) hold_biases(direction, problem_.layout());
    if (text_or_none("norm") != "none") {
      normalise(direction, problem_.layout(), problem_.point(), settings_.choice<Norm>("norm"));
      if (frame_.directions.empty()) report_filters(count_filters(direction, problem_.layout(), with_biases));
    }
    return frame_.chart.coordinates(std::move(direction));
  }

  void report_filters(const FilterCount& filters) {
    frame_.report.set("filters", filters.all).set("zero_filters", filters.zero);
    if (filters.zero == 0) return;
    frame_.summary += fmt::format("{} of {} filters are zero, and do not move.\n", format_count(filters.zero),
                                  format_count(filters.all));
  }

  void random(Index first, Index end) {
    std::vector<Vector> directions;
    for (Index axis = first; axis < end; ++axis) {
      directions.push_back(scaled(random_direction(problem_.layout(), problem_.origin().seed, axis, draw_)));
      if (norm(directions.back()) == 0) {
        refuse(
            "Nothing would move: every parameter of {} is zero, or is held by --ignore biasbn. Use --norm "
            "dfilter or --ignore none",
            problem_.origin().name);
      }
    }
    // A formula has no filters, and in few dimensions random directions are far from orthogonal.
    if (!settings_.has("norm")) directions = orthonormalised(std::move(directions));
    const std::string scaling = settings_.has("norm") ? "norm " + settings_.text("norm") : "length 1";
    for (Vector& direction : directions) {
      add({std::move(direction)},
          fmt::format("random {} {} ({})", is_curved() ? "geodesic" : "direction", ++first, scaling));
    }
  }

  void own_axes() {
    if (problem_.is_network() || is_curved()) {
      refuse("--directions axes is for a formula in Euclidean space. Use random or eigen");
    }
    const Index count = rank(dimension());
    for (Index k = 0; k < count; ++k) {
      Vector direction(dimension());
      direction[k] = 1;
      const double at = problem_.point()[k];
      add({std::move(direction)},
          fmt::format("x{}{}", k + 1,
                      at == 0 ? "" : fmt::format(" {} {}", at > 0 ? '-' : '+', std::abs(at))));
    }
    frame_.report.set("origin", problem_.point());
  }

  void from_file(const std::string& file) {
    DirectionFile read = read_directions(file, problem_.layout(), problem_.weights().tensors());
    read.directions.resize(rank(std::ssize(read.directions)));
    for (Direction& direction : read.directions) {
      if (!direction.state.empty() && problem_.objective().options.batch_norm != BatchNormMode::stored)
        direction.state.clear();
      direction.parameters = scaled(std::move(direction.parameters));
      add(std::move(direction), fmt::format("{}direction of {}", kAxisNames[frame_.directions.size()],
                                            Path(file).filename().string()));
    }
    if (read.by_position) frame_.summary += "The file's numbered tensors were matched by order and shape.\n";
  }

  Indices eigen_ranks() const {
    Indices ranks = settings_.has("eigenvectors") ? settings_.integers("eigenvectors") : Indices{1, -1};
    if (settings_.has("y") && ranks.size() < 2)
      refuse("--y needs a second direction. Give two --eigenvectors");
    ranks.resize(rank(std::min(std::ssize(ranks), dimension())));
    const auto place = [&](Index rank) { return rank > 0 ? rank - 1 : dimension() + rank; };
    for (const Index rank : ranks) {
      if (place(rank) < 0 || place(rank) >= dimension()) {
        refuse(
            "--eigenvectors {}: the Hessian has {} eigenvalues. Count 1, 2, ... from the top, or -1, -2, ... "
            "from the bottom",
            rank, dimension());
      }
    }
    if (ranks.size() == 2 && place(ranks[0]) == place(ranks[1])) {
      refuse("--eigenvectors {},{} names one eigenvector twice. Choose two", ranks[0], ranks[1]);
    }
    return ranks;
  }

  void eigenvectors() {
    const Indices ranks = eigen_ranks();
    EigenOptions options = eigen_options(context_);
    options.known = context_.known_pairs;
    EigenAxes axes =
        eigen_axes(*frame_.chart.landscape(), frame_.chart.origin(), ranks, options, context_.runner);
    const double change = std::max(std::abs(problem_.value().loss) / 2, 2 * settings_.number("rise"));
    const Reaches reaches = fit_reaches(*frame_.chart.landscape(), frame_.chart.origin(), axes, change);
    if (!reaches.shows_negative_curvature) {
      frame_.summary +=
          "The loss bends upwards along a negative eigenvalue: the Hessian does not see kinks such as "
          "ReLU's.\n";
    }
    for (std::size_t k = 0; k < ranks.size(); ++k) {
      const std::string place = std::abs(ranks[k]) == 1 ? "" : fmt::format(" {}", std::abs(ranks[k]));
      add({std::move(axes.directions[k])},
          fmt::format("{} eigenvector{} (eigenvalue {:.4g})", ranks[k] > 0 ? "top" : "bottom", place,
                      axes.eigenvalues[k]),
          between(-reaches.lengths[k], reaches.lengths[k]));
    }
    frame_.report.set("eigenvalues", axes.eigenvalues)
        .set("residuals", axes.residuals)
        .set("slopes", axes.slopes);
    if (!axes.converged) frame_.summary += "The eigenvectors have not converged; raise --max-products.\n";
    if (problem_.batch_norm_name() == "recompute") {
      frame_.summary += "The quadratic model holds BatchNorm's statistics fixed; the slice does not.\n";
    }
    frame_.eigen = std::move(axes);
  }

  void principal_components() {
    const Checkpoints checkpoints = list_checkpoints(settings_.texts("trajectory"));
    const Trajectory path{checkpoints.size(), [&](Index i) {
                            Vector point = problem_.at_file(checkpoints.files[i]).point();
                            if (!all_finite(point)) {
                              refuse("{} holds infinity or NaN. Leave it out of --trajectory",
                                     checkpoints.files[i]);
                            }
                            if (text_or_none("ignore") != "none") hold_biases(point, problem_.layout());
                            return point;
                          }};
    const Index point_bytes = problem_.layout().size() * Index{sizeof(double)};
    const Loan held(point_bytes, path.size / 4, unlent_memory() / 2);
    PrincipalAxes axes =
        principal_axes(path, {.rank = rank(2), .memory = (1 + held.count()) * point_bytes}, context_.runner);
    if (axes.explained.front() == 0)
      refuse("--directions pca needs a --trajectory of checkpoints that differ");
    if (axes.explained.back() == 0) {
      refuse("The {} checkpoints of --trajectory lie on one line. Give more of them, or --x alone",
             path.size);
    }
    std::vector<Vector> positions(axes.directions.size());
    for (Index i = 0; i < path.size; ++i) {
      const Vector offset = moved(path.point(i), -1, problem_.point());
      for (std::size_t k = 0; k < positions.size(); ++k)
        positions[k].push_back(dot(offset, axes.directions[k]));
    }
    for (std::size_t k = 0; k < positions.size(); ++k) {
      add({std::move(axes.directions[k])},
          fmt::format("principal component {} ({:.1f}% of the variance)", k + 1, 100 * axes.explained[k]),
          around(positions[k]));
    }
    frame_.report.set("explained", axes.explained);
  }

  Direction towards(const std::string& file, Vector coordinates) {
    const Problem other = problem_.at_file(file);
    Direction direction{moved(other.point(), -1, problem_.point())};
    if (norm(direction.parameters) == 0) {
      refuse("{} has the same parameters as {}. Give --to another model", file, problem_.origin().name);
    }
    if (problem_.batch_norm_name() == "stored") {
      direction.state = moved(other.landscape()->state(), -1, problem_.landscape()->state());
    }
    frame_.models.push_back({file, std::move(coordinates), other.value().loss});
    return direction;
  }

  void through_models() {
    const std::vector<std::string> files = settings_.texts("to");
    const std::size_t count = files.size() == 2 || settings_.has("y") ? 2 : 1;
    frame_.models.push_back({problem_.origin().name, Vector(count), problem_.value().loss});
    Direction x = towards(files[0], count == 1 ? Vector{1} : Vector{1, 0});
    const std::string x_label = fmt::format("from {} (0) to {} (1)", problem_.origin().name, files[0]);
    if (files.size() == 1) {
      add(std::move(x), x_label, between(-0.5, 1.5));
      if (count == 2) random(1, 2);
      return;
    }
    // y is at a right angle to x and as long, so that the picture keeps distances.
    Direction y = towards(files[1], {});
    const double length = norm(x.parameters);
    const double along = dot(y.parameters, x.parameters) / length / length;
    add_scaled(y.parameters, -along, x.parameters);
    add_scaled(y.state, -along, x.state);
    const double across = norm(y.parameters) / length;
    if (across <= 1e-6 * std::abs(along)) {
      refuse("{} lies on the line from {} to {}, so the three span no plane. Give one --to", files[1],
             problem_.origin().name, files[0]);
    }
    scale(y.parameters, 1 / across);
    scale(y.state, 1 / across);
    frame_.models.back().coordinates = {along, across};
    add(std::move(x), x_label, around({1, along}));
    add(std::move(y), "at a right angle, towards " + files[1], around({across}));
  }

  const Context& context_;
  const Settings& settings_;
  const Problem& problem_;
  Index draw_;
  Frame frame_;
  std::vector<Range> ranges_;
};

}  // namespace

AxisRequest axis_request(const Settings& settings, const std::string& option) {
  AxisRequest request;
  // 41 points from -0.5 to 1.5 include both models.
  if (option == "x" && settings.texts("to").size() == 1) request.axis.count = 41;
  if (!settings.has(option)) return request;
  const std::string text = settings.text(option);
  const std::vector<std::string> parts = split(text, ':');
  if (parts.size() != 1 && parts.size() != 3) {
    refuse("--{} {} is neither LOW:HIGH:COUNT, such as -1:1:51, nor a count alone", option, text);
  }
  Axis& axis = request.axis;
  axis.count = parse_integer(parts.back(), option);
  request.has_range = parts.size() == 3;
  if (request.has_range) axis = {parse_number(parts[0], option), parse_number(parts[1], option), axis.count};
  const Index fewest = axis.low == axis.high ? 1 : 2;
  if (axis.count < fewest || axis.count > kMaxSlicePoints) {
    refuse("--{} {}: the count must be between {} and {}", option, text, fewest,
           format_count(kMaxSlicePoints));
  }
  const Vector coordinates = axis.coordinates();
  if (!all_finite(coordinates) ||
      std::ranges::adjacent_find(coordinates, std::greater_equal()) != coordinates.end()) {
    refuse("--{} {} does not give distinct, rising points. LOW must be below HIGH, as in -1:1:51", option,
           text);
  }
  return request;
}

Frame choose_frame(const Context& context, Index draw) { return FrameBuilder(context, draw).build(); }

EigenOptions eigen_options(const Context& context) {
  const Problem& problem = context.problem();
  return {.tolerance = default_eigen_tolerance(problem.landscape()->precision()),
          .max_products = context.settings.integer("max-products"),
          .memory = context.plan.solver,
          .seed = problem.origin().seed};
}

}  // namespace lossland
