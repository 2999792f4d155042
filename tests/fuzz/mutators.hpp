#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

// Changes to an input that keep its syntax, so that they reach the code behind the parser.
namespace lossland::fuzz {

struct Dice {
  std::mt19937 engine;
  // The dictionary: what the reader's source has in quotation marks.
  const std::vector<std::string>& words;

  std::size_t below(std::size_t count) { return engine() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <class List>
  auto& pick(List& items) {
    return items[below(std::size(items))];
  }

  // A neighbour, a small number or the edge of some type's range.
  std::int64_t integer(std::int64_t old);
  double real(double old);
  // A word, or `old` with some other bytes.
  std::string text(std::string old);
};

// Keeps a sample of the values that it is shown, for use in other inputs.
template <class T>
void remember(std::vector<T>& seen, T value, Dice& dice) {
  if (seen.size() < 200) return seen.push_back(std::move(value));
  dice.pick(seen) = std::move(value);
}

// Both return nothing for an input that does not parse.
std::string mutate_json(const std::string& input, Dice& dice);
std::string mutate_onnx(const std::string& input, Dice& dice);

}  // namespace lossland::fuzz
