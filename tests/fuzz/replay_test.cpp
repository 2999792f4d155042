#include <catch2/catch.hpp>

#include "io/files.hpp"
#include "tests/fuzz/targets.hpp"

namespace lossland::fuzz {
namespace {

// tests/fuzz/cases/TARGET holds what the fuzzer found, and a sound input that shows that the target gets as
// far as using it. A case is named refused-* or accepted-*.
TEST_CASE("the fuzzer's findings stay fixed") {
  for (const auto& [name, target] : targets()) {
    bool any_accepted = false;
    for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/cases/" + name)) {
      const std::string refusal = target(read_file(entry.path()));
      CAPTURE(entry.path(), refusal);
      CHECK(refusal.empty() == entry.path().filename().string().starts_with("accepted-"));
      any_accepted |= refusal.empty();
    }
    CAPTURE(name);
    CHECK(any_accepted);
  }
}

}  // namespace
}  // namespace lossland::fuzz
