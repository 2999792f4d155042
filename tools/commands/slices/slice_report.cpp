#include "tools/commands/slices/slice_report.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/slices/measures.hpp"
#include "analysis/statistics.hpp"
#include "tools/options/text.hpp"

namespace lossland {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

template <class T>
Array on_grid(const Grid& grid, std::vector<T> values) {
  return Array({grid.rows(), grid.columns()}, std::move(values));
}

Vector field_of(const std::vector<Value>& values, double Value::*field) {
  Vector result;
  for (const Value& value : values) result.push_back(value.*field);
  return result;
}

std::optional<Vector> accuracies(const std::vector<Value>& values) {
  if (std::ranges::none_of(values, [](const Value& value) { return value.accuracy.has_value(); })) return {};
  Vector result;
  for (const Value& value : values) result.push_back(value.accuracy.value_or(kNaN));
  return result;
}

void set_scores(Report& report, const std::string& prefix, const Grid& grid, const std::vector<Value>& values,
                bool is_subset) {
  const auto set = [&](const char* key, double Value::*field) {
    report.set(prefix + key, on_grid(grid, field_of(values, field)));
  };
  set("loss", &Value::loss);
  if (const auto accuracy = accuracies(values)) report.set(prefix + "accuracy", on_grid(grid, *accuracy));
  if (is_subset) set("standard_error", &Value::standard_error);
  const auto is_regularised = [](const Value& value) {
    return std::abs(value.regularisers) + value.weight_decay > 0;
  };
  if (std::ranges::none_of(values, is_regularised)) return;
  set("data_loss", &Value::data_loss);
  set("regularisers", &Value::regularisers);
  set("weight_decay", &Value::weight_decay);
}

// Marks the points that are done, unless all are.
void set_computed(Report& report, const Grid& grid, const std::vector<std::uint8_t>& computed) {
  if (std::ranges::count(computed, 0) > 0) report.set("computed", on_grid(grid, computed));
}

std::string place_of(ConstSpan coordinates) {
  return coordinates.size() == 1 ? fmt::format("x = {:.4g}", coordinates[0])
                                 : fmt::format("({:.4g}, {:.4g})", coordinates[0], coordinates[1]);
}

// Indices of the lowest and the highest finite entry, if there is one.
std::optional<std::pair<Index, Index>> finite_extremes(ConstSpan values) {
  Indices finite = index_range(std::ssize(values));
  std::erase_if(finite, [&](Index i) { return !std::isfinite(values[i]); });
  if (finite.empty()) return std::nullopt;
  const auto [low, high] = std::ranges::minmax(finite, {}, [&](Index i) { return values[i]; });
  return std::pair(low, high);
}

std::string range_of(ConstSpan values) {
  const auto extremes = finite_extremes(values);
  return extremes ? fmt::format("{:.4g} to {:.4g}", values[extremes->first], values[extremes->second])
                  : "not finite";
}

std::string heading(const Frame& frame) {
  std::string text;
  for (const auto& [name, axis] : {std::pair("x", &frame.grid.x), std::pair("y", &frame.grid.y)}) {
    if (axis->empty()) continue;
    text += fmt::format("{}: {}; {} points from {:.4g} to {:.4g}\n", name,
                        frame.report.text(name + std::string("_label")), axis->size(), axis->front(),
                        axis->back());
  }
  return text;
}

struct Measures {
  std::optional<double> width_x;
  std::optional<double> width_y;
  std::optional<double> convex_share;
};

Measures measure(const Context& context, const Grid& grid, ConstSpan loss) {
  const double centre = context.problem().value().loss;
  const double rise = context.settings.number("rise");
  return {basin_width(grid, loss, 0, centre, rise), basin_width(grid, loss, 1, centre, rise),
          convex_share(grid, loss, context.problem().landscape()->precision())};
}

// `across` is the other axis, and empty for a line.
std::string width_text(const std::optional<double>& width, const Vector& along, const Vector& across) {
  if (!across.empty() && std::ranges::count(across, 0.0) == 0)
    return "unknown (no grid line passes through the model)";
  if (!width) return "not within this grid";
  const bool resolved = *width >= 2 * (along[1] - along[0]);
  return fmt::format("{:.4g}{}", *width, resolved ? "" : " (a guess: under two steps of the grid)");
}

// Positions as the columns "x" and "y"; a line has y = 0.
void set_positions(Report& report, const std::vector<Vector>& positions) {
  Vector x;
  Vector y;
  for (const Vector& position : positions) {
    x.push_back(position[0]);
    y.push_back(position.size() > 1 ? position[1] : 0);
  }
  report.set("x", x).set("y", y);
}

void add_barrier(Outcome& outcome, const Frame& frame, const std::vector<Value>& values,
                 const Surface& surface) {
  const auto found = barrier(frame.grid, losses(surface.train), values[0].loss, values[1].loss);
  if (!found) {
    for (const char* key : {"barrier", "barrier_at", "chord_violation", "convexity_violation"}) {
      outcome.report.set(key, nullptr);
    }
    outcome.summary +=
        "No barrier is measured: it needs finite ends and grid points between them, at y = 0.\n";
    return;
  }
  outcome.report.set("barrier", found->height)
      .set("barrier_at", found->at)
      .set("chord_violation", found->chord_violation)
      .set("convexity_violation", found->convexity_violation);
  outcome.summary += fmt::format(
      "Barrier: {:.4g} above the higher end, at x = {:.4g}. The loss exceeds the chord between the ends by "
      "up to {:.4g}, and any chord by up to {:.4g}.\n",
      found->height, found->at, found->chord_violation, found->convexity_violation);
}

}  // namespace

