#pragma once

#include <map>

#include "landscapes/backends/gpu/kernels/launches.hpp"

namespace lossland::gpu {

// An elementwise op as an expression in x, y and z.
std::string_view formula_of(Op op);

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
  std::string sum(const Digits& digits);
  std::string element(const Tensor& tensor);
  // Statements that leave the code's value in `value`.
  std::string statements(const Code& code);

  // Replaces $NAME in the body.
  void set(const std::string& name, std::string text) { texts_["$" + name] = std::move(text); }
  void set(const std::string& name, Index number) { set(name, std::to_string(number)); }

  // The body sees `table`, `pass`, and bank0, bank1, ... for its call.
  KernelCall finish(std::string_view functions, std::string body, Index groups, Index passes = 1);
  // Adds banks that are never read, for a text that takes a fixed number.
  void pad_slots(Index count) { call_.banks.resize(count, call_.banks.front()); }

 private:
  Precision precision_;
  KernelCall call_;
  Index reach_ = 0;
  std::string pointers_;
  std::map<std::string, std::string, std::greater<>> texts_;
};

}  // namespace lossland::gpu
