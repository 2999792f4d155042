#include "landscapes/backends/cpu/plans/map_code.hpp"

#include <algorithm>
#include <optional>
#include <stdexcept>

namespace lossland::cpu {
namespace {

// The action for an operation whose first operand is in the accumulator, and for one whose second is.
std::optional<Action> action_for(Op op, bool second_held = false) {
  switch (op) {
    case Op::add:
      return Action::add;
    case Op::sub:
      return second_held ? Action::subtract_from : Action::subtract;
    case Op::mul:
      return Action::multiply;
    case Op::div:
      return second_held ? std::nullopt : std::optional(Action::divide);
    case Op::max:
      return Action::max;
    case Op::min:
      return Action::min;
    case Op::sqrt:
      return Action::root;
    case Op::less:
      return second_held ? Action::greater : Action::less;
    case Op::equal:
      return Action::equal;
    case Op::gate:
      return second_held ? Action::gate : Action::admit;
    case Op::select:
      return Action::choose;
    case Op::neg:
      return Action::negate;
    case Op::relu:
      return Action::relu;
    case Op::exp:
      return Action::exp;
    case Op::tanh:
      return Action::tanh;
    case Op::sigmoid:
      return Action::sigmoid;
    case Op::erf:
      return Action::erf;
    default:
      return std::nullopt;
  }
}

bool is_square(const Instruction& instruction) {
  return instruction.op == Op::mul && instruction.operands[0] == instruction.operands[1];
}

class Translator {
 public:
  Translator(const MapStep& step, std::vector<Spacing> places, bool whole_vectors)
      : code_(step.code),
        places_(std::move(places)),
        first_temporary_(static_cast<int>(places_.size())),
        whole_vectors_(whole_vectors) {
    const std::vector<MapResult> results = step.results();
    int place = static_cast<int>(results.size());
    for (const Instruction& instruction : code_) {
      values_.push_back({instruction.op == Op::view ? place++ : kNone});
      for (const int operand : instruction.operands) {
        if (operand >= 0) ++values_[operand].reads;
      }
      if (is_square(instruction)) --values_[instruction.operands[0]].reads;
    }
    for (const MapResult& result : results) ++values_[result.value].reads;
    if (results.size() == 1 && step.combine == Combine::store && places_[0] == Spacing::dense &&
        is_call(results[0].value)) {
      call(results[0].value, 0);
    } else {
      write(results, step.combine);
    }
  }

  MapCode take() {
    if (result_.passes.back().chain.empty()) result_.passes.pop_back();
    return std::move(result_);
  }

 private:
  static constexpr int kNone = -1;

  struct Value {
    int place = kNone, reads = 0;
  };

  bool is_call(int id) const {
    const std::optional<Action> action = action_for(code_[id].op);
    return action ? *action >= Action::exp && !whole_vectors_ : code_[id].op != Op::view;
  }
  bool is_stored(int id) const {
    return values_[id].place != kNone && places_[values_[id].place] != Spacing::irregular;
  }

  bool goes_to_memory(int id) const { return is_stored(id) || code_[id].op == Op::view || is_call(id); }
  bool is_scalar(int id) const { return is_stored(id) && places_[values_[id].place] == Spacing::scalar; }

  void link(Action action, int x, int y = 0) {
    if (std::ssize(result_.passes.back().chain) == kMostLinks)
      throw std::logic_error("a map step is too long");
    result_.passes.back().chain.push_back(
        {static_cast<std::uint16_t>(opcode(action, places_[x] == Spacing::scalar)),
         static_cast<std::uint16_t>(x), static_cast<std::uint16_t>(y)});
  }

  int temporary() {
    if (idle_.empty()) {
      places_.push_back(Spacing::dense);
      return first_temporary_ + result_.temporaries++;
    }
    const int place = idle_.back();
    idle_.pop_back();
    return place;
  }

  void end_pass(Op op, std::array<int, 2> operands, int result) {
    result_.passes.back() = {std::move(result_.passes.back().chain), op, operands, result};
    result_.passes.emplace_back();
    held_ = kNone;
  }

  void use(int id) {
    if (--values_[id].reads == 0 && values_[id].place >= first_temporary_) idle_.push_back(values_[id].place);
  }

  void store_held() { link(Action::store, values_[held_].place = temporary()); }

