#include "tools/run/process_memory.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <string>

namespace lossland {
namespace {

// 0 where there is no /proc.
Index status_bytes(std::string_view key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) << 10;
  }
  return 0;
}

// glibc maps blocks above a threshold by themselves, so freeing one gives it back at once. It raises that
// threshold to 32 MiB, and keeps twice as much at the top of each thread's heap.
void set_slack([[maybe_unused]] Index bytes) {
#ifdef __GLIBC__
  const int threshold = static_cast<int>(std::max(bytes / 4, Index{256} << 10));
  mallopt(M_MMAP_THRESHOLD, threshold);
  mallopt(M_TRIM_THRESHOLD, 2 * threshold);
#endif
}

std::atomic<bool> claimed = false;

}  // namespace

void claim_process() { claimed = true; }

bool process_is_claimed() { return claimed; }

Index resident_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  return status_bytes("VmRSS:");
}

Index peak_memory() { return status_bytes("VmHWM:"); }

AllocatorSlack::AllocatorSlack(Index bytes) : changed_(bytes < kUsual) {
  if (changed_) set_slack(bytes);
}

AllocatorSlack::~AllocatorSlack() {
  if (changed_) set_slack(kUsual);
}

}  // namespace lossland
