#pragma once

#include <bit>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "landscapes/backends/backend.hpp"
#include "landscapes/backends/gpu/runtimes/runtime.hpp"

namespace lossland::gpu {

// Where the executor changes its method. Tests move these, so that small graphs take every path.
struct Tuning {
  // A step with this much work gets a kernel of its own. Smaller ones share one that interprets them.
  Index own_kernel_work = 0;
  // A product may go to the library if it has this many multiplications, and no side shorter than this.
  Index library_work = 0, library_side = 0;
  // What a tile's tensors, or those of the calls in one launch, should take at most.
  Index working_bytes = 0;
  // Unless this is 0, it picks one of each product's plans at random, in place of the fastest.
  std::uint64_t plan_seed = 0;
};

struct DeviceOptions {
  // The number of processes that divide the memory.
  Index sharers = 1;
  // By default, what the device has and what suits it.
  std::optional<Index> memory;
  std::optional<Tuning> tuning;
};

// An allocation, which goes back to the pool with its last owner. Work that is queued may still use it then,
// since whatever reuses it comes later in the queue.
using Block = std::shared_ptr<const Memory>;

// Numbers in an allocation, from an offset that counts numbers.
struct Place {
  Memory memory = Memory::none;
  Index offset = 0;
  Dtype type = Dtype::float64;

  Place operator+(Index more) const { return {memory, offset + more, type}; }
};

constexpr Dtype dtype_of(Precision precision) {
  return precision == Precision::float32 ? Dtype::float32 : Dtype::float64;
}

constexpr Index bytes_of(Dtype type) { return type == Dtype::uint8 ? 1 : type == Dtype::float32 ? 4 : 8; }

class Arguments {
 public:
  template <class... Values>
  explicit Arguments(const Values&... values) {
    add(values...);
  }

  template <class... Values>
  void add(const Values&... values) {
    (add_one(values), ...);
  }
  std::span<const Word> words() const { return words_; }

 private:
  void add_one(const Place& place) { add(place.memory, place.offset, static_cast<Index>(place.type)); }
  template <class Value>
  void add_one(Value value) {
    words_.push_back(std::bit_cast<Word>(value));
  }

  std::vector<Word> words_;
};

// The runs of one list of launches, by the arguments that they had.
struct Repeated {
  Index runs = 0;
  Replay replay;
  // What one run adds to the counts.
  Traffic traffic;
};
using Repeats = std::map<std::vector<Word>, Repeated>;

// A runtime with a pool of memory, a cache of kernels and counts of its work. It may be called concurrently.
class Device {
 public:
  Device(std::unique_ptr<Runtime> runtime, const DeviceOptions& options);

  const Properties& properties() const { return runtime_->properties(); }
  const Tuning& tuning() const { return tuning_; }
  Index capacity() const { return capacity_; }
  // What is not in use.
  Index available() const;
  Traffic traffic() const;

  // Refuses if the device is full.
  Block allocate(Index bytes);
  // The same, but gives null. A driver may have a limit for one allocation, far below what is available.
  Block try_to_allocate(Index bytes);
  // A block that only saves time. The device owns it, and drops it when the room is needed or `user` has
  // gone.
  std::weak_ptr<const Memory> keep_while_there_is_room(Block block, std::weak_ptr<const void> user);
  void release_idle_memory();

  void write(Place to, std::span<const std::byte> bytes);
  void read(Place from, std::span<std::byte> bytes);
  Block upload(std::span<const std::byte> bytes);

  // Compiles those that neither this process nor the cache on disk has yet.
  std::vector<Kernel> kernels(std::span<const std::string_view> sources);
  Kernel kernel(std::string_view source) { return kernels({&source, 1}).front(); }
  void launch(Kernel kernel, Grid grid, const Arguments& arguments);
  void multiply(const MatrixProduct& product);
  // Runs `work`, whose launches and products follow from `arguments` alone. Once it has come a few times with
  // the same ones, it is recorded, and the runtime starts all of it with one call, as a CUDA graph.
  void run_or_replay(Repeats& repeats, const Arguments& arguments, const std::function<void()>& work);
  // As Runtime::begin_step.
  void begin_step(std::span<const Index> earlier);
  void wait();

  // Sessions take turns, so that threads do not multiply the memory that a run takes.
  std::unique_lock<std::mutex> take_turn() { return std::unique_lock(turn_); }

 private:
  void check_library(Precision precision);

  std::unique_ptr<Runtime> runtime_;
  Tuning tuning_;
  Index capacity_;
  std::mutex turn_;

  mutable std::recursive_mutex mutex_;
  Index used_ = 0, idle_bytes_ = 0, blocks_freed_ = 0;
  // By size and then address, so that work which repeats gets the same blocks.
  std::set<std::pair<Index, Memory>> idle_;
  std::vector<std::pair<Block, std::weak_ptr<const void>>> dispensable_;
  std::map<std::string, Kernel, std::less<>> kernels_;
  std::array<bool, 2> library_checked_{};
  Traffic traffic_;
};

}  // namespace lossland::gpu
