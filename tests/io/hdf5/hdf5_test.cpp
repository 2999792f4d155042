#include "io/hdf5/hdf5.hpp"

#include <catch2/catch.hpp>
#include <cmath>

#include "io/files.hpp"
#include "landscapes/core/doubles.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"
#include "tests/support/scratch.hpp"

namespace lossland {
namespace {

using Catch::Contains;
using Texts = std::vector<std::string>;

const std::string kTypes = "tests/fixtures/hdf5/types.h5";

TEST_CASE("numbers of every stored type widen exactly") {
  const hdf5::Group root = hdf5::open(kTypes);
  const auto [name, dtype, values] = GENERATE(table<std::string, Dtype, Doubles>({
      {"half", Dtype::float32, {1.5, -65504, 0x1p-24, INFINITY}},
      {"half_big_endian", Dtype::float32, {1.5, -65504, 0x1p-24, INFINITY}},
      {"bfloat", Dtype::float32, {1.5, -3}},
      {"big_endian", Dtype::float64, {0.1, -2}},
      {"short", Dtype::int64, {-3, 300}},
      {"flags", Dtype::int64, {1, 0}},
  }));
  CAPTURE(name);
  CHECK(root.dataset(name).dtype() == dtype);
  CHECK(root.dataset(name).read().to_doubles() == values);
  CHECK(root.dataset(name).read_rows(Indices{1, 0}).to_doubles() == Doubles{values[1], values[0]});
}

TEST_CASE("text has fixed or variable length, in a file or an image") {
  const std::string image = read_file(kTypes);
  for (const hdf5::Group& root :
       {hdf5::open(kTypes), hdf5::open_image(std::as_bytes(std::span(image)), "image")}) {
    CHECK(root.text("variable") == "größe");
    CHECK(root.text("fixed") == "theano");
    CHECK(root.texts("list") == Texts{"a", "bcd"});
    CHECK(root.texts("empty").empty());
    CHECK(root.number("count") == 7);
    CHECK(root.dataset("fixed_text").read_texts() == Texts{"ab", "cdef"});
  }
}

TEST_CASE("rows are read in any order, from several threads") {
  const hdf5::Dataset dataset = hdf5::open(kTypes).dataset("rows");
  const Indices rows = {7, 8, 9, 0, 0, 1, 4, 3};
  std::vector<Doubles> read(40);
  with_threads(4,
               [&] { parallel_for(40, [&](Index i) { read[i] = dataset.read_rows(rows).to_doubles(); }); });
  CHECK(read == std::vector<Doubles>(40, dataset.read().rows(rows).to_doubles()));
  CHECK(read[0][1] == 22);
  CHECK(dataset.read_rows({}).shape() == Shape{0, 3});
}

TEST_CASE("what cannot be read is named") {
  const hdf5::Group root = hdf5::open(kTypes);
  CHECK_THROWS_WITH(root.dataset("a/b"), Contains("types.h5 has no dataset /a/b"));
  CHECK_THROWS_WITH(root.text("count"), Contains("'count'") && Contains("not text"));
  CHECK_THROWS_WITH(root.dataset("records").read(), Contains("/records holds records"));
  CHECK_THROWS_WITH(root.dataset("lzf").read(), Contains("lzf") && Contains("gzip"));
  CHECK_THROWS_WITH(root.dataset("never_filled").read(), Contains("past the limit"));
  CHECK_FALSE(root.has("short/below"));

  const testing::Scratch scratch;
  write_file(scratch / "cut.h5", read_start(kTypes, 3000));
  CHECK_THROWS_WITH(hdf5::open(scratch / "cut.h5"), Contains("cut.h5 is truncated"));
  write_file(scratch / "text.h5", "hello");
  CHECK_THROWS_WITH(hdf5::open(scratch / "text.h5"), Contains("not an HDF5 file"));
  CHECK_THROWS_WITH(hdf5::open(scratch / "none.h5"), Contains("No such file"));
}

TEST_CASE("other files are reached only within the folder") {
  const InputLog log;
  const hdf5::Group root = hdf5::open_data("tests/fixtures/hdf5/linked/links.h5");
  for (const std::string kind : {"link", "virtual", "storage"}) {
    CAPTURE(kind);
    CHECK(root.dataset(kind + "_inside").read().to_doubles() == Doubles{4, 5});
    CHECK(log.files.back().stem() == "part");
    CHECK_THROWS_WITH(hdf5::open(root.file()).dataset(kind + "_inside"), Contains("--side-file"));
    CHECK_THROWS_WITH(root.dataset(kind + "_outside"), Contains("outside the file's folder"));
    CHECK_THROWS_WITH(root.dataset(kind + "_missing"), Contains("is missing"));
  }
  CHECK_THROWS_WITH(root.dataset("soft_outside"), Contains("outside the file's folder"));
  CHECK_THROWS_WITH(root.group("circle").all_datasets(), Contains("circle"));
}

TEST_CASE("a written file keeps its order, and a failed write keeps the old file") {
  const testing::Scratch scratch;
  const Texts names = {"z", "dense/kernel:0", "dense/bias:0", "a"};
  hdf5::write_file(scratch / "f.h5", [&](const hdf5::Group& root) {
    for (const std::string& name : names) root.write(name, Array({1}, Doubles{2}));
    root.set_texts("long", Texts(10000, "x"));
  });
  const auto fail = [](const hdf5::Group&) { refuse("no"); };
  CHECK_THROWS_AS(hdf5::write_file(scratch / "f.h5", fail), InputError);
  CHECK(hdf5::open(scratch / "f.h5").all_datasets() == names);
  CHECK(hdf5::open(scratch / "f.h5").texts("long").size() == 10000);
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.folder()), {}) == 1);
}

TEST_CASE("files are ordered, hashed and confined") {
  Texts names = {"s10.h5", "s2.h5", "s02.h5", "s.h5", "s99999999999999999999999", "r3"};
  std::sort(names.begin(), names.end(), natural_less);
  CHECK(names == Texts{"r3", "s.h5", "s02.h5", "s2.h5", "s10.h5", "s99999999999999999999999"});

  const testing::Scratch scratch;
  const std::string bytes(3 << 20, 'x');
  write_file(scratch / "a", bytes);
  CHECK(content_hash(scratch / "a") == hash_of(bytes));
  const std::string folder_hash = content_hash(scratch.folder());
  std::filesystem::rename(scratch / "a", scratch / "b");
  CHECK(content_hash(scratch.folder()) != folder_hash);

  std::filesystem::create_directory(scratch / "in");
  std::filesystem::create_symlink(scratch / "b", scratch / "in/link");
  CHECK(is_within(scratch / "in/../in/x", scratch / "in"));
  CHECK_FALSE(is_within(scratch / "in/link", scratch / "in"));
  CHECK_FALSE(is_within(scratch / "inn/x", scratch / "in"));
}

}  // namespace
}  // namespace lossland
