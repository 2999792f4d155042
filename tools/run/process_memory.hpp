#pragma once

#include "landscapes/core/shape.hpp"

// What the operating system and the allocator say of this process's memory, in bytes.
namespace lossland {

// Says that the process runs one command and nothing else, so that all its memory counts. Otherwise it is a
// host's, such as Python's, and only what a command adds counts.
void claim_process();
bool process_is_claimed();

// The resident size now, once freed memory has been handed back, and its peak so far.
Index resident_memory();
Index peak_memory();

// While it lives, the allocator holds on to no more than about `bytes` of freed memory in each thread.
class AllocatorSlack {
 public:
  // What it may hold if left alone.
  static constexpr Index kUsual = Index{128} << 20;

  explicit AllocatorSlack(Index bytes);
  ~AllocatorSlack();
  AllocatorSlack(const AllocatorSlack&) = delete;
  AllocatorSlack& operator=(const AllocatorSlack&) = delete;

 private:
  bool changed_;
};

}  // namespace lossland
