#include "io/figures/describe/layer_densities.hpp"

#include <algorithm>

#include "io/figures/style.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::figures {
namespace {

// More panels or names than this could not be read.
constexpr std::size_t kMostPanels = 12, kMostNames = 40;

Figure densities_figure(const Report& layers) {
  const Texts& names = layers.texts("names");
  const Doubles grids = layers.vector("density_grid"), heights = layers.vector("density");
  const std::size_t points = std::min(grids.size(), heights.size()) / names.size();
  Figure figure{"layer-densities", "Spectrum of each layer",
                "How the eigenvalues of each layer's own block of the matrix are distributed. Each panel has "
                "its own scale."};
  const std::size_t count = std::min(names.size(), kMostPanels);
  for (std::size_t panel = 0; panel < count && points > 0; ++panel) {
    const std::size_t layer = panel * (names.size() - 1) / std::max<std::size_t>(count - 1, 1);
    const auto row = [&](const Doubles& all) {
      return Doubles(&all[layer * points], &all[layer * points] + points);
    };
    // Axes with the same label would share one scale.
    Panel& drawn = figure.panels.emplace_back(
        Panel{.x = {"eigenvalue of " + names[layer]}, .y = {"density", Spacing::logarithmic}});
    const Series& curve = drawn.series.emplace_back(Series{.x = row(grids), .y = row(heights)});
    drawn.y.floor = 1e-9 * std::ranges::max(curve.y);
  }
  if (count < names.size())
    figure.notes.push_back(
        fmt::format("{} of the {} layers are shown. The report has all.", count, names.size()));
  return figure;
}

Figure distances_figure(const Texts& names, const Doubles& distances) {
  // A field is interpolated between its points, so each cell has one near either edge.
  constexpr double kEdge = 0.499;
  Field field;
  Texts numbered;
  for (const double place : counting(names.size(), 1)) {
    field.x.insert(field.x.end(), {place - kEdge, place + kEdge});
    numbered.push_back(fmt::format("{} is {}", place, names[numbered.size()]));
  }
  field.y = field.x;
  for (std::size_t row = 0; row < field.y.size(); ++row) {
    for (std::size_t column = 0; column < field.x.size(); ++column)
      field.values.push_back(distances[row / 2 * names.size() + column / 2]);
  }
  return {"layer-distances",
          "Distances between the layers' spectra",
          "The Jensen-Shannon distance is 0 between equal densities and 1 between disjoint ones. Where it is "
          "large, no single learning rate suits both layers.",
          {names.size() <= kMostNames ? join(numbered, "; ") + "."
                                      : "The layers are numbered in the model's order."},
          {{.x = {.label = "layer", .whole = true},
            .y = {.label = "layer", .whole = true},
            .z = {"Jensen-Shannon distance"},
            .field = std::move(field)}}};
}

}  // namespace

void tell_layer_densities(Story& story, const Report& layers) {
  const Texts& names = layers.texts("names");
  const Doubles distances = layers.vector("distances");
  if (names.empty() || distances.size() != names.size() * names.size())
    refuse("the report's distances do not fit its layers, so it is damaged");
  if (layers.has("density")) story.figures.push_back(densities_figure(layers));
  if (names.size() < 2) return;
  story.figures.push_back(distances_figure(names, distances));
  double sum = 0;
  for (const double distance : distances) sum += distance;
  const std::size_t most = std::ranges::max_element(distances) - distances.begin();
  story.find(
      "The Jensen-Shannon distance between two layers' spectra is {} on average. {} and {} differ most, by "
      "{}.",
      number(sum / static_cast<double>(distances.size() - names.size()), 2), names[most / names.size()],
      names[most % names.size()], number(distances[most], 2));
}

}  // namespace lossland::figures
