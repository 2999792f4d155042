#include "landscapes/core/spare_memory.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <mutex>
#include <set>
#include <utility>

#include "landscapes/core/parallel.hpp"

namespace lossland {
namespace {

constexpr Index kUnlimited = std::numeric_limits<Index>::max();

struct Ledger {
  // Never destroyed: a thread may end a loan while the process exits.
  static Ledger& instance() {
    static Ledger& ledger = *new Ledger;
    return ledger;
  }

  Index unlent() const { return task_bytes.empty() ? kUnlimited : std::max<Index>(offered - lent, 0); }

  std::mutex mutex;
  Index offered = 0, lent = 0;
  // One for each offer.
  std::multiset<Index> task_bytes;
};

Index bytes_of_a_task() {
  Ledger& ledger = Ledger::instance();
  const std::lock_guard lock(ledger.mutex);
  return ledger.task_bytes.empty() ? 0 : *ledger.task_bytes.rbegin();
}

}  // namespace

SpareMemory::SpareMemory(Index bytes, Index task_bytes) : bytes_(bytes), task_bytes_(task_bytes) {
  Ledger& ledger = Ledger::instance();
  const std::lock_guard lock(ledger.mutex);
  ledger.task_bytes.insert(task_bytes);
  ledger.offered += bytes;
}

SpareMemory::~SpareMemory() {
  Ledger& ledger = Ledger::instance();
  const std::lock_guard lock(ledger.mutex);
  ledger.task_bytes.erase(ledger.task_bytes.find(task_bytes_));
  ledger.offered -= bytes_;
}

Loan::Loan(Index each, Index wanted, Index leaving) : count_(std::max<Index>(wanted, 0)) {
  if (each == 0 || count_ == 0) return;
  Ledger& ledger = Ledger::instance();
  const std::lock_guard lock(ledger.mutex);
  // What was granted without an offer is not the concern of a job that makes one later.
  if (ledger.task_bytes.empty()) return;
  each_ = each;
  count_ = std::clamp<Index>((ledger.unlent() - leaving) / each, 0, count_);
  ledger.lent += each_ * count_;
}

Loan::~Loan() {
  if (each_ * count_ == 0) return;
  Ledger& ledger = Ledger::instance();
  const std::lock_guard lock(ledger.mutex);
  ledger.lent -= each_ * count_;
}

Loan::Loan(Loan&& other) noexcept : each_(other.each_), count_(std::exchange(other.count_, 0)) {}

Loan& Loan::operator=(Loan&& other) noexcept {
  std::swap(each_, other.each_);
  std::swap(count_, other.count_);
  return *this;
}

Index unlent_memory() {
  Ledger& ledger = Ledger::instance();
  const std::lock_guard lock(ledger.mutex);
  return ledger.unlent();
}

void parallel_tasks(Index count, const std::function<void(Index)>& body, Index most) {
  const Index threads = thread_count();
  const Loan further(bytes_of_a_task(), std::min({count, threads, most > 0 ? most : threads}) - 1);
  std::atomic<Index> next = 0;
  parallel_for(1 + further.count(), [&](Index /*worker*/) {
    try {
      for (Index task = next++; task < count; task = next++) body(task);
    } catch (...) {
      next = count;
      throw;
    }
  });
}

}  // namespace lossland
