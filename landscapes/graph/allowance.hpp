#pragma once

#include "landscapes/core/error.hpp"
#include "landscapes/core/shape.hpp"

namespace lossland::graph {

// Loops, functions, nested models and recurrent steps count each time that they run, and so do the primitives
// that each operation is made of.
inline constexpr Index kMaxModelOperations = 1'000'000;
// Of the ranges, masks, index tables and other constants that a file has computed, not those that it stores.
inline constexpr Index kMaxComputedNumbers = Index{1} << 27;

// A refusal that no other shape of the inputs would avoid.
class PastLimit : public InputError {
 public:
  using InputError::InputError;
};

// A few bytes of a file can ask for any amount of work. While an Allowance exists, the work that this thread
// announces is added up, and PastLimit is thrown before that which would pass a limit. Without one, nothing
// is.
class Allowance {
 public:
  Allowance();
  ~Allowance();
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;

  static void spend_operations(Index count);
  // Refuses now what spend_operations() would later.
  static void expect_operations(Index count);
  static void spend_numbers(double count);
  // For work that is optional: whether half of the numbers would be left after it.
  static bool can_spare_numbers(double count);

 private:
  Allowance* outer_;
  Index operations_ = 0;
  double numbers_ = 0;
};

}  // namespace lossland::graph
