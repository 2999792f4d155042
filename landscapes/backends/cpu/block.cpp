#include "landscapes/backends/cpu/block.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <new>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/spare_memory.hpp"

namespace lossland::cpu {
namespace {

// The allocator is quicker than the pool for blocks up to kTinyBlock, and needs no lock.
constexpr std::size_t kCacheLine = 64, kTinyBlock = 512;
constexpr std::size_t kLargeBlock = std::size_t{16} << 20, kMaxIdleBytes = std::size_t{2} << 30,
                      kMaxIdleBlocks = 256;
// Kernels take small blocks of several sizes in turn, which every thread is given room for.
constexpr std::size_t kIdleBytesPerThread = std::size_t{2} << 20;

class Pool {
 public:
  // Never destroyed: a thread may return a block while the process exits.
  static Pool& instance() {
    static Pool& pool = *new Pool;
    return pool;
  }

  void* take(std::size_t bytes, int taker) {
    {
      const std::lock_guard lock(mutex_);
      // The one that this thread took last is the most likely to be in its caches.
      const auto fits = [&](const Idle& block) { return block.bytes == bytes; };
      const auto is_own = [&](const Idle& block) { return fits(block) && block.taker == taker; };
      auto found = std::find_if(idle_.rbegin(), idle_.rend(), is_own);
      if (found == idle_.rend()) found = std::find_if(idle_.rbegin(), idle_.rend(), fits);
      if (found != idle_.rend()) {
        void* memory = found->memory;
        idle_.erase(std::next(found).base());
        idle_bytes_ -= bytes;
        return memory;
      }
      // The work has changed, and idle blocks must not add to its peak.
      const auto room = static_cast<std::size_t>(unlent_memory()) + thread_count() * kIdleBytesPerThread;
      trim(bytes >= kLargeBlock ? std::min(room, kLargeBlock) : room);
    }
    void* memory = nullptr;
    if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : kCacheLine, bytes) != 0)
      throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (bytes >= kHugePage) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
  }

  void give(void* memory, std::size_t bytes, int taker) {
    const std::lock_guard lock(mutex_);
    idle_.push_back({memory, bytes, taker});
    idle_bytes_ += bytes;
    trim(kMaxIdleBytes);
  }

  void release() {
    const std::lock_guard lock(mutex_);
    trim(0);
  }

 private:
  struct Idle {
    void* memory;
    std::size_t bytes;
    int taker;
  };

  void trim(std::size_t most_bytes) {
    for (; idle_bytes_ > most_bytes || idle_.size() > kMaxIdleBlocks; idle_.pop_front()) {
      std::free(idle_.front().memory);
      idle_bytes_ -= idle_.front().bytes;
    }
  }

  std::mutex mutex_;
  std::deque<Idle> idle_;
  std::size_t idle_bytes_ = 0;
};

}  // namespace

Block::Block(Index bytes) {
  if (bytes == 0) return;
  const auto size = static_cast<std::size_t>(round_up(bytes, kCacheLine));
  if (size <= kTinyBlock) {
    memory_ = {operator new (size, std::align_val_t{kCacheLine}), Recycle{size, 0}};
  } else {
    const int taker = thread_number();
    memory_ = {Pool::instance().take(size, taker), Recycle{size, taker}};
  }
}

void Block::Recycle::operator()(void* memory) const {
  bytes <= kTinyBlock ? operator delete (memory, std::align_val_t{kCacheLine})
                      : Pool::instance().give(memory, bytes, taker);
}

void release_idle_blocks() { Pool::instance().release(); }

}  // namespace lossland::cpu
