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
  return {kGroup, Index{1} << 24, 32, std::min(device.memory / 16, Index{2} << 30)};
}

// The driver and the matrix library take some memory for themselves.
Index usable_bytes(const Properties& properties, Index sharers) {
  constexpr double kUsable = 0.9;
  const Index share = std::min(properties.free_bytes, properties.description.memory / sharers);
  return static_cast<Index>(kUsable * static_cast<double>(share));
}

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
  device.multiply({precision,
                   kRows,
                   kColumns,
                   kTerms,
                   kBatch,
                   {Matrices{*a, 0, transposed ? kTerms : kRows, kRows * kTerms, transposed},
                    Matrices{*b, 0, transposed ? kTerms : kColumns, 0, !transposed},
                    Matrices{*c, 0, kRows, kRows * kColumns}}});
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
  constexpr Index kGrain = 512;
  const Index size = round_up(std::max<Index>(bytes, 1), kGrain);
  const std::lock_guard lock(mutex_);
  const auto take = [&] {
    if (const auto idle = idle_.extract(size)) {
      idle_bytes_ -= size;
      return idle.mapped();
    }
    return used_ + idle_bytes_ + size <= capacity_ ? runtime_->allocate(size) : Memory::none;
  };
  // When the work changes, blocks of the old sizes must not pile up.
  if (!idle_.contains(size) && idle_bytes_ > used_ + 4 * tuning_.working_bytes) release_idle_memory();
  Memory memory = take();
  for (int attempt = 0; memory == Memory::none && attempt < 2; ++attempt) {
    if (attempt == 1) dispensable_.clear();
    release_idle_memory();
    memory = take();
  }
  if (memory == Memory::none) {
    refuse(
        "{} has too little memory: it cannot give {:.3g} GB more, with {:.3g} of its {:.3g} GB in use. Use "
        "a smaller model or batch, --only, or --device cpu",
        properties().description.name, 1e-9 * size, 1e-9 * used_, 1e-9 * capacity_);
  }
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

void Device::launch(Kernel kernel, Index groups, Index calls, const Arguments& arguments) {
  if (groups * calls == 0) return;
  const std::lock_guard lock(mutex_);
  runtime_->launch(kernel, groups, calls, arguments.words());
  ++traffic_.launches;
  traffic_.threads += groups * calls * kGroup;
}

void Device::multiply(const MatrixProduct& product) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(library_checked_[static_cast<int>(product.precision)], true))
    check_library(product.precision);
  runtime_->multiply(product);
  ++traffic_.library_products;
}

// A run's comparison with the CPU has so few samples that it may never reach the library.
void Device::check_library(Precision precision) {
  const auto is_exact =
      precision == Precision::float32 ? multiplies_exactly<float> : multiplies_exactly<double>;
  if (is_exact(*this, precision, false) && is_exact(*this, precision, true)) return;
  library_checked_[static_cast<int>(precision)] = false;
  refuse("{} gave a wrong matrix product on {}, or one in less than full precision. Use --device cpu",
         properties().library, properties().description.name);
}

void Device::wait() {
  const std::lock_guard lock(mutex_);
  runtime_->wait();
}

}  // namespace lossland::gpu
