#include "io/figures/describe/story.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/figures/style.hpp"
#include "io/names.hpp"

namespace lossland::figures {

void Story::table(const std::vector<std::pair<std::string, Texts>>& columns) {
  std::vector<Texts> rows(1);
  for (const auto& [heading, entries] : columns) {
    if (entries.empty()) continue;
    rows[0].push_back(heading);
    rows.resize(std::max(rows.size(), entries.size() + 1));
    for (std::size_t i = 0; i < entries.size(); ++i) {
      rows[i + 1].resize(rows[0].size());
      rows[i + 1].back() = entries[i];
    }
  }
  if (rows.size() > 1) details += format_table(rows);
}

void Story::tabulate(std::string label, const Report& group, std::string_view key) {
  if (!group.has(key)) return;
  const bool is_text = std::holds_alternative<std::string>(group.find(key)->value);
  numbers.emplace_back(std::move(label), shown(group, key), is_text ? NAN : group.number(key));
}

void Story::tabulate(std::string label, double value, double error) {
  numbers.emplace_back(std::move(label), std::isnan(error) ? number(value, 4) : with_error(value, error),
                       value, error);
}

std::string shown(const Report& group, std::string_view key, int digits) {
  if (!group.has(key)) return "-";
  const Report::Entry::Value& value = group.find(key)->value;
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* count = std::get_if<Index>(&value)) return format_count(*count);
  return std::isnan(group.number(key)) ? "-" : number(group.number(key), digits);
}

Texts texts(const Report& group, std::string_view key) { return group.has(key) ? group.texts(key) : Texts{}; }

bool is(const Report& group, std::string_view key, bool value) {
  return group.has(key) && group.flag(key) == value;
}

Texts cells(const Report::List& items, std::string_view key, int digits) {
  Texts entries;
  for (const Report& item : items) entries.push_back(shown(item, key, digits));
  return std::ranges::count(entries, "-") == std::ssize(entries) ? Texts{} : entries;
}

Texts cells(const Doubles& values, int digits) {
  Report::List items;
  for (const double value : values) items.push_back(Report().set("", value));
  return cells(items, "", digits);
}

Texts count_cells(const Doubles& values) {
  Texts entries;
  for (const double value : values) entries.push_back(format_count(std::llround(value)));
  return entries;
}

Doubles column(const Report& group, std::string_view key) {
  return group.has(key) ? group.vector(key) : Doubles{};
}

double number_or_nan(const Report& group, std::string_view key) {
  return group.has(key) ? group.number(key) : NAN;
}

Doubles column(const Report::List& items, std::string_view key) {
  Doubles values;
  for (const Report& item : items) values.push_back(number_or_nan(item, key));
  return values;
}

std::vector<std::pair<std::string, Report>> runs_of(const Report& group) {
  std::vector<std::pair<std::string, Report>> runs;
  const Doubles numbers = column(group, "run");
  for (const std::string& name : texts(group, "runs")) {
    const auto own_rows = [&]<class List>(const List& all) {
      List kept;
      for (std::size_t i = 0; i < all.size(); ++i) {
        if (numbers.at(i * numbers.size() / all.size()) == static_cast<double>(runs.size()))
          kept.push_back(all[i]);
      }
      return kept;
    };
    Report run;
    for (const Report::Entry& entry : group.entries()) {
      if (std::holds_alternative<Array>(entry.value)) run.set(entry.key, own_rows(group.vector(entry.key)));
    }
    runs.emplace_back(name, run.set("files", own_rows(group.texts("files"))));
  }
  return runs;
}

Doubles counting(std::size_t count, double first) {
  Doubles values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Series with_errors(Series series, const Doubles& errors) {
  const Doubles& values = series.mark == Mark::bars ? series.x : series.y;
  for (std::size_t i = 0; !errors.empty() && i < values.size(); ++i) {
    series.low.push_back(values[i] - errors.at(i));
    series.high.push_back(values[i] + errors.at(i));
  }
  return series;
}

Axis loss_axis(std::string label) {
  return {.label = std::move(label), .spacing = Spacing::automatic, .trimmed = true};
}

std::string with_error(double value, double error) {
  if (!(error > 0) || !std::isfinite(error) || !std::isfinite(value)) return number(value, 6);
  // Every digit shown is then right.
  if (error < 1e-5 * std::abs(value)) return number(value, 5);
  const double digits = std::floor(std::log10(std::abs(value))) - std::floor(std::log10(error)) + 2;
  return fmt::format("{} ± {}", number(value, static_cast<int>(std::clamp(digits, 2.0, 7.0))),
                     number(error, 2));
}

std::string percent(double share, int digits) { return number(100 * share, digits) + "%"; }

std::string tuple_of(ConstSpan values, int digits) {
  const double rounding = all_finite(values) ? 1e-14 * norm(values) : 0;
  Texts entries;
  for (const double value : values)
    entries.push_back(number(std::abs(value) <= rounding ? 0 : value, digits));
  return "(" + join(entries, ", ") + ")";
}

std::string range_of(const Doubles& values) {
  Doubles finite = values;
  std::erase_if(finite, [](double value) { return !std::isfinite(value); });
  if (finite.empty()) return "over no finite value";
  const auto [low, high] = std::ranges::minmax(finite);
  return fmt::format("from {} to {}", number(low, 4), number(high, 4));
}

std::string loss_and_accuracy(const Report& group, const std::string& prefix, double error) {
  std::string text = with_error(number_or_nan(group, prefix + "loss"), error);
  if (std::isnan(error)) text += " (with an unknown standard error)";
  if (group.has(prefix + "accuracy"))
    text += " and the accuracy " + percent(group.number(prefix + "accuracy"), 4);
  return text;
}

void tell_test_score(Story& story, const Report& group) {
  if (!group.has("test_loss")) return;
  story.find("On {}, the loss is {}.", counted(number_or_nan(group, "test_samples"), "test sample"),
             loss_and_accuracy(group, "test_"));
  story.tabulate("test loss", group, "test_loss");
  story.tabulate("test accuracy", group, "test_accuracy");
}

std::string counted(double count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(std::llround(count)), noun, count == 1 ? "" : "s");
}

std::string on_subset(const Report& group, const Report& model) {
  const double used = number_or_nan(group.has("samples") ? group : model, "samples");
  const double available = number_or_nan(model, "available_samples");
  if (!(used < available)) return "";
  return fmt::format(" on {} of the {}", format_count(std::llround(used)), counted(available, "sample"));
}

}  // namespace lossland::figures
