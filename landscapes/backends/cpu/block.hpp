#pragma once

#include <cstddef>
#include <memory>

#include "landscapes/core/shape.hpp"

namespace lossland::cpu {

// Blocks of this size and above ask the system for huge pages.
inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Uninitialised memory aligned for any vector. Freed blocks are reused, since a fresh
// one costs a page fault per page on every call.
class Block {
 public:
  Block() = default;
  explicit Block(Index bytes);

  template <class T>
  static Block of(Index count) {
    return Block(count * static_cast<Index>(sizeof(T)));
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(memory_.get());
  }
  explicit operator bool() const { return memory_ != nullptr; }

 private:
  struct Recycle {
    std::size_t bytes;
    // The thread that took it.
    int taker;
    void operator()(void* memory) const;
  };
  std::unique_ptr<void, Recycle> memory_{nullptr, Recycle{0, 0}};
};

// Frees the blocks that wait to be reused.
void release_idle_blocks();

}  // namespace lossland::cpu
