// The one place outside a backend's own folder that knows of it.
#include "landscapes/backends/backend.hpp"
#include "landscapes/backends/cpu/cpu_backend.hpp"
#include "landscapes/backends/cpu/kernels/peak.hpp"

namespace lossland {

const Backend& host_backend() { return cpu::backend(); }

void limit_simd_from_environment() { cpu::limit_simd_from_environment(); }

}  // namespace lossland