void add_surface(Outcome& outcome, const Context& context, const Frame& frame, const Surface& surface) {
  const Problem& problem = context.problem();
  const Grid& grid = frame.grid;
  Report& report = outcome.report;
  report.set("x", grid.x).set("y", grid.y.empty() ? Vector{0} : grid.y);
  const bool is_subset =
      context.settings.has("samples") || problem.landscape()->samples() < problem.data().available();
  set_scores(report, "", grid, surface.train, is_subset);
  if (!surface.test.empty()) set_scores(report, "test_", grid, surface.test, is_subset);
  set_computed(report, grid, surface.computed);
  report.merge(frame.report)
      .set("samples", problem.landscape()->samples())
      .set("centre_loss", problem.value().loss);
  Index not_finite = 0;
  for (Index i = 0; i < grid.size(); ++i)
    not_finite += surface.computed[i] != 0 && !std::isfinite(surface.train[i].loss);
  report.set("not_finite", not_finite);
  if (frame.eigen) {
    report.set("quadratic", on_grid(grid, quadratic_model(grid, problem.value().loss, frame.eigen->slopes,
                                                          frame.eigen->eigenvalues)));
    outcome.converged = frame.eigen->converged;
  }
  outcome.summary += heading(frame) + frame.summary;
  if (not_finite > 0) {
    outcome.summary += fmt::format("The loss is infinite or NaN at {} points.\n", format_count(not_finite));
  }
}

void add_measures(Outcome& outcome, const Context& context, const Grid& grid, const Surface& surface) {
  const Vector loss = losses(surface.train);
  const Measures found = measure(context, grid, loss);
  const double rise = context.settings.number("rise");
  outcome.report.set("rise", rise).set("width_x", found.width_x).set("width_y", found.width_y);
  outcome.report.set("convex_share", found.convex_share);

  std::string& text = outcome.summary;
  if (const auto extremes = finite_extremes(loss)) {
    text += fmt::format("Loss: {}, lowest at {}.\n", range_of(loss),
                        place_of(grid.coordinates({&extremes->first, 1})));
  }
  if (!surface.test.empty()) text += fmt::format("Test loss: {}.\n", range_of(losses(surface.test)));
  text += fmt::format("Width of the basin at loss + {}: {}", rise, width_text(found.width_x, grid.x, grid.y));
  text += grid.rank() == 1
              ? ".\n"
              : fmt::format(" along x, {} along y.\n", width_text(found.width_y, grid.y, grid.x));
  if (found.convex_share) {
    text += fmt::format("The slice is locally convex at {:.1f}% of its interior points.\n",
                        100 * *found.convex_share);
  }
}

