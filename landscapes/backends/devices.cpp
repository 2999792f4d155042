#include "landscapes/backends/devices.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <mutex>

#include "landscapes/backends/gpu/gpu_backend.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

struct RuntimeKind {
  std::string_view name;
  std::vector<DeviceDescription> (*list)();
  std::unique_ptr<gpu::Runtime> (*open)(Index number);
};
constexpr std::array kKinds = {RuntimeKind{"cuda", gpu::list_cuda_devices, gpu::open_cuda},
                               RuntimeKind{"opencl", gpu::list_opencl_devices, gpu::open_opencl}};

Index local_rank = 0, local_ranks = 1;

}  // namespace

void share_devices(Index rank, Index size) {
  local_rank = rank;
  local_ranks = size;
}

DeviceList list_devices() {
  DeviceList list{{{.name = "cpu", .model = host_backend().name()}}};
  for (const RuntimeKind& kind : kKinds) {
    try {
      std::ranges::copy(kind.list(), std::back_inserter(list.devices));
    } catch (const std::runtime_error& error) {
      list.notes.emplace_back(error.what());
    }
  }
  return list;
}

const Backend& open_device(std::string_view name) {
  if (name == "cpu") return host_backend();
  const std::size_t colon = name.find(':');
  const auto* const kind = std::ranges::find(kKinds, name.substr(0, colon), &RuntimeKind::name);
  const bool is_numbered = colon != std::string_view::npos;
  unsigned given = 0;
  if (kind == kKinds.end() || (is_numbered && std::from_chars(name.begin() + colon + 1, name.end(), given) !=
                                                  std::from_chars_result{name.end(), std::errc()}))
    refuse("'{}' is not a device. Use cpu, cuda, opencl, or a numbered one such as cuda:1", name);

  const std::vector<DeviceDescription> devices = kind->list();
  if (given >= devices.size())
    refuse("there is no device {}; the last is {}. See `lossland info --devices`", name, devices.back().name);
  // The GPUs come first in the list.
  const Index gpus = std::ranges::count(devices, true, &DeviceDescription::is_gpu);
  const Index in_turn = is_numbered ? 1 : std::max<Index>(gpus, 1);
  const Index number = given + local_rank % in_turn;
  const Index sharers = ceil_div(local_ranks - local_rank % in_turn, in_turn);

  static std::mutex mutex;
  static std::map<std::string, const Backend*> opened;
  const std::lock_guard lock(mutex);
  const Backend*& backend = opened[devices[number].name];
  if (backend == nullptr) backend = &gpu::make_backend(kind->open(number), {.sharers = sharers});
  return *backend;
}

}  // namespace lossland
