#include "landscapes/backends/vector.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "landscapes/backends/backend.hpp"

namespace lossland {
namespace {

void require_size(Index size, Index expected) {
  if (size != expected) throw std::invalid_argument("a vector has the wrong size");
}

void combine_into(View out, ConstSpan factors, std::span<const View> terms) {
  for (const View& term : terms) require_size(term.size, out.size);
  if (out.size > 0) out.storage->backend.combine({&out, 1}, factors, terms);
}

}  // namespace

Vector Space::allocate() const { return backend->allocate(size, precision); }

Vector Space::zeros() const {
  Vector result = allocate();
  combine_into(result.edit(), {}, {});
  return result;
}

Vector Space::random(const RandomKey& key, Distribution distribution) const {
  Vector result = allocate();
  backend->fill_random(result.edit(), key, distribution);
  return result;
}

Vector Space::upload(ConstSpan values) const {
  require_size(std::ssize(values), size);
  Vector result = allocate();
  backend->write(result.edit(), values);
  return result;
}

Vector Space::adopt(const Vector& vector) const {
  require_size(vector.size(), size);
  if (vector.empty()) return allocate();
  if (&vector.backend() != backend) return backend->upload(vector.download(), precision);
  return vector.precision() == precision ? vector : joined(*this, {&vector, 1});
}

Vector Vector::part(Index first, Index count) const {
  if (first < 0 || count < 0 || first + count > size_) throw std::invalid_argument("a vector is too short");
  Vector result = *this;
  result.offset_ += first;
  result.size_ = count;
  return result;
}

Array Vector::download() const { return storage_ ? backend().download(*this) : Array({0}, Doubles()); }

Doubles Vector::to_doubles() const { return download().to_doubles(); }

View Vector::edit() {
  if (is_shared()) *this = scaled(1, *this);
  return view();
}

std::vector<View> views_of(Vectors vectors) {
  std::vector<View> views;
  views.reserve(vectors.size() + 1);
  for (const Vector& vector : vectors) views.push_back(vector.view());
  return views;
}

double dot(const Vector& x, const Vector& y) { return dots(x, {&y, 1})[0]; }

Doubles dots(const Vector& x, Vectors others) {
  for (const Vector& other : others) require_size(other.size(), x.size());
  return x.empty() || others.empty() ? Doubles(others.size()) : x.backend().dots(x.view(), views_of(others));
}

double norm(const Vector& x) {
  const double squares = dot(x, x);
  if (x.empty() || x.precision() == Precision::float32 || std::isnan(squares) ||
      (squares > 1e-280 && squares < 1e280))
    return std::sqrt(squares);
  // The squares left the range of double; the norm itself may not have.
  const double largest = std::abs(x.backend().largest(x.view()));
  if (largest == 0 || std::isinf(largest)) return largest;
  const double factor = largest > 1 ? 0x1p-600 : 0x1p600;
  const Vector nearer = scaled(factor, x);
  return std::sqrt(dot(nearer, nearer)) / factor;
}

bool all_finite(const Vector& x) {
  const double squares = dot(x, x);
  return std::isinf(squares) ? std::isfinite(x.backend().largest(x.view())) : !std::isnan(squares);
}

Vector combination(ConstSpan factors, Vectors terms) {
  Space space = terms.front().space();
  for (const Vector& term : terms) space.precision = std::max(space.precision, term.precision());
  Vector result = space.allocate();
  combine_into(result.edit(), factors, views_of(terms));
  return result;
}

void add_combination(Vector& y, ConstSpan factors, Vectors terms, double keep) {
  Doubles all{keep};
  all.insert(all.end(), factors.begin(), factors.end());
  std::vector<View> views = views_of(terms);
  views.insert(views.begin(), y.view());
  // A shared vector is read from its old numbers and written to new ones, which saves a copy.
  const Vector old = y.is_shared() ? std::exchange(y, y.space().allocate()) : Vector();
  combine_into(y.view(), all, views);
}

void add_scaled(Vector& y, double a, const Vector& x, double keep) {
  add_combination(y, {&a, 1}, {&x, 1}, keep);
}

void scale(Vector& x, double a) { add_combination(x, {}, {}, a); }

void divide(Vector& x, double divisor) {
  if (std::isfinite(1 / divisor)) return scale(x, 1 / divisor);
  scale(x, 0x1p600);
  scale(x, 1 / (divisor * 0x1p600));
}

Vector scaled(double a, const Vector& x) { return combination({&a, 1}, {&x, 1}); }

Vector moved(const Vector& x, double a, const Vector& d) {
  return combination(std::array{1.0, a}, std::array{x, d});
}

double normalize(Vector& x) {
  const double length = norm(x);
  if (length > 0) divide(x, length);
  return length;
}

void project_out(Vector& x, const Vector& unit) { add_scaled(x, -dot(x, unit), unit); }

void assign(View to, const Vector& from) { combine_into(to, std::array{1.0}, std::array{from.view()}); }

Vector joined(const Space& space, Vectors parts) {
  Vector result = space.allocate();
  const View all = result.edit();
  Index done = 0;
  for (const Vector& part : parts) done += part.size();
  require_size(done, space.size);
  for (Index first = 0; const Vector& part : parts) {
    assign(all.part(first, part.size()), part);
    first += part.size();
  }
  return result;
}

}  // namespace lossland