void add_models(Outcome& outcome, const Frame& frame, const std::vector<Value>& values,
                const Surface* finished) {
  Report::Texts names;
  std::vector<Vector> positions;
  std::vector<std::vector<std::string>> table{{"model", "at", "scores"}};
  std::string warnings;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Landmark& model = frame.models[i];
    names.push_back(model.name);
    positions.push_back(model.coordinates);
    table.push_back({model.name, place_of(model.coordinates), format_value(values[i])});
    if (std::abs(values[i].loss - model.own_loss) > 1e-3 * std::abs(model.own_loss) + 1e-6) {
      warnings += fmt::format(
          "{} itself has loss {:.4g}: it also differs in tensors that are frozen or outside --only.\n",
          model.name, model.own_loss);
    }
  }
  Report models;
  set_positions(models.set("names", names), positions);
  outcome.report.set("models", models.set("loss", losses(values)).set("accuracy", accuracies(values)));
  outcome.summary += format_table(table) + warnings;
  if (finished != nullptr) add_barrier(outcome, frame, values, *finished);
  outcome.summary += "Units were not aligned: permuting one model's units may lower a barrier.\n";
}

void add_trajectory(Outcome& outcome, const Checkpoints& checkpoints, const std::vector<Projection>& places,
                    const std::vector<Value>& values) {
  std::vector<Vector> positions;
  Vector distances;
  for (const Projection& place : places) {
    positions.push_back(place.coordinates);
    distances.push_back(place.distance);
  }
  Report path;
  set_positions(path.set("files", checkpoints.files).set("step", checkpoints.steps), positions);
  path.set("distance", distances).set("loss", losses(values)).set("accuracy", accuracies(values));
  outcome.report.set("trajectory", path);
  outcome.summary += fmt::format(
      "{} checkpoints, from {} at {} (loss {:.4g}) to {} at {} (loss {:.4g}). They lie {} from the slice, so "
      "their own losses are stored beside it.\n",
      checkpoints.size(), checkpoints.files.front(), place_of(positions.front()), values.front().loss,
      checkpoints.files.back(), place_of(positions.back()), values.back().loss, range_of(distances));
}

void add_repeats(Outcome& outcome, const Context& context, const Grid& grid,
                 const std::vector<Vector>& draws) {
  Vector all;
  std::vector<Measures> measures;
  for (const Vector& loss : draws) {
    all.insert(all.end(), loss.begin(), loss.end());
    measures.push_back(measure(context, grid, loss));
  }
  Vector means;
  Vector deviations;
  for (Index point = 0; point < grid.size(); ++point) {
    Vector here;
    for (const Vector& loss : draws) here.push_back(loss[point]);
    const Estimate average = estimate_mean(here);
    means.push_back(average.value);
    deviations.push_back(average.error * std::sqrt(static_cast<double>(draws.size())));
  }
  Report repeats;
  repeats.set("loss", Array({std::ssize(draws), grid.rows(), grid.columns()}, std::move(all)));
  repeats.set("mean", on_grid(grid, means)).set("std", on_grid(grid, deviations));

  std::vector<std::vector<std::string>> table{
      {fmt::format("over {} draws", draws.size()), "mean", "standard error"}};
  for (const auto& [key, field] :
       {std::pair("width_x", &Measures::width_x), std::pair("width_y", &Measures::width_y),
        std::pair("convex_share", &Measures::convex_share)}) {
    Vector column;
    for (const Measures& found : measures) column.push_back((found.*field).value_or(kNaN));
    repeats.set(key, column);
    // A mean of only the narrower basins would mislead.
    if (!all_finite(column)) continue;
    const Estimate average = estimate_mean(column);
    table.push_back({key, fmt::format("{:.4g}", average.value), fmt::format("{:.2g}", average.error)});
  }
  outcome.report.set("repeats", repeats);
  if (table.size() > 1) outcome.summary += format_table(table);
}

void add_curvature(Outcome& outcome, const Grid& grid, const CurvatureMap& map) {
  Report curvature;
  curvature.set("lambda_min", on_grid(grid, map.lambda_min)).set("lambda_max", on_grid(grid, map.lambda_max));
  curvature.set("ratio", on_grid(grid, map.ratio())).set("convex_share", map.convex_share());
  set_computed(curvature.set("unconverged", map.unconverged).set("products", map.products), grid,
               map.computed);
  outcome.report.set("curvature", curvature);
  outcome.summary += fmt::format(
      "Hessian: lambda_min {}, lambda_max {}. Negative curvature is within {:g}% of lambda_max at {:.1f}% of "
      "the points ({} products).\n",
      range_of(map.lambda_min), range_of(map.lambda_max), 100 * CurvatureMap::kNegligibleRatio,
      100 * map.convex_share(), format_count(map.products));
  if (map.unconverged == 0) return;
  outcome.converged = false;
  outcome.summary += fmt::format("The eigenvalues have not converged at {} points; raise --max-products.\n",
                                 format_count(map.unconverged));
}

}  // namespace lossland
