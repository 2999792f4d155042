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

// The "any" functions take an address that may not be a multiple of the run's size.
constexpr const char* kRuns = R"(
typedef struct __attribute__((aligned(16))) { T at[4]; } Run;
FUNCTION Run zeros() { const Run made = {{0, 0, 0, 0}}; return made; }
FUNCTION Run load(GLOBAL const T* from) { return *(GLOBAL const Run*)from; }
FUNCTION void store(GLOBAL T* to, Run value) { *(GLOBAL Run*)to = value; }
FUNCTION Run load_any(GLOBAL const T* from) {
  if ((Bits)from % 16 == 0) return load(from);
  const Run made = {{from[0], from[1], from[2], from[3]}};
  return made;
}
FUNCTION void store_any(GLOBAL T* to, Run value) {
  to[0] = value.at[0]; to[1] = value.at[1]; to[2] = value.at[2]; to[3] = value.at[3];
}
)";
static_assert(kRun == 4);

bool moves_in(const Run& run, const Digit& digit) {
  return digit.place % run.length != 0 && std::ranges::count(run.counters, digit.counter) > 0;
}

std::string for_each_step(const Run& run, std::string_view body) {
  return fmt::format("\n#pragma unroll\nfor (int j = 0; j < {}; ++j) {{\n{}}}\n", run.length, body);
}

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

Spread spread_of(const Tensor& tensor, const Run& run) {
  const auto moves = [&](const Digit& digit) { return moves_in(run, digit); };
  bool is_contiguous = run.length == kRun;
  for (const DerivedLoop& loop : tensor.derived) {
    if (std::ranges::any_of(loop.digits, moves)) return Spread::scattered;
    is_contiguous = is_contiguous && loop.stride % kRun == 0;
  }
  if (std::ranges::any_of(tensor.is_second, moves)) return Spread::scattered;
  if (std::ranges::none_of(tensor.digits, moves)) return Spread::constant;
  for (const Digit& digit : tensor.digits) {
    is_contiguous =
        is_contiguous && (moves(digit) ? digit.place == 1 && digit.stride == 1 && digit.extent % kRun == 0
                                       : digit.stride % kRun == 0);
  }
  return is_contiguous ? Spread::contiguous : Spread::scattered;
}

