#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "landscapes/core/shape.hpp"

// The devices that a run can choose from.
namespace lossland {

class Backend;

struct DeviceDescription {
  // As open_device() takes it, such as "cuda:0".
  std::string name;
  std::string model;
  // In bytes. It is 0 for the CPU, which uses the host's.
  Index memory = 0;
  bool is_gpu = false;
};

struct DeviceList {
  std::vector<DeviceDescription> devices;
  // For CUDA and OpenCL, if they offer no device: why not, and the way out.
  std::vector<std::string> notes;
};
DeviceList list_devices();

// Tells later calls of open_device() that this process is one of `size` on its machine.
void share_devices(Index rank, Index size);

// Takes "cpu", "cuda", "opencl", or one of the last two with ":N". Without a number, ranks take the GPUs in
// turn. Ranks on the same device divide its memory. A missing driver, library or device is refused.
const Backend& open_device(std::string_view name);

}  // namespace lossland
