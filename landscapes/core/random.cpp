#include "landscapes/core/random.hpp"

#include <Random123/philox.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lossland {
namespace {

constexpr auto to_uniform = [](std::uint64_t bits) {
  return (static_cast<double>(static_cast<Index>(bits >> 12)) + 0.5) * 0x1p-52;
};

}  // namespace

Random::Random(std::uint64_t seed, std::string_view purpose, std::uint64_t number)
    : key_{seed, XXH3_64bits(purpose.data(), purpose.size())}, counter_{0, number, 0, 0} {}

void Random::seek(Index count) {
  counter_[0] = count / block_.size();
  used_ = block_.size();
  for (std::size_t i = 0; i < count % block_.size(); ++i) bits();
}

std::uint64_t Random::bits() {
  if (used_ == block_.size()) {
    const auto block = r123::Philox4x64()({{counter_[0]++, counter_[1], 0, 0}}, {{key_[0], key_[1]}});
    std::copy(block.begin(), block.end(), block_.begin());
    used_ = 0;
  }
  return block_[used_++];
}

double Random::uniform() { return to_uniform(bits()); }

void Random::fill_uniform(std::span<double> values) {
  std::size_t done = 0;
  while (done < values.size() && used_ < block_.size()) values[done++] = uniform();
  // Whole blocks do not wait for each other, so the processor overlaps them.
  std::uint64_t counter = counter_[0];
  for (; done + block_.size() <= values.size(); done += block_.size()) {
    const auto block = r123::Philox4x64()({{counter++, counter_[1], 0, 0}}, {{key_[0], key_[1]}});
    std::ranges::transform(block, &values[done], to_uniform);
  }
  counter_[0] = counter;
  while (done < values.size()) values[done++] = uniform();
}

double Random::normal() {
  double value = 0;
  fill_normal({&value, 1});
  return value;
}

double Random::sign() { return (bits() & 1) != 0 ? 1 : -1; }

Index Random::below(Index bound) {
  return static_cast<Index>((static_cast<__uint128_t>(bits()) * static_cast<std::uint64_t>(bound)) >> 64);
}

// Box-Muller, since the standard library's distributions differ between implementations.
void Random::fill_normal(std::span<double> values) {
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    const double angle = 2 * std::numbers::pi * uniform();
    values[i] = radius * std::cos(angle);
    if (i + 1 < values.size()) values[i + 1] = radius * std::sin(angle);
  }
}

Indices Random::permutation(Index count) {
  Indices order = index_range(count);
  for (Index i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

}  // namespace lossland
