#include <catch2/catch.hpp>
#include <fstream>

#include "io/datasets/load_dataset.hpp"
#include "io/files.hpp"
#include "io/hdf5/hdf5.hpp"
#include "tests/support/scratch.hpp"

namespace lossland::io {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;

// Writes into the file that a reader may have open, and keeps its size.
void overwrite(const Path& file, const std::string& bytes) {
  const auto before = fs::last_write_time(file);
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary) << bytes;
  // The clock of a file system may not have moved yet.
  fs::last_write_time(file, before + std::chrono::seconds(1));
}

void write_data(const Path& file, double value) {
  hdf5::write_file(file, [&](const hdf5::Group& root) {
    root.write("x", Array({2, 1}, std::vector{value, value}));
    root.write("y", Array({2}, Indices{0, 1}));
  });
}

TEST_CASE("streamed HDF5 data is refused once its file changes, and data in memory stays as it was") {
  const testing::Scratch scratch;
  write_data(scratch / "data.h5", 1);
  write_data(scratch / "other.h5", 3);
  const ColumnPtr streamed = load_dataset(scratch / "data.h5", {.memory = 0}).inputs[0].column;
  const ColumnPtr held = load_dataset(scratch / "data.h5").inputs[0].column;
  CHECK(streamed->read(Indices{0})[0] == 1);
  overwrite(scratch / "data.h5", read_file(scratch / "other.h5"));
  CHECK_THROWS_WITH(streamed->read(Indices{1}), Contains("data.h5 changed"));
  CHECK(held->read(Indices{1})[0] == 1);
  held->release();
  CHECK_THROWS_WITH(held->read(Indices{1}), Contains("data.h5 changed"));
}

TEST_CASE("a streamed image is refused once it changes") {
  const testing::Scratch scratch;
  for (const char* name : {"a.png", "b.png"}) fs::copy("tests/fixtures/arrays/grey.png", scratch / name);
  const ColumnPtr images = load_dataset(scratch.folder(), {.target = "inputs", .memory = 0}).inputs[0].column;
  overwrite(scratch / "b.png", "no image");
  CHECK_NOTHROW(images->read(Indices{0}));
  CHECK_THROWS_WITH(images->read(Indices{1}), Contains("b.png changed"));
}

TEST_CASE("a run's inputs may not change between being read and being hashed, or be read after they change") {
  const testing::Scratch scratch;
  for (const char* name : {"early", "late", "output"}) write_file(scratch / name, "1");
  {
    InputLog log;
    read_file(scratch / "early");
    overwrite(scratch / "early", "2");
    CHECK_THROWS_WITH(log.pin(), Contains("early changed"));
  }
  InputLog log;
  require_file(scratch / "late");
  log.pin();
  read_file(scratch / "output");
  for (const char* name : {"late", "output"}) overwrite(scratch / name, "2");
  CHECK_THROWS_WITH(read_file(scratch / "late"), Contains("late changed"));
  CHECK(read_file(scratch / "output") == "2");
}

}  // namespace
}  // namespace lossland::io
