#include <catch2/catch.hpp>
#include <cmath>

#include "io/datasets/load_dataset.hpp"
#include "io/files.hpp"
#include "io/hdf5/hdf5.hpp"
#include "landscapes/core/random.hpp"
#include "tests/support/messages.hpp"
#include "tests/support/scratch.hpp"

namespace lossland::io {
namespace {

using Catch::Contains;
using testing::message_of;
using testing::Scratch;
using Doubles = std::vector<double>;
using Names = std::vector<std::string>;

const std::string kFolder = "tests/fixtures/arrays/";

Doubles all_of(const ColumnPtr& column) { return column->read(index_range(column->samples())).to_doubles(); }
Doubles inputs_of(const Dataset& data) { return all_of(data.inputs.at(0).column); }
const Shape& shape_of(const Dataset& data) { return data.inputs.at(0).column->sample_shape(); }

Doubles counting(Index count) {
  const Indices values = index_range(count);
  return {values.begin(), values.end()};
}

std::string refusal(const std::string& source, const DataOptions& options = {}) {
  return message_of([&] { load_dataset(source, options); });
}

void place(const std::string& fixture, const Path& target) {
  std::filesystem::create_directories(target.parent_path());
  std::filesystem::copy(kFolder + fixture, target);
}

Dataset csv(const std::string& text, const std::string& target = "kind", const Names& classes = {}) {
  const Scratch scratch;
  write_file(scratch / "table.csv", text);
  return load_dataset(scratch / "table.csv", {.target = target, .class_names = classes});
}

TEST_CASE("spirals has two arms, and other points in each split") {
  const Dataset train = load_dataset("spirals"), test = load_dataset("spirals", {.split = "test"});
  CHECK(inputs_of(train) == inputs_of(load_dataset("spirals")));
  CHECK(inputs_of(train) != inputs_of(test));
  const Doubles points = inputs_of(test), labels = all_of(test.targets);
  Index on_arm = 0;
  for (std::size_t i = 0; i < labels.size(); ++i) {
    const double x = points[2 * i], y = points[2 * i + 1];
    const double turn = std::atan2(y, x) - 3 * M_PI * (std::hypot(x, y) - 0.1) / 0.9;
    on_arm += (std::cos(turn) < 0) == (labels[i] == 1) ? 1 : 0;
  }
  CHECK(on_arm > 990);
  CHECK_FALSE(load_dataset("spirals", {.target = "inputs"}).targets);
  CHECK_THAT(refusal("spirals", {.split = "val"}), Contains("test, train"));
  CHECK_THAT(refusal("spirals", {.target = "y"}), Contains("no target 'y'"));
  CHECK_THAT(refusal("spiral"), Contains("no such file") && Contains("spirals"));
}

TEST_CASE("HDF5 data has splits and named inputs, and reads the same by blocks") {
  const Scratch scratch;
  const std::string file = scratch / "data.h5";
  hdf5::write_file(file, [](const hdf5::Group& root) {
    root.write("train/inputs/ids", Array({4, 2}, index_range(8)));
    root.write("train/inputs/mask", Array({4}, Doubles{1, 0, 0, 1}));
    root.write("train/targets", Array({4}, Indices{3, 2, 1, 0}));
    root.write("test/inputs", Array({1, 2}, Doubles{5, 6}));
  });
  for (const Index memory : {0, 1 << 20}) {
    const Dataset data = load_dataset(file, {.memory = memory});
    REQUIRE(data.inputs.size() == 2);
    CHECK(data.inputs[1].name == "mask");
    CHECK(data.inputs[0].column->read(Indices{3, 0, 3}).to_doubles() == Doubles{6, 7, 0, 1, 6, 7});
    CHECK(all_of(data.targets) == Doubles{3, 2, 1, 0});
  }
  CHECK(has_split(file, "test"));
  CHECK_FALSE(has_split(file, "val"));
  CHECK(load_dataset(file, {"test", "inputs"}).inputs.at(0).name.empty());
  CHECK_THAT(refusal(file, {"test"}), Contains("test/targets") && Contains("--target inputs"));
  CHECK_THAT(refusal(kFolder + "weights.h5"), Contains("no inputs") && Contains("fc.bias"));
}

TEST_CASE("npz data is found by its usual names") {
  const std::string file = kFolder + "splits.npz";
  const Dataset train = load_dataset(file);
  CHECK(train.inputs[0].column->dtype() == Dtype::uint8);
  CHECK(inputs_of(train) == counting(24));
  CHECK(all_of(train.targets) == Doubles{1, 0});
  CHECK(all_of(load_dataset(file, {"test"}).targets) == Doubles{0.25, 0.75});
  CHECK_THAT(refusal(file, {.target = "short"}), Contains("2 inputs but 1 targets"));
  CHECK_THAT(refusal(file, {.target = "words"}), Contains("text"));
  CHECK_THAT(refusal(file, {.target = "objects"}), Contains("pickled"));
}

TEST_CASE("IDX files may be gzipped or not") {
  using namespace std::string_literals;
  const Scratch scratch;
  const std::string images = scratch / "t10k-images-idx3-ubyte.gz",
                    labels = scratch / "t10k-labels.idx1-ubyte";
  place("images.idx.gz", images);
  CHECK_THAT(refusal(scratch.folder(), {"test"}), Contains("no labels file"));
  write_file(labels, "\0\0\x08\x01\0\0\0\x02\x07\x09"s);
  for (const Dataset& data : {load_dataset(scratch.folder(), {"test"}), load_dataset(images)}) {
    CHECK(shape_of(data) == Shape{3, 4});
    CHECK(inputs_of(data) == counting(24));
    CHECK(all_of(data.targets) == Doubles{7, 9});
  }
  CHECK(dataset_files(scratch.folder(), "test") == std::vector<Path>{images, labels});
  write_file(labels, "\0\0\x08\x01\0\0\0\x02\x07"s);
  CHECK_THAT(refusal(images), Contains(labels) && Contains("truncated"));
  const std::string whole = read_file(images);
  write_file(images, whole.substr(0, whole.size() - 3));
  CHECK_THAT(refusal(images, {.target = "inputs"}), Contains("truncated"));
}

TEST_CASE("CIFAR batches are joined in order") {
  const Scratch ten, hundred;
  write_file(ten / "data_batch_2.bin", "\5" + std::string(3072, '\2'));
  write_file(ten / "data_batch_1.bin", "\4" + std::string(3072, '\1'));
  write_file(ten / "test_batch.bin", std::string(3072, '\0'));
  const Dataset data = load_dataset(ten.folder());
  CHECK(shape_of(data) == Shape{3, 32, 32});
  CHECK(all_of(data.targets) == Doubles{4, 5});
  CHECK(inputs_of(data)[3071] + inputs_of(data)[3072] == 3);
  CHECK_THAT(refusal(ten.folder(), {"test"}), Contains("truncated"));
  write_file(hundred / "train.bin", "\x13\x63" + std::string(3072, '\0'));
  CHECK(all_of(load_dataset(hundred.folder()).targets) == Doubles{99});
  CHECK(all_of(load_dataset(hundred / "train.bin", {.target = "coarse"}).targets) == Doubles{19});
}

TEST_CASE("Image folders are numbered as the training split is") {
  const Scratch scratch;
  place("colour.png", scratch / "train/dog/a.png");
  place("flat.jpg", scratch / "train/dog/more/b.JPG");
  place("grey.png", scratch / "train/cat/c.png");
  place("square.png", scratch / "train/.thumbnails/d.png");
  place("grey.png", scratch / "test/dog/e.png");
  for (const Index memory : {0, 1 << 20}) {
    const Dataset train = load_dataset(scratch.folder(), {.memory = memory});
    CHECK(train.class_names == Names{"cat", "dog"});
    CHECK(all_of(train.targets) == Doubles{0, 1, 1});
    REQUIRE(shape_of(train) == Shape{2, 3, 3});
    const Doubles pixels = inputs_of(train);
    CHECK(Doubles(pixels.begin(), pixels.begin() + 6) == Doubles{0, 0, 0, 3, 3, 3});
    CHECK(Doubles(pixels.begin() + 18, pixels.begin() + 36) == counting(18));
    CHECK_THAT(Doubles(pixels.end() - 3, pixels.end()), Catch::Approx(Doubles{200, 100, 50}).margin(2));
  }
  CHECK(all_of(load_dataset(scratch.folder(), {"test"}).targets) == Doubles{1});
  place("square.png", scratch / "test/dog/f.png");
  CHECK_THAT(refusal(scratch.folder(), {"test"}), Contains("f.png is 2x2") && Contains("resize"));
  write_file(scratch / "train/cat/g.png", "no image");
  CHECK_THAT(refusal(scratch.folder()), Contains("g.png is damaged"));
}

TEST_CASE("Images are resized as Pillow resizes them") {
  const Scratch scratch;
  place("noise.png", scratch / "a.png");
  place("noise_resized.png", scratch / "b.png");
  const Doubles pixels = inputs_of(load_dataset(scratch.folder(), {.target = "inputs", .resize = {3, 7}}));
  REQUIRE(pixels.size() == 126);
  CHECK_THAT(Doubles(pixels.begin(), pixels.begin() + 63),
             Catch::Approx(Doubles(pixels.begin() + 63, pixels.end())).margin(1));
  CHECK_THAT(refusal("spirals", {.resize = {3}}), Contains("folders of images"));
}

TEST_CASE("CSV as people save it gives the clean file's result") {
  const std::string text =
      GENERATE(as<std::string>{}, "a,kind,b\n1.5,dog,-2\n3,cat,4.25\n5,dog,600\n",
               "\xEF\xBB\xBFKIND,a,b\r\ndog,1.5,-2\r\n\r\ncat,3,4.25\r\n,,\r\ndog,5,6e2",
               "sep=;\nPets, by kind\n\na;b;Kind\n1,5;-2;dog\n3;4,25;cat\n5;600;dog\n",
               "Pets;;;\n;a;b;kind;\n;1.5;-2;dog;\n;3;4.25;cat;\n;5;600;dog;\n",
               "Exported,by,me\na,b,kind\r\"1,5\",\"-2\",\" dog\"\r+3 , \"4,25\",cat \r5,600,dog\r",
               "a\tb\tkind\n1.5\t-2\tdog\n3\t4.25\tcat\n5\t600\tdog\n",
               "a    b   kind\n1.5  -2  dog\n  3 4.25 cat\n5 600 dog\n",
               ",a,b,kind\n0,1.5,-2,dog\n1,3,4.25,cat\n2,5,600,dog\n",
               "400,410,kind\n1.5,-2,dog\n3,4.25,cat\n5,600,dog\n");
  CAPTURE(text);
  const Dataset data = csv(text);
  CHECK(inputs_of(data) == Doubles{1.5, -2, 3, 4.25, 5, 600});
  CHECK(all_of(data.targets) == Doubles{1, 0, 1});
  CHECK(data.class_names == Names{"cat", "dog"});
}

TEST_CASE("A CSV file that is ambiguous or faulty is refused with the place") {
  const auto [rows, cause] = GENERATE(table<std::string, std::string>({
      {"1,2,dog\n3,,cat\n", "row 3, column 'b', is a missing value"},
      {"NA,NA,dog\n3,4,cat\n", "'NA' in row 2"},
      {"one,two,dog\n3,4,cat\n5,6,cat\n", "'one' in row 2"},
      {"1,2,dog\r\n\r\n3,4 kg,cat\r\n5,6,cat\r\n", "'4 kg' in row 4"},
      {"1,2,dog\n3,4\n5,6,cat\n", "row 3 has 2 cells"},
      {"1,2,dog\n3,inf,cat\n5,6,cat\n", "'inf' in row 3"},
      {"1,\"2,500\",dog\n", "decimals or thousands"},
      {"1.5,\"2,5\",dog\n", "mixes '1.5' in row 2 with '2,5'"},
      {"1,2,dog\n3,4,Dog\n", "only in letter case"},
      {"1,2,dog\n3,4,dog.\n", "a full stop"},
      {"1,2,dog\n3,4,cat\n4,6,Total\n", "summary"},
      {"1,2,dog\n3,4,\"cat\n5,6,dog\n", "never closed"},
      {"", "no table of numbers"},
      {std::string("1\0", 2), "UTF-16"},
  }));
  CHECK_THAT(message_of([text = "a,b,kind\n" + rows] { csv(text); }),
             Contains("table.csv") && Contains(cause));
}

TEST_CASE("CSV targets are named, numbered or evident") {
  const std::string text = "a,b,c\n1,2.0,0.5\n3,4.0,7\n";
  CHECK(csv(text, "b").targets->dtype() == Dtype::int64);
  CHECK(all_of(csv(text, "-1").targets) == Doubles{0.5, 7});
  CHECK(all_of(csv(text, "c,a").targets) == Doubles{0.5, 1, 7, 3});
  CHECK(shape_of(csv(text, "inputs")) == Shape{3});
  CHECK_THAT(message_of([&] { csv(text, ""); }), Contains("--target: one of a, b, c"));
  CHECK_THAT(message_of([&] { csv(text, "d"); }), Contains("no column 'd'"));
  CHECK_THAT(message_of([] { csv("a;b\n1.200;3\n", "b"); }), Contains("decimals or thousands"));
  CHECK(all_of(csv("label,a\n7,0.5\n", "").targets) == Doubles{7});
  CHECK(inputs_of(csv("1,2,x\n3,4,y\n", "")) == Doubles{1, 2, 3, 4});
  CHECK(inputs_of(csv("0,1,2\n5,6,7\n", "3")) == Doubles{5, 6});
}

TEST_CASE("Text labels keep the numbers that they had in training") {
  CHECK(all_of(csv("a,kind\n1,dog\n2,Eel\n", "kind", {"cat", "dog", "eel"}).targets) == Doubles{1, 2});
  CHECK_THAT(message_of([] { csv("a,kind\n1,fox\n", "kind", {"cat", "dog"}); }), Contains("'fox'"));
  const Scratch scratch;
  write_file(scratch / "train.csv", "a,kind\n1,dog\n2,cat\n");
  write_file(scratch / "test.csv", "a,kind\n1,dog\n");
  CHECK(all_of(load_dataset(scratch.folder(), {"test"}).targets) == Doubles{1});
}

TEST_CASE("A test table's input columns are read in the training table's order") {
  const testing::Scratch scratch;
  write_file(scratch / "train.csv", "a,b,kind\n1,2,dog\n3,4,cat\n");
  write_file(scratch / "test.csv", "Kind,A,B\ndog,5,6\n");
  CHECK(inputs_of(load_dataset(scratch.folder(), {"test"})) == Doubles{5, 6});
  write_file(scratch / "test.csv", "B,a,kind\n6,5,dog\n");
  CHECK(inputs_of(load_dataset(scratch.folder(), {"test"})) == Doubles{5, 6});
}

TEST_CASE("Random tables come back exactly") {
  Random random(1, "tables");
  for (const char delimiter : {',', ';', '\t', '|', ' '}) {
    const Index rows = 1 + random.below(2000), columns = 2 + random.below(5);
    Doubles values;
    std::string text;
    for (Index i = 0; i < rows * columns; ++i) {
      values.push_back(i < rows ? static_cast<double>(3 + random.below(250))
                                : std::pow(1e5, random.normal()) * random.sign());
      text += fmt::format("{}{}", values.back(), (i + 1) % columns == 0 ? '\n' : delimiter);
    }
    CHECK(inputs_of(csv(text, "inputs")) == values);
  }
}

}  // namespace
}  // namespace lossland::io
