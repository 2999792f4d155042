#pragma once

#include <stdexcept>

#include "landscapes/backends/gpu/device.hpp"

namespace lossland::gpu {

struct DeviceStorage : Storage {
  DeviceStorage(const Backend& owner, Device& its_device, Index size, Precision type)
      : Storage(owner, type), device(its_device), block(device.allocate(size * bytes_per_number(type))) {}

  Device& device;
  Block block;
};

// Throws if the range is on another device.
inline Place place_of(View view, const Device& device) {
  if (view.size == 0) return {};
  const auto* storage = dynamic_cast<const DeviceStorage*>(view.storage);
  if (storage == nullptr || &storage->device != &device)
    throw std::logic_error("a vector is on another device");
  return {*storage->block, view.offset, dtype_of(storage->precision)};
}

}  // namespace lossland::gpu
