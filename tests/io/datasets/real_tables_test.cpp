#include <catch2/catch.hpp>

#include "io/datasets/load_dataset.hpp"
#include "io/files.hpp"
#include "landscapes/core/random.hpp"
#include "tests/support/messages.hpp"
#include "tests/support/scratch.hpp"

namespace lossland::io {
namespace {

using Catch::Contains;
using Numbers = std::vector<double>;
using Names = std::vector<std::string>;
using testing::message_of;

Dataset csv(const std::string& text, const DataOptions& options) {
  const testing::Scratch scratch;
  write_file(scratch / "table.csv", text);
  return load_dataset(scratch / "table.csv", options);
}

DataOptions fresh(Missing missing = Missing::refuse) {
  return {.encoding = {.missing = missing}, .finds_categories = true};
}
Numbers all_of(const ColumnPtr& column) { return column->read(index_range(column->samples())).to_doubles(); }
Numbers inputs_of(const Dataset& data) { return all_of(data.inputs.at(0).column); }

const std::string kGaps = "label,town,size\n0,York,1\n1,,2\n,Bath,30\n1,Bath,\n0,York,6\n1,York,NA\n";

TEST_CASE("text columns become one-hot inputs in their place") {
  const std::string text = GENERATE(as<std::string>{}, "a,town,b,label\n1.5,New York,2,0\n3,Bath,4,1\n",
                                    "a;town;b;label\n1,5;New York;2;0\n3;Bath;4;1\n");
  const Dataset data = csv(text, fresh());
  CHECK(inputs_of(data) == Numbers{1.5, 0, 1, 2, 3, 1, 0, 4});
  CHECK(data.encoding.categories == std::vector<Names>{{}, {"Bath", "New York"}, {}});
  CHECK_THAT(message_of([&] { csv(text, {}); }), Contains("'New York' in row 2") && Contains("built-in"));
}

TEST_CASE("a table of mostly or only text is split and headed rightly") {
  CHECK(csv("p;q;r;x;label\na b;c;e;1,5;y\nb;d;f;2,5;n\n", fresh()).headings == Names{"p", "q", "r", "x"});
  CHECK(inputs_of(csv("cap,class\nflat top,edible\nbell,poison\nbell,edible\n", fresh())) ==
        Numbers{0, 1, 1, 0, 1, 0});
  DataOptions headless = fresh();
  headless.target = "1";
  CHECK(csv("e,flat\np,bell\ne,bell\n", headless).samples() == 3);
}

TEST_CASE("a target that starts with many gaps is still read as numbers") {
  std::string text = "a,b,price\n";
  for (int row = 0; row < 120; ++row) text += "1,2,\n";
  DataOptions options = fresh(Missing::drop);
  options.target = "price";
  CHECK(all_of(csv(text + "1,2,0.25\n3,4,1.75\n", options).targets) == Numbers{0.25, 1.75});
  CHECK(all_of(csv(text + "1,2,dear\n3,4,cheap\n", options).targets) == Numbers{1, 0});
}

TEST_CASE("gaps are refused, dropped, or filled in with the mean") {
  CHECK_THAT(message_of([] { csv("label,a,b\n0,1,2\n1,3,\n", fresh()); }),
             Contains("row 3, column 'b'") && Contains("--missing"));
  CHECK(inputs_of(csv(kGaps, fresh(Missing::drop))) == Numbers{1, 1, 1, 6});
  const Dataset filled = csv(kGaps, fresh(Missing::mean));
  CHECK_THAT(inputs_of(filled), Catch::Approx(Numbers{0, 1, 1, 0.25, 0.75, 2, 1, 0, 3, 0, 1, 6, 0, 1, 3}));
  CHECK(all_of(filled.targets) == Numbers{0, 1, 1, 0, 1});
  CHECK_THAT(filled.notes.at(0), Contains("1 of 6"));
  CHECK_THAT(filled.notes.at(1), Contains(": 3."));
}

TEST_CASE("other tables get the training data's categories and means") {
  const DataOptions later = as_in_training(fresh(), csv(kGaps, fresh(Missing::mean)));
  CHECK(inputs_of(csv("size,label,town\n,0,York\n100,1,York\n", later)) == Numbers{0, 1, 3, 0, 1, 100});
  CHECK_THAT(message_of([&] { csv("size,label,town\n1,0,Hull\n", later); }),
             Contains("'Hull' in row 2") && Contains("Bath, York"));
}

TEST_CASE("columns that only look like categories are refused, with the way out") {
  std::string names = "id,a,label\n";
  for (int i = 0; i < 30; ++i) names += fmt::format("c{},{},0\n", i, i);
  CHECK_THAT(message_of([&] { csv(names, fresh()); }), Contains("--skip-column 'id'"));
  DataOptions options = fresh();
  options.skipped_columns = {"ID"};
  CHECK(csv(names, options).headings == Names{"a"});
  CHECK_THAT(message_of([&] { csv(kGaps, options); }), Contains("no column 'ID'"));

  const std::string cells =
      GENERATE(as<std::string>{}, "$5,0\n$7,1\n", "none,0\n2.5,1\n", "2,0\nnone,1\n", "4 kg,0\n5 kg,1\n");
  CHECK_THAT(message_of([&] { csv("a,label\n" + cells, fresh()); }), Contains("--text-column"));
  options = fresh();
  options.text_columns = {"a"};
  CHECK(csv("a,label\n" + cells, options).encoding.categories.at(0).size() == 2);
}

TEST_CASE("a model's own text input is not taken for the target") {
  DataOptions options;
  options.headings = {"colour", "size"};
  options.encoding.categories = {{"blue", "red"}, {}};
  const Dataset data = csv("colour,size,price\nred,2,7\nblue,3,8\n", options);
  CHECK((inputs_of(data) == Numbers{0, 1, 2, 1, 0, 3}));
  CHECK((data.targets->read(Indices{0, 1}).to_doubles() == Numbers{7, 8}));
}

TEST_CASE("a large table with gaps anywhere is encoded row by row") {
  Random random(2, "gaps");
  std::string text = "label,x,late\n";
  Numbers expected;
  for (Index row = 0; row < 40'000; ++row) {
    // The last column is empty in all the rows that show the layout.
    const Index x = random.below(1000), kind = row < 500 ? 2 : random.below(3);
    text += fmt::format("0,{},{}\n", x == 0 ? "" : std::to_string(x),
                        kind == 2   ? ""
                        : kind == 0 ? "left"
                                    : "right");
    if (x > 0 && kind < 2) expected.insert(expected.end(), {static_cast<double>(x), 1.0 - kind, 1.0 * kind});
  }
  CHECK((inputs_of(csv(text, fresh(Missing::drop))) == expected));
}

}  // namespace
}  // namespace lossland::io
