// The kernel of every elementwise step, copy and reduction, and of products too small for a kernel of their
// own.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "landscapes/backends/gpu/kernels/writer.hpp"

namespace lossland::gpu {
namespace {

constexpr const char* kLoop = R"(
  const U thread = LOCAL_ID, lanes = $LANES, splits = $SPLITS, per_group = GROUP / lanes;
  const U lane = $ADJACENT ? thread % lanes : thread / per_group;
  const U split = (U)GROUP_ID % splits;
  const U result =
      ((U)GROUP_ID / splits * per_group + ($ADJACENT ? thread / lanes : thread % per_group)) * $RESULT_RUN;
  T totals[$RESULT_RUN], values[$RESULT_RUN * $TERM_RUN];
  for (int j = 0; j < $RESULT_RUN; ++j) totals[j] = $MAXIMUM ? -INFINITY : 0;
#if $HAS_TERMS
  if (result < $RESULTS) {
#pragma unroll $UNROLL
    for (U done = 0; done < $TERMS; done += splits * lanes * $TERM_RUN) {
      const U term = done + (split * lanes + lane) * $TERM_RUN, flat = $FLAT;
      if ($IS_RAGGED && term >= $TERMS) break;
      $TERM
      for (int j = 0; j < $RESULT_RUN * $TERM_RUN; ++j)
        totals[j % $RESULT_RUN] = combined($MAXIMUM, totals[j % $RESULT_RUN], values[j]);
    }
  }
#endif
#if $HAS_LANES
  SHARED T exchange[$RESULT_RUN][GROUP];
  for (U apart = lanes / 2; apart > 0; apart /= 2) {
    if (lane >= apart && lane < 2 * apart) {
      for (int j = 0; j < $RESULT_RUN; ++j) exchange[j][thread] = totals[j];
    }
    BARRIER;
    if (lane < apart) {
      for (int j = 0; j < $RESULT_RUN; ++j)
        totals[j] = combined($MAXIMUM, totals[j], exchange[j][thread + apart * ($ADJACENT ? 1 : per_group)]);
    }
  }
#endif
  if (lane == 0 && result < $RESULTS) {
    const U term = 0, flat = $FLAT, slot = 0;
    T side[$SIDES][$RESULT_RUN];
    $FINISH
    $STORE
  }
)";

std::string combining_function() {
  return fmt::format("FUNCTION T combined(bool maximum, T x, T y) {{ return maximum ? ({}) : x + y; }}\n",
                     formula_of(Op::max));
}

// The same loop with all of its description in the table. Lists start with their length.
//   digits:  counter, place, extent and stride of each
//   tensor:  slot, offset, digits, then derived loops as offset, divisor, extent, stride, digits
//   code:    op and three operands of each; a load or store has the place of its tensor as the third
constexpr Index kSlots = 8, kMostOperations = 96;
constexpr const char* kInterpreter = R"(
typedef GLOBAL const Long* Table;
#define COUNTERS U result, U term, U flat, U pass, U split
#define HERE result, term, flat, (U)pass, split
#define BANKS GLOBAL T* bank0, GLOBAL T* bank1, GLOBAL T* bank2, GLOBAL T* bank3, \
              GLOBAL T* bank4, GLOBAL T* bank5, GLOBAL T* bank6, GLOBAL T* bank7
#define ALL_BANKS bank0, bank1, bank2, bank3, bank4, bank5, bank6, bank7

FUNCTION Long sum_of(Table digits, COUNTERS) {
  Long sum = 0;
  for (Table digit = digits + 1; digit != digits + 1 + 4 * digits[0]; digit += 4) {
    const Long which = digit[0];
    const U counter = which == 0 ? result : which == 1 ? term : which == 2 ? flat : which == 3 ? pass : split;
    sum += (Long)(counter / (U)digit[1] % (U)digit[2]) * digit[3];
  }
  return sum;
}

FUNCTION GLOBAL T* address_of(Table tensor, BANKS, COUNTERS) {
  const Long slot = tensor[0];
  GLOBAL T* const bank = slot == 0 ? bank0 : slot == 1 ? bank1 : slot == 2 ? bank2 : slot == 3 ? bank3
                       : slot == 4 ? bank4 : slot == 5 ? bank5 : slot == 6 ? bank6 : bank7;
  return bank + (tensor[1] + sum_of(tensor + 2, HERE));
}

FUNCTION T entry_of(Table tensor, BANKS, COUNTERS) {
  Table loop = tensor + 3 + 4 * tensor[2];
  Long further = 0;
  for (Long left = *loop++; left > 0; --left, loop += 5 + 4 * loop[4]) {
    const Long scaled = loop[0] + sum_of(loop + 4, HERE), index = scaled / loop[1];
    if (scaled < 0 || index >= loop[2] || index * loop[1] != scaled) return 0;
    further += index * loop[3];
  }
  return address_of(tensor, ALL_BANKS, HERE)[further];
}

FUNCTION T interpret(Table table, Table code, T total, BANKS, COUNTERS) {
  T values[MOST_OPERATIONS], value = 0;
  for (Long i = 0; i < code[0]; ++i) {
    Table operation = code + 1 + 4 * i;
    value = operation[0] == LOAD    ? entry_of(table + operation[3], ALL_BANKS, HERE)
          : operation[0] == STORE ? (*address_of(table + operation[3], ALL_BANKS, HERE) = values[operation[1]])
          : operation[0] == TOTAL ? total
          : apply((int)operation[0], values[operation[1]], values[operation[2]], values[operation[3]]);
    values[i] = value;
  }
  return value;
}
)";
static_assert(kResult == 0 && kTerm == 1 && kFlat == 2 && kPass == 3 && kSplit == 4);

