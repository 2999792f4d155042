#include "landscapes/backends/cpu/copies.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/wide.hpp"

namespace lossland::cpu {
namespace {

constexpr Index kTaskNumbers = Index{1} << 14;

template <class From, class To>
LOSSLAND_WIDE void copy_converting(const From* from, const From* addend, Index count, To* to) {
  if (addend == nullptr) {
    std::copy_n(from, count, to);
  } else {
    for (Index i = 0; i < count; ++i) to[i] = static_cast<To>(from[i] + addend[i]);
  }
}

using Four [[gnu::vector_size(16)]] = float;

template <class From>
Four load_four(const From* from) {
  return Four{static_cast<float>(from[0]), static_cast<float>(from[1]), static_cast<float>(from[2]),
              static_cast<float>(from[3])};
}

template <class From>
[[gnu::always_inline]] inline void transpose_square(const From* from, Index rows, Index columns, float* to) {
  const Four a = load_four(from), b = load_four(from + columns);
  const Four c = load_four(from + 2 * columns), d = load_four(from + 3 * columns);
  const Four ab_low{a[0], b[0], a[1], b[1]}, ab_high{a[2], b[2], a[3], b[3]};
  const Four cd_low{c[0], d[0], c[1], d[1]}, cd_high{c[2], d[2], c[3], d[3]};
  const auto store = [&](Index line, Four values) { std::memcpy(to + line * rows, &values, sizeof(Four)); };
  store(0, Four{ab_low[0], ab_low[1], cd_low[0], cd_low[1]});
  store(1, Four{ab_low[2], ab_low[3], cd_low[2], cd_low[3]});
  store(2, Four{ab_high[0], ab_high[1], cd_high[0], cd_high[1]});
  store(3, Four{ab_high[2], ab_high[3], cd_high[2], cd_high[3]});
}

template <class From, class To>
LOSSLAND_WIDE void transpose(const From* from, Index rows, Index columns, To* to) {
  constexpr Index kTogether = 32;
  for (Index first = 0; first < columns; first += kTogether) {
    const Index end = std::min(columns, first + kTogether);
    Index row = 0;
    if constexpr (std::is_same_v<To, float>) {
      for (; (end - first) % 4 == 0 && row + 4 <= rows; row += 4) {
        for (Index i = first; i < end; i += 4)
          transpose_square(from + row * columns + i, rows, columns, to + i * rows + row);
      }
    }
    for (; row < rows; ++row) {
      for (Index i = first; i < end; ++i) to[i * rows + row] = static_cast<To>(from[row * columns + i]);
    }
  }
}

}  // namespace

void Copies::add(const Numbers& from, const Reals& to, const void* addend) {
  for (Index done = 0, count = 0; done < length_of(to); done += count, filled_ += count) {
    if (starts_.empty() || filled_ == kTaskNumbers) {
      starts_.push_back(std::ssize(pieces_));
      filled_ = 0;
    }
    count = std::min(length_of(to) - done, kTaskNumbers - filled_);
    pieces_.push_back({piece_of(from, done, count), piece_of(to, done, count), addend, done});
  }
}

void Copies::run() const {
  parallel_for(std::ssize(starts_), [&](Index task) {
    const Index end = task + 1 < std::ssize(starts_) ? starts_[task + 1] : std::ssize(pieces_);
    for (Index i = starts_[task]; i < end; ++i) {
      const Piece& piece = pieces_[i];
      const auto copy = [&]<class From>(std::span<const From> from, auto to) {
        const auto* const addend = static_cast<const From*>(piece.addend);
        copy_converting(from.data(), addend == nullptr ? nullptr : addend + piece.first, std::ssize(to),
                        to.data());
      };
      std::visit(copy, piece.from, piece.to);
    }
  });
}

void transpose_into(const Numbers& from, Index rows, const Reals& to) {
  if (rows == 0) return;
  const auto copy = [=](auto in, auto out) {
    if (rows > 1 && rows < std::ssize(in))
      return transpose(in.data(), rows, std::ssize(in) / rows, out.data());
    copy_converting(in.data(), decltype(in.data()){}, std::ssize(in), out.data());
  };
  std::visit(copy, from, to);
}

}  // namespace lossland::cpu
