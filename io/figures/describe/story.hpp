#pragma once

#include <fmt/core.h>

#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/figures/figure.hpp"
#include "io/reports/report.hpp"

// What each command's group of a report has to tell. A group may be unfinished, and lack any key.
namespace lossland::figures {

using Texts = std::vector<std::string>;

// One entry of a table. If it is a number, `value` and `error` have every digit.
struct Fact {
  Fact(std::string name, std::string shown, double number = NAN, double standard_error = NAN)
      : label(std::move(name)), text(std::move(shown)), value(number), error(standard_error) {}

  std::string label;
  std::string text;
  double value;
  double error;
};
using Facts = std::vector<Fact>;

struct Story {
  // The page and the terminal both show these, one paragraph each.
  Texts findings;
  // Tables and lesser facts, as whole lines. The terminal shows them, since it has no figures.
  std::string details;
  // For the table that compares reports.
  Facts numbers;
  std::vector<Figure> figures;

  template <class... Values>
  void find(fmt::format_string<Values...> sentence, Values&&... values) {
    findings.push_back(fmt::format(sentence, std::forward<Values>(values)...));
  }
  // Adds a sentence to the last finding.
  template <class... Values>
  void go_on(fmt::format_string<Values...> sentence, Values&&... values) {
    findings.back() += " " + fmt::format(sentence, std::forward<Values>(values)...);
  }
  template <class... Values>
  void detail(fmt::format_string<Values...> line, Values&&... values) {
    details += fmt::format(line, std::forward<Values>(values)...) + "\n";
  }
  // Adds a table of headed columns to the details. Empty columns are left out.
  void table(const std::vector<std::pair<std::string, Texts>>& columns);
  // Adds the entry to `numbers` if the group has it.
  void tabulate(std::string label, const Report& group, std::string_view key);
  void tabulate(std::string label, double value, double error = NAN);
};

// `model` is the report's group of that name.
Story tell_model(const Report& model);
Story tell_info(const Report& group, const Report& model);
Story tell_evaluate(const Report& group, const Report& model);
Story tell_slice(const Report& group, const Report& model);
Story tell_sharpness(const Report& group, const Report& model);
Story tell_spectrum(const Report& group, const Report& model);
Story tell_classify(const Report& group, const Report& model);
Story tell_optimize(const Report& group, const Report& model);
Story tell_train(const Report& group, const Report& model);
Story tell_monitor(const Report& group, const Report& model);
Story tell_dimension(const Report& group, const Report& model);
Story tell_align(const Report& group, const Report& model);
Story tell_merge(const Report& group, const Report& model);
Story tell_connect(const Report& group, const Report& model);
Story tell_basins(const Report& group, const Report& model);
Story tell_llc(const Report& group, const Report& model);
// Any command's group after --trajectory.
Story tell_series(const Report& group);

// The extreme eigenvalues in a group of `spectrum` or `classify`, as a figure and as a table.
void draw_eigenvalues(Story& story, const Report& group);
void tabulate_eigenvalues(Story& story, const Report& group);

// Adds what only a series of `llc` has to tell.
void tell_llc_series(Story& story, const Report& group);

// Empty, or NaN, if the key is missing or null.
Doubles column(const Report& group, std::string_view key);
double number_or_nan(const Report& group, std::string_view key);
Texts texts(const Report& group, std::string_view key);
// The entry as text, with a number to `digits` digits.
std::string shown(const Report& group, std::string_view key, int digits = 4);
// Whether the flag is there and has this value.
bool is(const Report& group, std::string_view key, bool value = true);
// Entry `key` of every item.
Doubles column(const Report::List& items, std::string_view key);
Texts cells(const Report::List& items, std::string_view key, int digits = 4);
// A column of a table, with a dash for NaN. It is empty if all are NaN.
Texts cells(const Doubles& values, int digits = 4);
Texts count_cells(const Doubles& values);

// The name of each run of a group with checkpoints, and the group with only that run's rows. It is empty
// unless there are several.
std::vector<std::pair<std::string, Report>> runs_of(const Report& group);

// first, first + 1, ...
Doubles counting(std::size_t count, double first);
// Sets `low` and `high` to the series' values less and plus `errors`, if there are any.
Series with_errors(Series series, const Doubles& errors);
Axis loss_axis(std::string label = "loss");

// "3.65 ± 0.02": two digits of the error decide the digits of the value.
std::string with_error(double value, double error);
// "86.1%"
std::string percent(double share, int digits = 3);
// "(1, 0, -0.5)"
std::string tuple_of(ConstSpan values, int digits = 6);
// "from 0.5 to 2", over the finite values.
std::string range_of(const Doubles& values);
// "0.31 and the accuracy 89%", from the keys that start with `prefix`.
std::string loss_and_accuracy(const Report& group, const std::string& prefix, double error = 0);
// Adds the finding on the test samples, if the group has one.
void tell_test_score(Story& story, const Report& group);
// "1 run", "44,426 parameters"
std::string counted(double count, std::string_view noun);
// " on 512 of the 60,000 samples", or nothing if the group used them all. A page names the samples once for
// all its findings, so its tellers get a `model` without "available_samples".
std::string on_subset(const Report& group, const Report& model);

}  // namespace lossland::figures
