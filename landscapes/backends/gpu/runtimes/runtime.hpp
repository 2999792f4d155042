#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "landscapes/backends/devices.hpp"
#include "landscapes/core/precision.hpp"

// What the executor needs of CUDA or OpenCL.
namespace lossland::gpu {

// Every kernel is named `run`, and has groups of this many threads unless it says otherwise.
inline constexpr Index kGroup = 256;

// An allocation: a CUdeviceptr or a cl_mem. The latter allows no arithmetic, so offsets travel beside it.
enum class Memory : std::uint64_t { none = 0 };
enum class Kernel : std::uint64_t { none = 0 };

// A kernel's argument. Each is a Memory, an Index or a double, so all have eight bytes.
using Word = std::uint64_t;

// A launch runs `groups` groups of `threads` threads for each of `calls` calls.
struct Grid {
  Index groups, calls = 1, threads = kGroup;
};

// A batch of column-major matrices. Offsets and strides count numbers.
struct Matrices {
  Memory memory = Memory::none;
  Index offset = 0, leading = 1, batch_stride = 0;
  bool transposed = false;
};

// result (+)= left right, for each matrix of a batch. The result is never transposed.
struct MatrixProduct {
  Precision precision = Precision::float32;
  Index rows = 1, columns = 1, terms = 1, batch = 1;
  // Left, right and result.
  std::array<Matrices, 3> matrices;
  bool accumulate = false;
};

struct Properties {
  DeviceDescription description;
  // What was free when the device was opened.
  Index free_bytes = 0;
  // How many threads it can keep busy.
  Index threads = 0;
  // The macros in which CUDA C and OpenCL C differ. Every kernel's text starts with them.
  std::string dialect;
  // All that a compiled kernel depends on, apart from its text.
  std::string compiler;
  // The name of the library that multiplies matrices.
  std::string library;
};

// Queues launches and products that were recorded.
using Replay = std::function<void()>;

// One device with one queue, which works in order. Only compile() may be called concurrently.
class Runtime {
 public:
  virtual ~Runtime() = default;
  virtual const Properties& properties() const = 0;

  // Gives Memory::none if the device is full.
  virtual Memory allocate(Index bytes) = 0;
  virtual void free(Memory memory) = 0;
  // Both return once the bytes have arrived. The offset counts bytes.
  virtual void write(Memory to, Index offset, std::span<const std::byte> from) = 0;
  virtual void read(Memory from, Index offset, std::span<std::byte> to) = 0;

  // Returns a binary for load().
  virtual std::string compile(const std::string& source) const = 0;
  virtual Kernel load(const std::string& binary) = 0;
  virtual void launch(Kernel kernel, Grid grid, std::span<const Word> arguments) = 0;
  virtual void multiply(const MatrixProduct& product) = 0;
  virtual void wait() = 0;
  // Records the launches and products of `work`, which does nothing else, in place of running them. The
  // result is empty if the runtime cannot do so. Either way, none of them has run.
  virtual Replay record(const std::function<void()>& /*work*/) { return {}; }
  // In a recording, the launches from here to the next step need only wait for these `earlier` steps, which
  // are numbered from 0. At other times, it does nothing.
  virtual void begin_step(std::span<const Index> /*earlier*/) {}
};

// A list refuses, with the way out, if there is no driver or no device. So does opening, without a library.
std::vector<DeviceDescription> list_cuda_devices();
// It looks for its libraries in `folders` too.
std::unique_ptr<Runtime> open_cuda(Index number, const std::vector<std::string>& folders = {});
std::vector<DeviceDescription> list_opencl_devices();
std::unique_ptr<Runtime> open_opencl(Index number);

}  // namespace lossland::gpu
