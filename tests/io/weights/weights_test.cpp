#include "io/weights/weights.hpp"

#include <catch2/catch.hpp>

#include "io/arrays/npz.hpp"
#include "io/files.hpp"
#include "tests/support/messages.hpp"
#include "tests/support/scratch.hpp"

namespace lossland::io {
namespace {

using Catch::Contains;
using testing::message_of;

const std::string kFolder = "tests/fixtures/arrays/";

Array zeros(const Shape& shape) { return {shape, std::vector<float>(element_count(shape))}; }

Model one_layer() { return {.tensors = {{"fc.weight", zeros({2, 3})}, {"fc.bias", zeros({2})}}}; }

std::string refusal_of_safetensors(const std::string& header, std::size_t bytes) {
  const testing::Scratch scratch;
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  write_file(scratch / "w", length + header + std::string(bytes, '\0'));
  return message_of([&] { read_weights(scratch / "w"); });
}

TEST_CASE("Each format gives the same tensors, with 16-bit numbers widened") {
  for (const char* name : {"weights.safetensors", "weights.npz", "weights.h5"}) {
    CAPTURE(name);
    const Model model = load_weights(one_layer(), kFolder + name);
    CHECK(model.tensors[0].values.dtype() == Dtype::float32);
    CHECK(model.tensors[0].values.to_doubles() == Doubles{1.5, -2, 0.25, 0, 96, 0x1p-16});
    CHECK(model.tensors[1].values.to_doubles() == Doubles{3, -4});
  }
}

TEST_CASE("npz arrays of any type, byte order and axis order hold the same numbers") {
  const ZipArchive archive(kFolder + "types.npz");
  const Indices counting = index_range(24);
  CHECK(npz_names(archive).size() == 15);
  for (const std::string& name : npz_names(archive)) {
    CAPTURE(name);
    const Array values = read_npz(archive, name);
    CHECK(values.shape() == Shape{2, 3, 4});
    CHECK(values.to_doubles() == Doubles(counting.begin(), counting.end()));
    CHECK((values.dtype() == Dtype::uint8) == (name == "u1"));
  }
}

TEST_CASE("Every missing, extra and misshapen tensor is named") {
  CHECK_THAT(message_of([] {
               with_weights(one_layer(),
                            {{"fc.weight", zeros({3, 2})}, {"a", zeros({2})}, {"b", zeros({5, 5})}}, "w.h5");
             }),
             Contains("w.h5") && Contains("missing: fc.bias") && Contains("extra: a, b") &&
                 Contains("fc.weight (3x2, where the model has 2x3)"));
  CHECK_THAT(message_of([] {
               with_weights(one_layer(),
                            {{"fc.weight", zeros({2, 3}).as(Dtype::int64)}, {"fc.bias", zeros({2})}}, "w");
             }),
             Contains("quantised to integers: fc.weight"));
}

TEST_CASE("Pickles and damaged files are refused") {
  CHECK_THAT(message_of([] { read_weights(kFolder + "weights.pt"); }),
             Contains("pickle") && Contains("safetensors"));
  const testing::Scratch scratch;
  for (const char* name : {"weights.safetensors", "weights.npz", "weights.h5"}) {
    const std::string bytes = read_file(kFolder + name);
    for (const std::size_t kept : {bytes.size() / 2, bytes.size() - 1}) {
      write_file(scratch / name, bytes.substr(0, kept));
      CHECK_THAT(message_of([&] { read_weights(scratch / name); }), Contains(name) && Contains("truncated"));
    }
  }
  const auto tensor = [](const std::string& type, const std::string& shape, const std::string& offsets) {
    return R"({"w":{"dtype":")" + type + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}}";
  };
  CHECK(refusal_of_safetensors(tensor("F32", "2", "0,8"), 8) == "(accepted)");
  CHECK_THAT(refusal_of_safetensors(tensor("F32", "3", "0,8"), 8), Contains("do not fill"));
  CHECK_THAT(refusal_of_safetensors(tensor("F32", "2", "4,12"), 12), Contains("does not start"));
  CHECK_THAT(refusal_of_safetensors(tensor("F8_E4M3", "2", "0,2"), 2), Contains("F8_E4M3"));
  CHECK_THAT(refusal_of_safetensors(tensor("F64", "68719476736", "0,549755813888"), 8),
             Contains("memory") || Contains("truncated"));
}

}  // namespace
}  // namespace lossland::io
