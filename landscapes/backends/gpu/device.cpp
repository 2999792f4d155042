#include "landscapes/backends/gpu/device.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "landscapes/backends/gpu/kernel_cache.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"

namespace lossland::gpu {
namespace {

// A compiler for a CPU takes half a second for each kernel, which only a large step repays.
Tuning usual_tuning(const DeviceDescription& device) {
  if (!device.is_gpu) return {Index{1} << 16, Index{1} << 26, 32, Index{64} << 20};
  return {kGroup, Index{1} << 24, 32, std::min(device.memory / 8, Index{8} << 30)};
}

// The driver and the matrix library take some memory for themselves.
Index usable_bytes(const Properties& properties, Index sharers) {
  constexpr double kUsable = 0.9;
  const Index share = std::min(properties.free_bytes, properties.description.memory / sharers);
  return static_cast<Index>(kUsable * static_cast<double>(share));
}

// Recording costs about as much as a few runs.
constexpr Index kRunsBeforeRecording = 2;

template <class T>
bool multiplies_exactly(Device& device, Precision precision, bool transposed) {
  // The factors are whole numbers with more digits than TF32 keeps, and the sums are exact in float32.
  constexpr Index kRows = 48, kColumns = 40, kTerms = 64, kBatch = 2;
  std::vector<T> left(kBatch * kRows * kTerms), right(kTerms * kColumns), result(kBatch * kRows * kColumns);
  for (Index i = 0; i < std::ssize(left); ++i) left[i] = static_cast<T>(i * 7919 % 16381);
  for (Index i = 0; i < std::ssize(right); ++i) right[i] = static_cast<T>(i % 13 - 6);
  const Block a = device.upload(std::as_bytes(std::span(left))),
              b = device.upload(std::as_bytes(std::span(right))),
              c = device.allocate(std::ssize(result) * Index{sizeof(T)});
  const MatrixProduct product{precision,
                              kRows,
                              kColumns,
                              kTerms,
                              kBatch,
                              {Matrices{*a, 0, transposed ? kTerms : kRows, kRows * kTerms, transposed},
                               Matrices{*b, 0, transposed ? kTerms : kColumns, 0, !transposed},
                               Matrices{*c, 0, kRows, kRows * kColumns}}};
  // The last run is a replay, where the runtime has them.
  Repeats repeats;
  for (Index run = 0; run <= kRunsBeforeRecording; ++run) {
    device.write({*c}, std::as_bytes(std::span(result)));
    device.run_or_replay(repeats, Arguments(), [&] { device.multiply(product); });
  }
  device.read({*c}, std::as_writable_bytes(std::span(result)));
  for (Index i = 0; i < std::ssize(result); ++i) {
    const Index row = i % kRows, column = i / kRows % kColumns,
                first = i / (kRows * kColumns) * kRows * kTerms;
    for (Index k = 0; k < kTerms; ++k) {
      result[i] -= transposed ? left[first + row * kTerms + k] * right[column * kTerms + k]
                              : left[first + k * kRows + row] * right[k * kColumns + column];
    }
  }
  return std::ranges::count(result, 0) == std::ssize(result);
}

}  // namespace

Device::Device(std::unique_ptr<Runtime> runtime, const DeviceOptions& options)
    : runtime_(std::move(runtime)),
      tuning_(options.tuning.value_or(usual_tuning(properties().description))),
      capacity_(options.memory.value_or(usable_bytes(properties(), options.sharers))) {}

Index Device::available() const {
  const std::lock_guard lock(mutex_);
  return capacity_ - used_;
}

Traffic Device::traffic() const {
  const std::lock_guard lock(mutex_);
  return traffic_;
}

Block Device::allocate(Index bytes) {
  const std::lock_guard lock(mutex_);
  Block block = try_to_allocate(bytes);
  if (!block) {
    dispensable_.clear();
    block = try_to_allocate(bytes);
  }
  if (block) return block;
  refuse(
      "{} has too little memory: it cannot give {:.3g} GB more, with {:.3g} of its {:.3g} GB in use. Use a "
      "smaller model or batch, --only, or --device cpu",
      properties().description.name, 1e-9 * bytes, 1e-9 * used_, 1e-9 * capacity_);
}

Block Device::try_to_allocate(Index bytes) {
  constexpr Index kGrain = 512;
  const Index size = round_up(std::max<Index>(bytes, 1), kGrain);
  const std::lock_guard lock(mutex_);
  const auto fresh = [&] {
    return used_ + idle_bytes_ + size <= capacity_ ? runtime_->allocate(size) : Memory::none;
  };
  Memory memory = Memory::none;
  if (const auto idle = idle_.lower_bound({size, Memory::none}); idle != idle_.end() && idle->first == size) {
    memory = idle_.extract(idle).value().second;
    idle_bytes_ -= size;
  } else if (idle_bytes_ <= used_ + 4 * tuning_.working_bytes) {
    // Beyond that, the work has changed, and blocks of the old sizes must not pile up.
    memory = fresh();
  }
  if (memory == Memory::none) {
    release_idle_memory();
    memory = fresh();
  }
  if (memory == Memory::none) return nullptr;
  used_ += size;
  return {new Memory(memory), [this, size](const Memory* freed) {
            const std::lock_guard held(mutex_);
            idle_.emplace(size, *freed);
            idle_bytes_ += size;
            used_ -= size;
            delete freed;
          }};
}

std::weak_ptr<const Memory> Device::keep_while_there_is_room(Block block, std::weak_ptr<const void> user) {
  const std::lock_guard lock(mutex_);
  std::erase_if(dispensable_, [](const auto& kept) { return kept.second.expired(); });
  return dispensable_.emplace_back(std::move(block), std::move(user)).first;
}

void Device::release_idle_memory() {
  const std::lock_guard lock(mutex_);
  std::erase_if(dispensable_, [](const auto& kept) { return kept.second.expired(); });
  idle_bytes_ = 0;
  blocks_freed_ += std::ssize(idle_);
  for (const auto& [size, memory] : std::exchange(idle_, {})) runtime_->free(memory);
}

void Device::write(Place to, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  const std::lock_guard lock(mutex_);
  runtime_->write(to.memory, to.offset * bytes_of(to.type), bytes);
  traffic_.bytes_from_host += std::ssize(bytes);
}

void Device::read(Place from, std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  const std::lock_guard lock(mutex_);
  runtime_->read(from.memory, from.offset * bytes_of(from.type), bytes);
  traffic_.bytes_to_host += std::ssize(bytes);
}

Block Device::upload(std::span<const std::byte> bytes) {
  Block block = allocate(std::ssize(bytes));
  write({*block}, bytes);
  return block;
}

std::vector<Kernel> Device::kernels(std::span<const std::string_view> sources) {
  std::unique_lock lock(mutex_);
  std::set<std::string_view> unknown;
  for (const std::string_view source : sources) {
    if (!kernels_.contains(source)) unknown.insert(source);
  }
  if (!unknown.empty()) {
    lock.unlock();
    const std::vector missing(unknown.begin(), unknown.end());
    std::vector<std::string> binaries(missing.size());
    parallel_for(std::ssize(missing), [&](Index i) {
      binaries[i] = compile_with_cache(
          *runtime_, fmt::format("#define GROUP {}{}{}", kGroup, properties().dialect, missing[i]));
    });
    lock.lock();
    for (std::size_t i = 0; i < missing.size(); ++i)
      kernels_.emplace(missing[i], runtime_->load(binaries[i]));
  }
  std::vector<Kernel> found;
  for (const std::string_view source : sources) found.push_back(kernels_.find(source)->second);
  return found;
}

void Device::launch(Kernel kernel, Grid grid, const Arguments& arguments) {
  if (grid.groups * grid.calls == 0) return;
  const std::lock_guard lock(mutex_);
  runtime_->launch(kernel, grid, arguments.words());
  ++traffic_.launches;
  traffic_.threads += grid.groups * grid.calls * grid.threads;
}

void Device::multiply(const MatrixProduct& product) {
  const std::lock_guard lock(mutex_);
  if (!library_checked_[static_cast<int>(product.precision)]) check_library(product.precision);
  runtime_->multiply(product);
  ++traffic_.library_products;
}

// A run's comparison with the CPU has so few samples that it may never reach the library.
void Device::check_library(Precision precision) {
  const auto is_exact =
      precision == Precision::float32 ? multiplies_exactly<float> : multiplies_exactly<double>;
  bool& is_checked = library_checked_[static_cast<int>(precision)];
  // The check's own products must not start another.
  is_checked = true;
  const Traffic before = traffic_;
  try {
    if (!is_exact(*this, precision, false) || !is_exact(*this, precision, true)) {
      refuse("{} gave a wrong matrix product on {}, or one in less than full precision. Use --device cpu",
             properties().library, properties().description.name);
    }
  } catch (...) {
    is_checked = false;
    throw;
  }
  traffic_ = before;
}

void Device::run_or_replay(Repeats& repeats, const Arguments& arguments, const std::function<void()>& work) {
  // Work that goes round more tiles than this is never recorded. Its launches are long, so it would gain
  // nothing.
  constexpr std::size_t kMostRepeats = 32;
  const std::lock_guard lock(mutex_);
  // An address that was freed may since have been given to another allocation.
  std::vector<Word> key(arguments.words().begin(), arguments.words().end());
  key.push_back(blocks_freed_);
  if (repeats.size() == kMostRepeats && !repeats.contains(key)) repeats.clear();
  Repeated& repeated = repeats[std::move(key)];
  if (repeated.runs == kRunsBeforeRecording) {
    const Traffic before = std::exchange(traffic_, {});
    repeated.replay = runtime_->record(work);
    repeated.traffic = std::exchange(traffic_, before);
  }
  if (repeated.replay) {
    repeated.replay();
    for (const auto count : {&Traffic::launches, &Traffic::threads, &Traffic::library_products})
      traffic_.*count += repeated.traffic.*count;
  } else {
    work();
  }
  ++repeated.runs;
}

void Device::begin_step(std::span<const Index> earlier) {
  const std::lock_guard lock(mutex_);
  runtime_->begin_step(earlier);
}

void Device::wait() {
  const std::lock_guard lock(mutex_);
  runtime_->wait();
}

}  // namespace lossland::gpu
