#pragma once

#include "landscapes/backends/gpu/device.hpp"

namespace lossland::gpu {

// It lives until the process ends.
const Backend& make_backend(std::unique_ptr<Runtime> runtime, const DeviceOptions& options = {});

}  // namespace lossland::gpu