  // Computes a value unless it is known, and leaves it in memory.
  int stored(int id) {
    if (is_stored(id)) return values_[id].place;
    if (code_[id].op == Op::view) {
      const int copy = temporary();
      end_pass(Op::view, {values_[id].place, 0}, copy);
      values_[id].place = copy;
    } else if (is_call(id)) {
      call(id, kNone);
    } else {
      hold(id);
      if (!is_stored(id)) store_held();
    }
    return values_[id].place;
  }

  void call(int id, int result) {
    std::array<int, 2> places{};
    std::vector<int> copies;
    for (int i = 0; i < 2; ++i) {
      const int operand = code_[id].operands[i];
      places[i] = operand < 0 ? places[0] : stored(operand);
      if (places_[places[i]] == Spacing::dense) continue;
      hold(operand);
      link(Action::store, places[i] = copies.emplace_back(temporary()));
    }
    idle_.insert(idle_.end(), copies.begin(), copies.end());
    for (const int operand : code_[id].operands) {
      if (operand >= 0) use(operand);
    }
    end_pass(code_[id].op, places, values_[id].place = result == kNone ? temporary() : result);
  }

  // A product that only one sum reads, and whose factors are in memory.
  bool is_fusable_product(int id) const {
    const auto [x, y, z] = code_[id].operands;
    if (code_[id].op != Op::mul || x == y || values_[id].reads > 1 || is_stored(id)) return false;
    return goes_to_memory(x) && goes_to_memory(y) && !(is_scalar(x) && is_scalar(y));
  }

  bool add_product(int sum, int product) {
    if (!is_fusable_product(product)) return false;
    auto [x, y, z] = code_[product].operands;
    if (is_scalar(y)) std::swap(x, y);
    const int first = stored(x), second = stored(y);
    hold(sum);
    link(Action::add_product, first, second);
    for (const int id : {sum, x, y}) use(id);
    return true;
  }

  void choose(int condition, int first, int second) {
    const int x = stored(first);
    int y = stored(second);
    const bool copies = is_scalar(second);
    if (copies) {
      hold(second);
      link(Action::store, y = temporary());
    }
    hold(condition);
    link(Action::choose, x, y);
    if (copies) idle_.push_back(y);
    use(first);
    use(second);
  }

  void compute(int id) {
    const Op op = code_[id].op;
    const auto [x, y, z] = code_[id].operands;
    if (op == Op::add && !code_[id].repeated && (add_product(x, y) || add_product(y, x))) return;
    if (y < 0 || is_square(code_[id])) {
      hold(x);
      link(y < 0 ? action_for(op).value() : Action::square, 0);
    } else if (op == Op::select) {
      choose(x, y, z);
    } else {
      const bool second_held = action_for(op, true) && is_stored(x) && (!is_stored(y) || held_ == y);
      const int other = stored(second_held ? x : y);
      hold(second_held ? y : x);
      link(action_for(op, second_held).value(), other);
      use(y);
    }
    use(x);
  }

  // Computes a value unless it is known, and leaves it in the accumulator.
  void hold(int id) {
    if (held_ == id) return;
    if (goes_to_memory(id)) {
      link(Action::load, stored(id));
      held_ = id;
      return;
    }
    compute(id);
    held_ = id;
    if (values_[id].reads > 1) store_held();
  }

  // A result may replace an operand, so values wait in temporaries until nothing more is to be read.
  void write(const std::vector<MapResult>& results, Combine combine) {
    const int last = static_cast<int>(results.size()) - 1;
    for (int i = 0; i < last; ++i) {
      const int value = results[i].value;
      if (values_[value].place < first_temporary_) hold(value);
      if (values_[value].place < first_temporary_) store_held();
    }
    const Action action = combine == Combine::store ? Action::store
                          : combine == Combine::add ? Action::add_to
                                                    : Action::max_to;
    for (int i = last; i >= 0; --i) {
      hold(results[i].value);
      link(action, i);
    }
  }

  const std::vector<Instruction>& code_;
  std::vector<Spacing> places_;
  int first_temporary_;
  bool whole_vectors_;
  std::vector<Value> values_;
  std::vector<int> idle_;
  int held_ = kNone;
  MapCode result_{{MapPass{}}};
};

}  // namespace

MapCode translate(const MapStep& step, const std::vector<Spacing>& places, bool whole_vectors) {
  return Translator(step, places, whole_vectors).take();
}

}  // namespace lossland::cpu
