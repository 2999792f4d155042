#include "io/datasets/csv_plain.hpp"

#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cmath>

#include "io/datasets/csv_rows.hpp"
#include "landscapes/core/random.hpp"

namespace lossland::io {
namespace {

// Row names, two inputs in reverse order, and a target.
CsvLayout layout_with(char delimiter, bool text_target) {
  return {delimiter, 2, {"", "a", "b", "y"}, {2, 1}, {3}, text_target};
}

std::string random_number(Random& random) {
  const double value = random.normal() * std::pow(10.0, static_cast<double>(random.below(12) - 4));
  const Index digits = random.below(18);
  return random.below(4) == 0 ? fmt::format("{:.{}e}", value, digits) : fmt::format("{:.{}f}", value, digits);
}

std::string random_table(Random& random, const CsvLayout& layout, Index rows) {
  const char* const ending = random.below(2) == 0 ? "\n" : "\r\n";
  std::string text = fmt::format("\"\"{0}a{0}b{0}y", layout.delimiter);
  for (Index row = 0; row < rows; ++row) {
    const std::string target = !layout.text_target    ? random_number(random)
                               : random.below(2) == 0 ? "cat"
                                                      : "\"a, dog\"";
    text += fmt::format("{1}r{2}{0}{3}{0}{4}{0}{5}", layout.delimiter, ending, row, random_number(random),
                        random.below(256), target);
  }
  return text + (random.below(2) == 0 ? ending : "");
}

// What libcsv and parse_cell() make of the text.
void require_as_read_by_rows(const PlainTable& table, std::string_view text, const CsvLayout& layout) {
  std::vector<double> inputs, targets;
  std::vector<std::string> labels;
  Index next = layout.first_row;
  bool regular = true;
  REQUIRE(for_each_row(text, layout.delimiter, [&](Index row, Cells cells) {
    if (row < layout.first_row) return true;
    regular = row == next++ && cells.size() == 4;
    if (!regular) return false;
    for (const Index column : layout.inputs) inputs.push_back(parse_cell(cells[column]).value().value);
    layout.text_target ? void(labels.emplace_back(cells[3]))
                       : targets.push_back(parse_cell(cells[3]).value().value);
    return true;
  }));
  REQUIRE(regular);
  REQUIRE((table.inputs.to_doubles() == inputs && table.targets.to_doubles() == targets));
  REQUIRE(std::ranges::equal(table.labels, labels));
}

TEST_CASE("a large plain table reads as it does row by row") {
  const CsvLayout layout = layout_with(GENERATE(',', '\t', ' '), GENERATE(false, true));
  Random random(layout.delimiter, "table");
  const std::string text = random_table(random, layout, 30'000);
  require_as_read_by_rows(read_plain_table(text, layout).value(), text, layout);
}

TEST_CASE("a damaged table is not plain, or still reads as it does row by row") {
  const CsvLayout layout = layout_with(GENERATE(',', '\t', ' '), GENERATE(false, true));
  constexpr std::string_view kStrays = "\"\"\r\n\n,,\t  .-+ex\xC2\xA0";
  Random random(layout.delimiter, "damage");
  Index plain = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string text = random_table(random, layout, 2);
    text.replace(random.below(std::ssize(text)), random.below(2), 1, kStrays[random.below(kStrays.size())]);
    CAPTURE(text);
    const std::optional<PlainTable> table = read_plain_table(text, layout);
    if (table) require_as_read_by_rows(*table, text, layout);
    plain += table ? 1 : 0;
  }
  CHECK((plain > 50 && plain < 950));
}

TEST_CASE("a plain table is float32 only where that loses nothing") {
  const CsvLayout layout = layout_with(',', false);
  CHECK(read_plain_table(",a,b,y\n0,255,0.5,1\n", layout)->inputs.dtype() == Dtype::float32);
  CHECK(read_plain_table(",a,b,y\n0,255,0.5,1\n1,0.1,0,1", layout)->inputs[3] == 0.1);
  CHECK_FALSE(read_plain_table(",a,b,y\n0,nan,1e999,1\n", layout));
}

}  // namespace
}  // namespace lossland::io
