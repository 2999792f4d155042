#include "io/figures/describe/comparison.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "io/figures/scales.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

struct PanelOfRun {
  const FigureOfRun* owner;
  const Panel* panel;
};
using Group = std::vector<PanelOfRun>;

bool is_curve(const Series& series) {
  return series.mark == Mark::line || series.mark == Mark::joined_points;
}
bool is_band(const Series& series) { return series.mark == Mark::band || series.mark == Mark::vertical_band; }

// The label without what is true of one model only, such as its name or its eigenvalue.
std::string general_label(const std::string& label) {
  if (label.starts_with("from ")) return "from one model (0) to the other (1)";
  return label.substr(0, label.find(" ("));
}

bool can_share(const Panel& a, const Panel& b) {
  const auto is_plain = [](const Panel& panel) { return !panel.field && panel.y.categories.empty(); };
  return is_plain(a) && is_plain(b) && a.title == b.title && a.y.label == b.y.label &&
         general_label(a.x.label) == general_label(b.x.label);
}

// The panels that will become one, in the order of their first member.
std::vector<Group> groups_of(const std::vector<FigureOfRun>& figures, bool may_share) {
  std::size_t most_panels = 0;
  for (const FigureOfRun& owner : figures) most_panels = std::max(most_panels, owner.figure.panels.size());
  std::vector<Group> groups;
  for (std::size_t place = 0; place < most_panels; ++place) {
    for (const FigureOfRun& owner : figures) {
      if (place >= owner.figure.panels.size()) continue;
      const Panel& panel = owner.figure.panels[place];
      const auto found = std::ranges::find_if(groups, [&](const Group& group) {
        return may_share && can_share(*group[0].panel, panel) &&
               std::ranges::count(group, &owner, &PanelOfRun::owner) == 0;
      });
      (found != groups.end() ? *found : groups.emplace_back()).push_back({&owner, &panel});
    }
  }
  return groups;
}

// Grey series and rows of rules are the background of one run, and would bury the others.
bool is_background(const Series& series) {
  const bool is_rule = series.mark == Mark::horizontal_rules || series.mark == Mark::vertical_rules;
  return is_rule ? series.x.size() + series.y.size() > 1 : series.colour == kNeutral && !series.name.empty();
}

Panel overlaid(const Group& group) {
  Panel result = *group[0].panel;
  result.series.clear();
  std::set<std::string> curves;
  for (const auto& [owner, panel] : group) {
    if (panel->x.label != result.x.label) result.x.label = general_label(result.x.label);
    widen(result.x, panel->x);
    widen(result.y, panel->y);
    for (Series series : panel->series) {
      if (is_background(series)) continue;
      if (series.colour != kNeutral || !series.name.empty()) {
        // The runs within one report need colours of their own.
        series.colour =
            owner->colour + (series.run.empty() ? 0 : series.colour * static_cast<int>(group.size()));
        series.run = series.run.empty() ? owner->run : owner->run + ", " + series.run;
      }
      if (is_curve(series)) curves.insert(series.name);
      result.series.push_back(std::move(series));
    }
  }
  // The axis names a lone kind of curve.
  for (Series& series : result.series) {
    if (is_curve(series) && curves.size() == 1) series.name.clear();
  }
  std::stable_partition(result.series.begin(), result.series.end(), is_band);
  return result;
}

// Gives each name a variant of its own. Returns false if there are too few to tell the lines apart.
bool choose_variants(std::vector<Panel>& panels) {
  std::map<std::string, int> lines, points;
  for (Panel& panel : panels) {
    // A panel's first solid curve stays solid, whatever comes before it.
    const auto main = std::ranges::find_if(
        panel.series, [](const Series& series) { return is_curve(series) && !series.dashed; });
    if (main != panel.series.end() && lines.empty() && !main->run.empty()) lines[main->name] = 0;
    for (Series& series : panel.series) {
      if (series.run.empty() || series.name.empty() || is_band(series)) continue;
      auto& variants = series.mark == Mark::points ? points : lines;
      series.variant = variants.try_emplace(series.name, variants.size()).first->second;
      series.dashed = false;
    }
  }
  return lines.size() <= kLineVariants;
}

// The legend is shared, so a name has one colour, and two names that share a colour are told apart.
void choose_colours(std::vector<Panel>& panels) {
  std::map<std::string, int> colours;
  std::map<int, std::size_t> owners;
  for (std::size_t i = 0; i < panels.size(); ++i) {
    for (const Series& series : panels[i].series) {
      if (!series.run.empty()) owners[series.colour] = panels.size();
    }
  }
  for (std::size_t i = 0; i < panels.size(); ++i) {
    for (Series& series : panels[i].series) {
      if (series.name.empty() || !series.run.empty() || series.colour == kNeutral) continue;
      if (!colours.contains(series.name)) {
        while (owners.try_emplace(series.colour, i).first->second != i) ++series.colour;
      }
      series.colour = colours.try_emplace(series.name, series.colour).first->second;
    }
  }
}

std::vector<Panel> panels_of(const std::vector<Group>& groups) {
  const bool some_share = std::ranges::any_of(groups, [](const Group& group) { return group.size() > 1; });
  std::vector<Panel> panels;
  for (const Group& group : groups) {
    const auto& [owner, first] = group[0];
    // A quantity that only one run has keeps that run's colour.
    if (some_share && can_share(*first, *first)) {
      panels.push_back(overlaid(group));
    } else {
      panels.emplace_back(*first).title =
          first->title.empty() ? owner->run : owner->run + ", " + first->title;
    }
  }
  return panels;
}

}  // namespace

Figure as_one_run(const FigureOfRun& run) {
  Figure result = run.figure;
  for (Panel& panel : result.panels) {
    if (can_share(panel, panel)) panel = overlaid({{&run, &panel}});
  }
  return choose_variants(result.panels) ? result : run.figure;
}

Figure compared(const std::vector<FigureOfRun>& figures) {
  const Figure& first = figures[0].figure;
  Figure result{first.name, first.title, first.caption, {}, panels_of(groups_of(figures, true))};
  if (!choose_variants(result.panels)) result.panels = panels_of(groups_of(figures, false));
  choose_colours(result.panels);
  // Where nothing is shared, a row holds one kind of panel.
  if (figures.size() > 1 && first.panels.size() > 1 &&
      result.panels.size() >= figures.size() * first.panels.size())
    result.columns = std::min<std::size_t>(figures.size(), 4);
  for (const auto& [run, colour, figure] : figures) {
    if (figure.title != first.title) result.title = "Different views of the runs";
    if (figure.caption != first.caption) result.caption.clear();
    for (const std::string& note : figure.notes) {
      const auto has_note = [&](const FigureOfRun& other) {
        return std::ranges::count(other.figure.notes, note) > 0;
      };
      const bool is_common = figures.size() > 1 && std::ranges::all_of(figures, has_note);
      if (!is_common || &figure == &first) result.notes.push_back(is_common ? note : run + ": " + note);
    }
  }
  return result;
}

}  // namespace lossland::figures
