#pragma once

#include <catch2/catch.hpp>
#include <cstdlib>

#include "landscapes/backends/gpu/gpu_backend.hpp"
#include "landscapes/core/random.hpp"
#include "tests/support/matrices.hpp"

// What the executor's tests share. LOSSLAND_TEST_DEVICE names their device.
namespace lossland::testing {

inline constexpr auto kDouble = Precision::float64;
inline constexpr Index kNever = Index{1} << 60;

inline std::unique_ptr<gpu::Runtime> open_runtime() {
  const char* const name = std::getenv("LOSSLAND_TEST_DEVICE");
  const bool is_cuda = name != nullptr && std::string(name) == "cuda";
  return is_cuda ? gpu::open_cuda(0) : gpu::open_opencl(0);
}

inline const Backend& device_with(const gpu::DeviceOptions& options) {
  return gpu::make_backend(open_runtime(), options);
}

inline Array normal_array(const Shape& shape, std::uint64_t seed) {
  Doubles values(element_count(shape));
  Random(seed, "test").fill_normal(values);
  return {shape, std::move(values)};
}

inline void check_close(const Doubles& found, const Doubles& expected, double tolerance = 1e-12) {
  REQUIRE(norm(expected) > 0);
  CHECK(largest_difference(found, expected) <= tolerance * norm(expected));
}

}  // namespace lossland::testing
