#include "landscapes/backends/gpu/kernels/writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cstdlib>
#include <stdexcept>

namespace lossland::gpu {
namespace {

constexpr std::array<std::string_view, kCounters> kCounterNames = {"result", "term", "flat",   "(U)pass",
                                                                   "split",  "row",  "column", "batch"};

}  // namespace

// A maximum keeps a NaN, which the languages' fmax would drop. PoCL's tanh never quite reaches 1, which
// would leave a saturated unit a slope.
std::string_view formula_of(Op op) {
  // clang-format off
  switch (op) {
    case Op::neg: return "-x";
    case Op::abs: return "fabs(x)";
    case Op::sign: return "x > 0 ? (T)1 : x < 0 ? (T)-1 : x";
    case Op::floor: return "floor(x)";
    case Op::round: return "rint(x)";
    case Op::exp: return "exp(x)";
    case Op::expm1: return "expm1(x)";
    case Op::log: return "log(x)";
    case Op::log1p: return "log1p(x)";
    case Op::sqrt: return "sqrt(x)";
    case Op::sin: return "sin(x)";
    case Op::cos: return "cos(x)";
    case Op::asin: return "asin(x)";
    case Op::acos: return "acos(x)";
    case Op::atan: return "atan(x)";
    case Op::tanh: return "fabs(x) > (sizeof(T) == 4 ? (T)9.1f : (T)19.1f) ? (x > 0 ? (T)1 : (T)-1) : tanh(x)";
    case Op::sigmoid: return "(x < 0 ? exp(-fabs(x)) : (T)1) / (1 + exp(-fabs(x)))";
    case Op::softplus: return "(x < 0 ? (T)0 : x) + log1p(exp(-fabs(x)))";
    case Op::erf: return "erf(x)";
    case Op::relu: return "x < 0 ? (T)0 : x";
    case Op::stop_gradient: return "x";
    case Op::add: return "x + y";
    case Op::sub: return "x - y";
    case Op::mul: return "x * y";
    case Op::div: return "x / y";
    case Op::pow: return "pow(x, y)";
    case Op::max: return "x > y || x != x ? x : y";
    case Op::min: return "x < y || x != x ? x : y";
    case Op::less: return "x < y ? (T)1 : (T)0";
    case Op::less_equal: return "x <= y ? (T)1 : (T)0";
    case Op::equal: return "x == y ? (T)1 : (T)0";
    case Op::gate: return "x > 0 ? y : (T)0";
    case Op::select: return "x != 0 ? y : z";
    default: throw std::logic_error("an operation is not elementwise");
  }
  // clang-format on
}

Index KernelWriter::slot_of(int bank) {
  const Index slot = std::ranges::find(call_.banks, bank) - call_.banks.begin();
  if (slot == slots()) call_.banks.push_back(bank);
  return slot;
}

std::string KernelWriter::pointer(Location location) {
  const std::size_t number = call_.table.size();
  call_.table.push_back(location.offset);
  pointers_ +=
      fmt::format("  GLOBAL T* const p{0} = bank{1} + table[{0}];\n", number, slot_of(location.bank));
  return fmt::format("p{}", number);
}

std::string KernelWriter::sum(const Digits& digits) {
  std::string text;
  Index span = 0;
  for (const Digit& digit : digits) {
    text += fmt::format("{}(I)({}", text.empty() ? "" : " + ", kCounterNames[digit.counter]);
    if (digit.place != 1) text += fmt::format(" / {}", digit.place);
    if (!digit.is_highest) text += fmt::format(" % {}", digit.extent);
    text += digit.stride == 1 ? ")" : fmt::format(") * {}", digit.stride);
    span += digit.extent * std::abs(digit.stride);
  }
  reach(span);
  return text.empty() ? "0" : text;
}

std::string KernelWriter::element(const Tensor& tensor) {
  std::string position = sum(tensor.digits), exists;
  for (const DerivedLoop& loop : tensor.derived) {
    const std::string scaled = fmt::format("(U)({} + {})", loop.offset, sum(loop.digits));
    exists += fmt::format("{}{} < {}", exists.empty() ? "" : " && ", scaled, loop.extent * loop.divisor);
    if (loop.divisor != 1) exists += fmt::format(" && {} % {} == 0", scaled, loop.divisor);
    position += fmt::format(" + (I)({} / {}) * {}", scaled, loop.divisor, loop.stride);
    reach(loop.extent * std::max(loop.divisor, std::abs(loop.stride)) * (1 + std::ssize(tensor.derived)));
  }
  const std::string entry = fmt::format("{}[{}]", pointer(tensor.start), position);
  return exists.empty() ? entry : fmt::format("({} ? {} : (T)0)", exists, entry);
}

std::string KernelWriter::statements(const Code& code) {
  std::string text;
  for (int i = 0; const Operation& operation : code) {
    if (operation.op == Op::view || operation.op == Op::input) {
      text += fmt::format("const T v{} = {};\n", i++,
                          operation.op == Op::view ? element(operation.source) : "total");
      continue;
    }
    text += fmt::format("T v{}; {{ ", i);
    for (int k = 0; k < 3 && operation.operands[k] >= 0; ++k)
      text += fmt::format("const T {} = v{}; ", "xyz"[k], operation.operands[k]);
    text += fmt::format("v{} = {}; }}\n", i++, formula_of(operation.op));
  }
  return text + (code.empty() ? "const T value = 0;" : fmt::format("const T value = v{};", code.size() - 1));
}

KernelCall KernelWriter::finish(std::string_view functions, std::string body, Index groups, Index passes) {
  // In descending order, a name comes before those that it starts with.
  for (const auto& [name, text] : texts_) boost::replace_all(body, name, text);
  std::string parameters, banks;
  for (Index slot = 0; slot < slots(); ++slot) {
    parameters += fmt::format(",\n    GLOBAL T* memory{0}, Long start{0}, Long stride{0}", slot);
    banks +=
        fmt::format("  GLOBAL T* const bank{0} = memory{0} + (start{0} + (Long)CALL * stride{0});\n", slot);
  }
  const bool is_wide = reach_ > (Index{1} << 30);
  call_.source = fmt::format(
      "typedef {} T;\ntypedef {} I;\ntypedef {} U;\n{}\n"
      "KERNEL run(GLOBAL const Long* tables, Long first, Long pass{}) {{\n"
      "  GLOBAL const Long* const table = tables + first;\n{}{}{}}}\n",
      precision_ == Precision::float32 ? "float" : "double", is_wide ? "Long" : "int",
      is_wide ? "Bits" : "unsigned", functions, parameters, banks, pointers_, body);
  call_.groups = groups;
  call_.passes = passes;
  return std::move(call_);
}

}  // namespace lossland::gpu