Index finished_together(const Code& finish, Index results) {
  constexpr Index kFew = 16, kMany = 64;
  const bool is_crowded = results > kMany || std::ranges::count(finish, Op::put, &Operation::op) > 0;
  return is_crowded ? std::min(kFew, results) : results;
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

std::string KernelWriter::pointer(const Tensor& tensor) {
  std::string first = pointer(tensor.start);
  if (tensor.is_second.empty()) return first;
  return fmt::format("({} ? {} : {})", sum(tensor.is_second), pointer(tensor.second), first);
}

std::string KernelWriter::sum(const Digits& digits, const Run& run) {
  std::string text;
  Index span = 0;
  for (const Digit& digit : digits) {
    const std::string counter = digit.counter < kCounters ? std::string(kCounterNames[digit.counter])
                                                          : fmt::format("a{}", digit.counter - kCounters);
    text += text.empty() ? "(I)(" : " + (I)(";
    text += moves_in(run, digit) ? fmt::format("({} + j)", counter) : counter;
    if (digit.place != 1) text += fmt::format(" / {}", digit.place);
    if (!digit.is_highest) text += fmt::format(" % {}", digit.extent);
    text += digit.stride == 1 ? ")" : fmt::format(") * {}", digit.stride);
    span += digit.extent * std::abs(digit.stride);
  }
  reach(span);
  return text.empty() ? "0" : text;
}

std::pair<std::string, std::string> KernelWriter::locate(const Tensor& tensor, const Run& run) {
  std::string position = sum(tensor.digits, run), exists;
  for (const DerivedLoop& loop : tensor.derived) {
    const std::string scaled = fmt::format("(U)({} + {})", loop.offset, sum(loop.digits, run));
    exists += fmt::format("{}{} < {}", exists.empty() ? "" : " && ", scaled, loop.extent * loop.divisor);
    if (loop.divisor != 1) exists += fmt::format(" && {} % {} == 0", scaled, loop.divisor);
    position += fmt::format(" + (I)({} / {}) * {}", scaled, loop.divisor, loop.stride);
    reach(loop.extent * std::max(loop.divisor, std::abs(loop.stride)) * (1 + std::ssize(tensor.derived)));
  }
  return {fmt::format("{} + ({})", pointer(tensor), position), exists};
}

std::string KernelWriter::evaluate(const Code& code, const Run& run, std::string_view target,
                                   std::string_view total) {
  std::string before, each;
  Index sides = 0;
  for (std::size_t i = 0; i < code.size(); ++i) {
    const auto& [op, operands, source] = code[i];
    if (op == Op::input) {
      each += fmt::format("const T v{} = {};\n", i, total);
    } else if (op == Op::put) {
      each += fmt::format("const T v{} = side[{}][slot + j] = v{};\n", i, sides++, operands[0]);
    } else if (op != Op::view) {
      each += fmt::format("T v{}; {{ ", i);
      for (int k = 0; k < 3 && operands[k] >= 0; ++k)
        each += fmt::format("const T {} = v{}; ", "xyz"[k], operands[k]);
      each += fmt::format("v{} = {}; }}\n", i, formula_of(op));
    } else {
      const Spread spread = spread_of(source, run);
      const auto [address, exists] = locate(source, spread == Spread::scattered ? run : Run{});
      const std::string test = exists.empty() ? "true" : exists;
      if (spread == Spread::contiguous) {
        before += fmt::format("const Run r{} = {} ? load{}({}) : zeros();\n", i, test,
                              source.is_aligned() ? "" : "_any", address);
        each += fmt::format("const T v{0} = r{0}.at[j];\n", i);
      } else {
        (spread == Spread::constant ? before : each) +=
            fmt::format("const T v{} = {} ? *({}) : (T)0;\n", i, test, address);
      }
    }
  }
  each +=
      code.empty() ? fmt::format("{} = 0;\n", target) : fmt::format("{} = v{};\n", target, code.size() - 1);
  return "{\n" + before + for_each_step(run, each) + "}";
}

std::string KernelWriter::store(const Tensor& tensor, const Run& run, std::string_view value) {
  if (spread_of(tensor, run) != Spread::contiguous)
    return for_each_step(run, fmt::format("*({}) = {};\n", locate(tensor, run).first, value));
  return fmt::format("{{ Run stored;{}store{}({}, stored); }}",
                     for_each_step(run, fmt::format("stored.at[j] = {};\n", value)),
                     tensor.is_aligned() ? "" : "_any", locate(tensor, {}).first);
}

void KernelWriter::set_finish(const Code& code, const Tensor& out, const Run& run, std::string_view total) {
  set("FINISH", evaluate(code, run, total, total));
  std::string stores = store(out, run, total);
  Index sides = 0;
  for (const Operation& operation : code) {
    if (operation.op == Op::put)
      stores += store(operation.source, run, fmt::format("side[{}][slot + j]", sides++));
  }
  set("STORE", stores);
  set("SIDES", std::max<Index>(sides, 1));
}

KernelCall KernelWriter::finish(std::string_view functions, std::string body, Index groups, Index threads) {
  // In descending order, a name comes before those that it starts with.
  for (const auto& [name, text] : texts_) boost::replace_all(body, name, text);
  std::string parameters, banks, table = "GLOBAL const Long* const table = tables + first;";
  for (Index slot = 0; slot < slots(); ++slot) {
    parameters += fmt::format(",\n    GLOBAL T* memory{0}, Long start{0}, Long stride{0}", slot);
    banks +=
        fmt::format("  GLOBAL T* const bank{0} = memory{0} + (start{0} + (Long)CALL * stride{0});\n", slot);
  }
  // Every OpenCL device takes this many.
  constexpr Index kMostArguments = 128;
  if (3 * (1 + slots()) + std::ssize(call_.table) > kMostArguments) call_.table_is_in_memory = true;
  if (!call_.table_is_in_memory) {
    table = "const Long table[] = {";
    for (std::size_t i = 0; i < call_.table.size(); ++i) {
      parameters += fmt::format(", Long number{}", i);
      table += fmt::format("number{}, ", i);
    }
    table += "};";
  }
  const bool is_wide = reach_ > (Index{1} << 30);
  call_.source = fmt::format(
      "#undef GROUP\n#define GROUP {}\ntypedef {} T;\ntypedef {} I;\ntypedef {} U;{}{}\n"
      "KERNEL run(GLOBAL const Long* tables, Long first, Long pass{}) {{\n  {}\n{}{}{}}}\n",
      threads, precision_ == Precision::float32 ? "float" : "double", is_wide ? "Long" : "int",
      is_wide ? "Bits" : "unsigned", kRuns, functions, parameters, table, banks, pointers_, body);
  call_.groups = groups;
  call_.threads = threads;
  return std::move(call_);
}

}  // namespace lossland::gpu
