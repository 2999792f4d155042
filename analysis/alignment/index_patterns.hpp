#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "landscapes/core/shape.hpp"

namespace lossland {

// Why an axis cannot be reordered.
enum class Anchor : std::uint8_t { none, input, output, constant, window, lookup, irregular, unused };

// A pattern describes how the entries of a row-major tensor may be reordered. It is one of three things:
//
//   an axis             its entries may be put in any order, the same one wherever this axis occurs
//   nest(outer, inner)  a copy of `inner` for each entry of `outer`, as in a matrix
//   join(first, second) one after the other, as in a concatenation
//
// equate() makes two patterns the same by identifying and dividing their axes, as a compiler unifies types.
// Patterns ignore shapes, so it does not matter how a model's file reshapes its tensors.
class IndexPatterns {
 public:
  using Id = std::int32_t;

  struct Axis {
    Id id;
    Index extent, stride;
  };
  // Some entries of a tensor: the offset plus any multiple of each axis's stride. Outer axes come first.
  struct Box {
    Index offset = 0;
    std::vector<Axis> axes;
  };

  Id axis(Index size);
  // Entries that stay where they are, and whose structure is of no interest, such as an image's positions.
  Id opaque(Index size, Anchor reason);
  Id nest(Id outer, Id inner);
  Id join(Id first, Id second);

  void equate(Id a, Id b);
  // Keeps every entry in its place. Unlike opaque ones, these axes can still tell groups of channels apart.
  void anchor(Id pattern, Anchor reason) { restrict(pattern, State::anchored, reason); }

  // Divides a pattern into boxes. The ids in them stay valid until the next equate().
  std::vector<Box> boxes(Id pattern);
  // The patterns that are joined in this one, with opaque neighbours merged.
  std::vector<Id> parts_of(Id pattern);
  // The same id for all that equate() has identified.
  Id resolve(Id pattern);

  Index size(Id pattern) const { return terms_[pattern].size; }
  bool is_free(Id axis) const { return terms_[axis].state == State::free; }
  bool is_opaque(Id axis) const { return terms_[axis].state == State::opaque; }
  Anchor reason(Id axis) const { return terms_[axis].reason; }

 private:
  enum class Kind : std::uint8_t { axis, alias, nest, join };
  enum class State : std::uint8_t { free, anchored, opaque };

  struct Term {
    Index size;
    Kind kind = Kind::axis;
    State state = State::free;
    Anchor reason = Anchor::none;
    Id first = -1, second = -1;
  };

  Id add(Term term);
  Id pair(Kind kind, Index size, Id first, Id second);
  void spend(Index steps = 1);
  void restrict(Id pattern, State state, Anchor reason);
  void bind(Id axis, Id pattern);
  std::pair<Id, Id> cut(Id pattern, Index position);
  std::pair<Id, Id> cut_nest(Id outer, Id inner, Index position);
  void equate_nests(Term a, Term b);

  std::vector<Term> terms_;
  Index steps_ = 0;
};

}  // namespace lossland