const std::string& interpreter_functions() {
  static const std::string text = [] {
    std::string cases;
    for (int op = static_cast<int>(Op::neg); op <= static_cast<int>(Op::select); ++op)
      cases += fmt::format("    case {}: return {};\n", op, formula_of(static_cast<Op>(op)));
    return fmt::format(
        "#define MOST_OPERATIONS {}\n#define LOAD {}\n#define STORE {}\n#define TOTAL {}\n{}"
        "FUNCTION T apply(int op, T x, T y, T z) {{\n  switch (op) {{\n{}  }}\n  return 0;\n}}\n{}",
        kMostOperations, static_cast<int>(Op::view), static_cast<int>(Op::put), static_cast<int>(Op::input),
        combining_function(), cases, kInterpreter);
  }();
  return text;
}

// Each function appends to the table, and returns the place of what it has appended.
class Encoder {
 public:
  explicit Encoder(KernelWriter& writer) : writer_(writer), table_(writer.table()) {}

  Index operator()(const Digits& digits) {
    const Index at = append({std::ssize(digits)});
    for (const Digit& digit : digits) append({digit.counter, digit.place, digit.extent, digit.stride});
    return at;
  }

  Index operator()(const Tensor& tensor) {
    const Index at = append({writer_.slot_of(tensor.start.bank), tensor.start.offset});
    (*this)(tensor.digits);
    append({std::ssize(tensor.derived)});
    for (const DerivedLoop& loop : tensor.derived) {
      append({loop.offset, loop.divisor, loop.extent, loop.stride});
      (*this)(loop.digits);
    }
    return at;
  }

  Index operator()(const Code& code) {
    Indices words = {std::ssize(code)};
    for (const auto& [op, operands, source] : code) {
      words.insert(words.end(), {static_cast<Index>(op), operands[0], std::max(operands[1], 0),
                                 has_tensor(op) ? (*this)(source) : std::max(operands[2], 0)});
    }
    return append(words);
  }

 private:
  Index append(const Indices& words) {
    table_.insert(table_.end(), words.begin(), words.end());
    return std::ssize(table_) - std::ssize(words);
  }

  KernelWriter& writer_;
  Indices& table_;
};

bool can_be_interpreted(const Loop& loop) {
  std::set<int> banks = {loop.out.start.bank};
  for (const Code* code : {&loop.term, &loop.finish}) {
    if (std::ssize(*code) > kMostOperations) return false;
    for (const Operation& operation : *code) {
      if (has_tensor(operation.op)) banks.insert(operation.source.start.bank);
    }
  }
  return std::ssize(banks) <= kSlots;
}

}  // namespace

KernelCall generate(const Loop& loop, Precision precision, Index own_kernel_work) {
  const Index work = loop.results * std::max<Index>(loop.terms, 1) * loop.passes;
  const bool is_interpreted = work < own_kernel_work && can_be_interpreted(loop);
  const Index run = is_interpreted ? 1 : loop.run;
  const Run results{loop.terms_adjacent ? 1 : run, {kResult, kFlat}},
      terms{loop.terms_adjacent ? run : 1, {kTerm, kFlat}};
  const Index groups = ceil_div(loop.results / results.length, kGroup / loop.lanes) * loop.splits;
  KernelWriter writer(precision);
  const auto set = [&](const std::string& name, Index number) {
    if (!is_interpreted) return writer.set(name, number);
    writer.set(name, fmt::format("(U)table[{}]", writer.table().size()));
    writer.table().push_back(number);
  };
  set("RESULTS", loop.results);
  set("TERMS", loop.terms);
  set("LANES", loop.lanes);
  set("SPLITS", loop.splits);
  set("ADJACENT", loop.terms_adjacent);
  set("MAXIMUM", loop.maximum);
  writer.set("HAS_TERMS", is_interpreted || loop.terms > 0);
  writer.set("HAS_LANES", is_interpreted || loop.lanes > 1);
  writer.set("RESULT_RUN", results.length);
  writer.set("TERM_RUN", terms.length);
  writer.set("IS_RAGGED", is_interpreted || loop.terms % (loop.splits * loop.lanes * terms.length) != 0);
  // The loads of several terms are then under way at once.
  writer.set("UNROLL", is_interpreted ? 1 : 4);
  writer.reach(std::max(loop.results, loop.terms));
  if (!is_interpreted) {
    writer.set("FLAT", writer.sum(loop.flat));
    writer.set("TERM", writer.evaluate(loop.term, loop.terms_adjacent ? terms : results, "values[j]"));
    writer.set_finish(loop.finish, loop.out, results, "totals[j]");
    return writer.finish(combining_function(), kLoop, groups);
  }

  // The places of the four parts follow the six numbers above.
  Indices& table = writer.table();
  table.resize(10);
  Encoder encode(writer);
  const std::array places = {encode(loop.flat), encode(loop.term), encode(loop.finish), encode(loop.out)};
  std::ranges::copy(places, table.begin() + 6);
  writer.set("FLAT", "(U)sum_of(table + table[6], result, term, 0, (U)pass, split)");
  writer.set("TERM", "values[0] = interpret(table, table + table[7], 0, ALL_BANKS, HERE);");
  writer.set("FINISH", "values[0] = interpret(table, table + table[8], totals[0], ALL_BANKS, HERE);");
  writer.set("STORE", "*address_of(table + table[9], ALL_BANKS, HERE) = values[0];");
  writer.set("SIDES", 1);
  writer.generalise(kSlots);
  return writer.finish(interpreter_functions(), kLoop, groups);
}

}  // namespace lossland::gpu
