#pragma once

#include <map>

#include "landscapes/backends/gpu/kernels/launches.hpp"

namespace lossland::gpu {

// An elementwise op as an expression in x, y and z.
std::string_view formula_of(Op op);

// How many of a thread's results are finished before the first of them is stored. A load cannot overtake a
// store, so that is all of them, unless the registers would overflow.
Index finished_together(const Code& finish, Index results);

// Writes the text of one kernel, in the language that CUDA C and OpenCL C share, and collects its arguments.
//
// T is the kernel's number type. Counters have the unsigned type U, and positions the signed type I. Both
// have 32 bits where that suffices, since a GPU takes several instructions for each operation on 64.
class KernelWriter {
 public:
  explicit KernelWriter(Precision precision) : precision_(precision) {}

  // The place among the kernel's arguments of a bank.
  Index slot_of(int bank);
  Index slots() const { return std::ssize(call_.banks); }
  Indices& table() { return call_.table; }

  // Notes that a counter or a position may get this large.
  void reach(Index size) { reach_ = std::max(reach_, size); }
  std::string pointer(Location location);
  std::string pointer(const Tensor& tensor);
  // With a run, the sum is that of its step j.
  std::string sum(const Digits& digits, const Run& run = {});
  // Statements that assign the code's value to `target`, for each step j of the run. Op::input reads `total`.
  std::string evaluate(const Code& code, const Run& run, std::string_view target,
                       std::string_view total = "");
  // Sets FINISH to statements that turn the value `total` into the code's value, and STORE to those that
  // store it. What the code puts elsewhere waits in between, in side[0 to SIDES - 1][slot + j].
  void set_finish(const Code& code, const Tensor& out, const Run& run, std::string_view total);

  // Replaces $NAME in the body.
  void set(const std::string& name, std::string text) { texts_["$" + name] = std::move(text); }
  void set(const std::string& name, Index number) { set(name, std::to_string(number)); }

  // The body sees `table`, `pass`, and bank0, bank1, ... for its call.
  KernelCall finish(std::string_view functions, std::string body, Index groups, Index threads = kGroup);
  // For a text that serves any table, and takes a fixed number of banks. The added ones are never read.
  void generalise(Index slots) {
    call_.banks.resize(slots, call_.banks.front());
    call_.table_is_in_memory = true;
  }

 private:
  // Statements that store `value`, for each step j of the run.
  std::string store(const Tensor& tensor, const Run& run, std::string_view value);
  // The address of an entry, and the condition that it exists, which is empty if it always does.
  std::pair<std::string, std::string> locate(const Tensor& tensor, const Run& run);

  Precision precision_;
  KernelCall call_;
  Index reach_ = 0;
  std::string pointers_;
  std::map<std::string, std::string, std::greater<>> texts_;
};

}  // namespace lossland::gpu
