#include "tests/support/backends.hpp"

#include <algorithm>
#include <cstdlib>

#include "landscapes/backends/gpu/gpu_backend.hpp"

namespace lossland::testing {
namespace {

std::string setting(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::vector<const Backend*> chosen_backends() {
  const std::string device = setting("LOSSLAND_TEST_DEVICE");
  if (device.empty()) return {&host_backend(), &sealed_backend()};
  if (setting("LOSSLAND_TEST_PATHS") != "large") return {&open_device(device)};
  const gpu::Tuning tuning{.own_kernel_work = 0,
                           .library_work = 4096,
                           .library_side = 3,
                           .working_bytes = 1 << 20,
                           .plan_seed = 1};
  return {&gpu::make_backend(device == "cuda" ? gpu::open_cuda(0) : gpu::open_opencl(0), {.tuning = tuning})};
}

}  // namespace

const std::vector<const Backend*>& all_backends() {
  static const std::vector<const Backend*> backends = chosen_backends();
  return backends;
}

int seeds_to_run(int seeds) {
  const std::string limit = setting("LOSSLAND_TEST_SEEDS");
  return limit.empty() ? seeds : std::min(seeds, std::stoi(limit));
}

}  // namespace lossland::testing
