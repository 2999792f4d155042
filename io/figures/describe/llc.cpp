#include <algorithm>
#include <cmath>
#include <set>

#include "io/figures/describe/story.hpp"
#include "io/figures/style.hpp"

namespace lossland::figures {
namespace {

constexpr const char* kLabel = "local learning coefficient";

std::string reason_for(const std::string& fault) {
  if (fault == "diverged") return "A chain diverged. Lower --step-size, or raise --localization.";
  if (fault == "sank") {
    return "The chains sank below the loss at their start, which is therefore not a minimum. Train further, "
           "or lower --nbeta.";
  }
  if (fault == "stuck") return "A chain refused nearly every move. Lower --step-size, or try --sampler sgld.";
  if (fault == "biased") return "The step is so long that it causes much of the rise. Lower --step-size.";
  if (fault == "drifting") return "The chains were still drifting. Raise --draws or --localization.";
  return "The chains disagree, or have too few independent draws. Raise --draws or --localization.";
}

// A column of texts is one text if its rows agree.
Texts text_column(const Report& table, std::string_view key, std::size_t rows) {
  if (!table.has(key)) return Texts(rows);
  const auto* shared = std::get_if<std::string>(&table.find(key)->value);
  return shared != nullptr ? Texts(rows, *shared) : table.texts(key);
}

// A column in which no row has a number is null.
Doubles number_column(const Report& table, std::string_view key, std::size_t rows) {
  return table.has(key) ? table.vector(key) : Doubles(rows, NAN);
}

// Adds the estimates of a table to the details, and returns them with their errors.
std::pair<Doubles, Doubles> tabulate_rows(Story& story, const Report& table,
                                          std::vector<std::pair<std::string, Texts>> columns) {
  const std::size_t rows = columns[0].second.size();
  const Doubles values = number_column(table, "llc", rows), errors = number_column(table, "llc_error", rows);
  Texts faults = text_column(table, "fault", rows);
  std::ranges::replace(faults, std::string("none"), std::string());
  columns.insert(columns.end(), {{"llc", cells(values)}, {"±", cells(errors, 2)}, {"", faults}});
  story.table(columns);
  return {values, errors};
}

// `rows` says what the rows of the table are.
void explain_faults(Story& story, const Report& table, std::string_view rows) {
  const Texts faults = text_column(table, "fault", column(table, "converged").size());
  for (const std::string& fault : std::set(faults.begin(), faults.end())) {
    if (fault == "none" || fault.empty()) continue;
    story.find("The estimate has not converged for {} of the {} {}. {}", std::ranges::count(faults, fault),
               faults.size(), rows, reason_for(fault));
  }
}

std::string conditions(double nbeta, double localization) {
  return fmt::format("at nbeta {} and localization {}", number(nbeta, 5), number(localization, 5));
}

void tell_estimate(Story& story, const Report& group, const Report& model) {
  const std::string at = conditions(group.number("nbeta"), group.number("localization"));
  const bool is_sound = group.text("fault") == "none";
  if (!group.has("llc"))
    return story.find("There is no {} {}. {}", kLabel, at, reason_for(group.text("fault")));
  const std::string value = with_error(group.number("llc"), number_or_nan(group, "llc_error"));
  story.find("The {}{} is {} {}.", kLabel, on_subset(group, model), value, at);
  if (is_sound) {
    story.go_on("A regular minimum in {} would have {:.10g}.",
                counted(group.number("parameters"), "dimension"), group.number("parameters") / 2);
  } else {
    story.go_on("It has not converged. {}", reason_for(group.text("fault")));
  }
  story.numbers.emplace_back(fmt::format("{} {}", kLabel, at), value + (is_sound ? "" : ", not converged"),
                             is_sound ? group.number("llc") : NAN,
                             is_sound ? number_or_nan(group, "llc_error") : NAN);
}

void tell_chains(Story& story, const Report& group) {
  const bool is_hamiltonian = group.text("sampler") == "hmc";
  story.detail(
      "Sampler: {}{}, with steps of {}.", is_hamiltonian ? "Hamiltonian Monte Carlo" : "Langevin dynamics",
      !is_hamiltonian && group.number("batch_size") > 0 ? " on batches of " + shown(group, "batch_size") : "",
      shown(group, "step_size", 3));
  story.detail("{} made {} each, after a warm-up of {}.", counted(group.number("chains"), "chain"),
               counted(group.number("draws"), "draw"), shown(group, "warmup"));
  if (group.has("llc")) {
    story.detail("R-hat is {}, and the effective sample size is {}. {}.", shown(group, "r_hat"),
                 shown(group, "effective_sample_size", 3),
                 is_hamiltonian ? percent(group.number("acceptance"), 2) + " of the moves were accepted"
                                : "The step's bias is " + shown(group, "step_bias", 2));
  }
  if (!group.has("traces")) return;
  const Doubles draws = group.vector("trace_draws"), traces = group.vector("traces");
  Panel panel{.x = {.label = "draw", .whole = true}, .y = {.label = "nbeta × rise in loss", .trimmed = true}};
  panel.series.push_back(
      {.mark = Mark::vertical_band, .name = "warm-up", .x = {0, group.number("warmup")}, .colour = kNeutral});
  for (std::size_t first = 0, chain = 0; !draws.empty() && first + draws.size() <= traces.size();
       first += draws.size(), ++chain) {
    const ConstSpan trace = ConstSpan(traces).subspan(first, draws.size());
    panel.series.push_back(
        {.x = draws, .y = {trace.begin(), trace.end()}, .colour = static_cast<int>(chain)});
  }
  if (group.has("llc")) {
    panel.series.push_back({.mark = Mark::horizontal_rules,
                            .name = "estimate",
                            .y = {group.number("llc")},
                            .colour = kNeutral,
                            .dashed = true});
  }
  story.figures.push_back(
      {"chains",
       "Chains of the local learning coefficient",
       "Each line is a chain, averaged over blocks of draws. After the warm-up, all should "
       "vary around one level.",
       group.text("fault") == "none" ? Texts{} : Texts{reason_for(group.text("fault"))},
       {std::move(panel)}});
}

void tell_nbetas(Story& story, const Report& table) {
  const Doubles nbetas = table.vector("nbeta");
  const auto [values, errors] = tabulate_rows(story, table, {{"nbeta", cells(nbetas, 6)}});
  if (const std::size_t last = nbetas.size() - 1;
      nbetas.size() > 1 && std::isfinite(values.at(last) + values.at(last - 1))) {
    const double change = values[last] - values[last - 1],
                 error = std::hypot(errors.at(last), errors.at(last - 1));
    story.find("From nbeta {} to {} it changes by {}, {}.", number(nbetas[last - 1], 5),
               number(nbetas[last], 5), with_error(change, error),
               std::abs(change) > 2 * error ? "so it has not settled" : "which is within the error");
  }
  explain_faults(story, table, "values of nbeta");
  story.figures.push_back(
      {"nbeta",
       "Local learning coefficient against nbeta",
       "The coefficient proper is the limit for large nbeta. A level curve has reached it.",
       {},
       {{.x = {"nbeta", Spacing::logarithmic},
         .y = {kLabel},
         .series = {with_errors({.mark = Mark::joined_points, .x = nbetas, .y = values}, errors)}}}});
}

void tell_layers(Story& story, const Report& table) {
  const Doubles parameters = table.vector("parameters");
  const Texts names = text_column(table, "names", parameters.size());
  const auto [values, errors] =
      tabulate_rows(story, table, {{"layer", names}, {"parameters", count_cells(parameters)}});
  explain_faults(story, table, "layers");
  story.figures.push_back(
      {"layer-llc",
       "Local learning coefficient by layer",
       "Each layer moves while the others are held fixed, so the values need not add up to the model's.",
       {},
       {{.x = {kLabel},
         .y = {.categories = names},
         .series = {
             with_errors({.mark = Mark::bars, .x = values, .y = counting(values.size(), 0)}, errors)}}}});
}

}  // namespace

void tell_llc_series(Story& story, const Report& group) {
  story.go_on("All were sampled {}.",
              conditions(group.vector("nbeta").at(0), group.vector("localization").at(0)));
  explain_faults(story, group, "checkpoints");
}

Story tell_llc(const Report& group, const Report& model) {
  if (!group.has("fault")) return {};
  Story story;
  tell_estimate(story, group, model);
  tell_chains(story, group);
  if (group.has("by_nbeta")) tell_nbetas(story, group.group("by_nbeta"));
  if (group.has("layers")) tell_layers(story, group.group("layers"));
  return story;
}

}  // namespace lossland::figures
