#pragma once

#include <functional>

#include "landscapes/core/shape.hpp"

// The memory that a job does not need, from which all that only makes it faster is borrowed: kept results,
// further workers, more work in one pass. No result may depend on what a loan grants.
namespace lossland {

// Offers `bytes` to the whole process while it lives. Offers add up. Without any, every loan is granted.
class SpareMemory {
 public:
  // `task_bytes` is what each further task of parallel_tasks() holds.
  SpareMemory(Index bytes, Index task_bytes);
  ~SpareMemory();
  SpareMemory(const SpareMemory&) = delete;
  SpareMemory& operator=(const SpareMemory&) = delete;

 private:
  Index bytes_, task_bytes_;
};

// Room for up to `wanted` things of `each` bytes, as far as that leaves `leaving` bytes to later loans.
class Loan {
 public:
  Loan() = default;
  Loan(Index each, Index wanted, Index leaving = 0);
  ~Loan();
  Loan(Loan&& other) noexcept;
  Loan& operator=(Loan&& other) noexcept;

  Index count() const { return count_; }

 private:
  Index each_ = 0, count_ = 0;
};

// What is offered and not lent.
Index unlent_memory();

// parallel_for() over tasks that hold much memory: starts them in order, at most `most` at once (0 for one
// on each thread), and fewer if the memory is not there. After an exception no further task starts.
void parallel_tasks(Index count, const std::function<void(Index)>& body, Index most = 0);

}  // namespace lossland
