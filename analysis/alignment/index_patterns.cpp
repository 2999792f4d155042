#include "analysis/alignment/index_patterns.hpp"

#include <algorithm>
#include <numeric>

#include "landscapes/core/error.hpp"

namespace lossland {

using Id = IndexPatterns::Id;

// Model files are untrusted, so both the time and the memory have a bound.
void IndexPatterns::spend(Index steps) {
  constexpr Index kMostSteps = 400'000'000, kMostTerms = 20'000'000;
  steps_ += steps;
  if (steps_ > kMostSteps || std::ssize(terms_) > kMostTerms) {
    refuse(
        "The model slices and joins its tensors in too many ways for its units to be aligned. If it is "
        "recurrent, align it on shorter sequences.");
  }
}

Id IndexPatterns::add(Term term) {
  spend();
  terms_.push_back(term);
  return static_cast<Id>(terms_.size() - 1);
}

Id IndexPatterns::axis(Index size) { return size <= 1 ? opaque(size, Anchor::none) : add({size}); }

Id IndexPatterns::opaque(Index size, Anchor reason) { return add({size, Kind::axis, State::opaque, reason}); }

Id IndexPatterns::pair(Kind kind, Index size, Id first, Id second) {
  first = resolve(first);
  second = resolve(second);
  if (is_opaque(first) && is_opaque(second)) return opaque(size, std::max(reason(first), reason(second)));
  return add({.size = size, .kind = kind, .first = first, .second = second});
}

Id IndexPatterns::nest(Id outer, Id inner) {
  if (size(outer) == 1 || size(inner) == 0) return inner;
  if (size(inner) == 1 || size(outer) == 0) return outer;
  return pair(Kind::nest, size(outer) * size(inner), outer, inner);
}

Id IndexPatterns::join(Id first, Id second) {
  if (size(first) == 0) return second;
  return size(second) == 0 ? first : pair(Kind::join, size(first) + size(second), first, second);
}

Id IndexPatterns::resolve(Id pattern) {
  Id root = pattern;
  while (terms_[root].kind == Kind::alias) root = terms_[root].first;
  while (pattern != root) pattern = std::exchange(terms_[pattern].first, root);
  return root;
}

void IndexPatterns::restrict(Id pattern, State state, Anchor reason) {
  for (std::vector<Id> waiting{pattern}; !waiting.empty();) {
    Term& term = terms_[resolve(waiting.back())];
    waiting.pop_back();
    if (term.state >= state) continue;
    if (term.state == State::free) term.reason = reason;
    term.state = state;
    if (term.kind != Kind::axis) waiting.insert(waiting.end(), {term.first, term.second});
  }
}

void IndexPatterns::bind(Id axis, Id pattern) {
  restrict(pattern, terms_[axis].state, reason(axis));
  terms_[axis].kind = Kind::alias;
  terms_[axis].first = pattern;
}

// The entries before `position`, and the rest. From now on, no entry may cross that position.
std::pair<Id, Id> IndexPatterns::cut(Id pattern, Index position) {
  Id before = axis(0), after = before;
  while (position > 0 && position < size(pattern)) {
    pattern = resolve(pattern);
    const Term term = terms_[pattern];
    if (term.kind == Kind::join && term.state != State::opaque) {
      spend();
      const bool in_first = position < size(term.first);
      if (in_first) {
        after = join(term.second, after);
      } else {
        before = join(before, term.first);
        position -= size(term.first);
      }
      pattern = in_first ? term.first : term.second;
      continue;
    }
    std::pair<Id, Id> halves;
    if (term.state == State::opaque) {
      halves = {opaque(position, term.reason), opaque(term.size - position, term.reason)};
    } else if (term.kind == Kind::nest) {
      halves = cut_nest(term.first, term.second, position);
    } else {
      halves = {axis(position), axis(term.size - position)};
      bind(pattern, join(halves.first, halves.second));
    }
    return {join(before, halves.first), join(halves.second, after)};
  }
  return position == 0 ? std::pair(before, join(pattern, after)) : std::pair(join(before, pattern), after);
}

std::pair<Id, Id> IndexPatterns::cut_nest(Id outer, Id inner, Index position) {
  const auto [above, below] = cut(outer, position / size(inner));
  if (position % size(inner) == 0) return {nest(above, inner), nest(below, inner)};
  const auto [left, right] = cut(inner, position % size(inner));
  const Id further_below = cut(below, 1).second;
  return {join(nest(above, inner), left), join(right, nest(further_below, inner))};
}

void IndexPatterns::equate(Id a, Id b) {
  // Each stack holds what is left of one pattern, with its first entries on top.
  std::vector<Id> left{a}, right{b};
  const auto open = [&](std::vector<Id>& stack, Index position) {
    const auto [first, second] = cut(stack.back(), position);
    stack.back() = second;
    stack.push_back(first);
  };
  const auto is_join = [](const Term& term) {
    return term.kind == Kind::join && term.state != State::opaque;
  };
  while (!left.empty()) {
    spend();
    a = resolve(left.back());
    b = resolve(right.back());
    const Term x = terms_[a], y = terms_[b];
    const auto is_simple = [](const Term& term) {
      return term.kind == Kind::axis || term.state == State::opaque;
    };
    const bool settles = x.size == y.size && (a == b || is_simple(x) || is_simple(y));
    if (!settles && (is_join(x) || is_join(y))) {
      const bool on_left = is_join(x) && (!is_join(y) || x.size >= y.size);
      std::vector<Id>& stack = on_left ? left : right;
      stack.back() = (on_left ? x : y).second;
      stack.push_back((on_left ? x : y).first);
    } else if (x.size != y.size) {
      open(x.size > y.size ? left : right, std::min(x.size, y.size));
    } else {
      left.pop_back();
      right.pop_back();
      if (a == b) continue;
      if (x.state == State::opaque || y.state == State::opaque) {
        restrict(x.state == State::opaque ? b : a, State::opaque, (x.state == State::opaque ? x : y).reason);
      } else if (x.kind == Kind::axis || y.kind == Kind::axis) {
        x.kind == Kind::axis ? bind(a, b) : bind(b, a);
      } else {
        equate_nests(x, y);
      }
    }
  }
}

void IndexPatterns::equate_nests(Term a, Term b) {
  if (size(a.second) < size(b.second)) std::swap(a, b);
  const Index wide = size(a.second), narrow = size(b.second);
  if (wide % narrow == 0) {
    const Id middle = axis(wide / narrow);
    equate(b.first, nest(a.first, middle));
    equate(a.second, nest(middle, b.second));
    return;
  }
  // Rows of 6 and rows of 4 agree only on blocks of 12 and on pairs.
  const Id outer = axis(a.size / std::lcm(wide, narrow)), inner = axis(std::gcd(wide, narrow));
  for (const Term& term : {a, b}) {
    equate(term.first, nest(outer, opaque(size(term.first) / size(outer), Anchor::irregular)));
    equate(term.second, nest(opaque(size(term.second) / size(inner), Anchor::irregular), inner));
  }
}

std::vector<Id> IndexPatterns::parts_of(Id pattern) {
  std::vector<Id> parts;
  for (std::vector<Id> waiting{pattern}; !waiting.empty();) {
    spend();
    const Id id = resolve(waiting.back());
    waiting.pop_back();
    if (terms_[id].kind == Kind::join && !is_opaque(id)) {
      waiting.insert(waiting.end(), {terms_[id].second, terms_[id].first});
    } else if (is_opaque(id) && !parts.empty() && is_opaque(parts.back())) {
      parts.back() = join(parts.back(), id);
    } else {
      parts.push_back(id);
    }
  }
  return parts;
}

std::vector<IndexPatterns::Box> IndexPatterns::boxes(Id pattern) {
  std::vector<Box> result;
  Index start = 0;
  for (const Id part : parts_of(pattern)) {
    const Term term = terms_[part];
    if (term.kind == Kind::axis || term.state == State::opaque) {
      result.push_back(
          {start, term.size > 1 ? std::vector<Axis>{{part, term.size, 1}} : std::vector<Axis>{}});
    } else {
      const std::vector<Box> outer = boxes(term.first), inner = boxes(term.second);
      constexpr Index kStepsPerBox = 16;
      spend(kStepsPerBox * std::ssize(outer) * std::ssize(inner));
      for (Box rows : outer) {
        for (Axis& axis : rows.axes) axis.stride *= size(term.second);
        for (const Box& columns : inner) {
          Box& box = result.emplace_back(rows);
          box.offset = start + rows.offset * size(term.second) + columns.offset;
          box.axes.insert(box.axes.end(), columns.axes.begin(), columns.axes.end());
        }
      }
    }
    start += term.size;
  }
  return result;
}

}  // namespace lossland
