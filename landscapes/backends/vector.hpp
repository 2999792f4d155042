#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "landscapes/core/array.hpp"
#include "landscapes/core/doubles.hpp"
#include "landscapes/core/precision.hpp"

// Points, directions and gradients, on any device and in either precision.
namespace lossland {

class Backend;
class Vector;

// A block of numbers in a device's memory. Each backend derives its own.
struct Storage {
  Storage(const Backend& owner, Precision type, bool is_borrowed = false)
      : backend(owner), precision(type), borrowed(is_borrowed) {}
  virtual ~Storage() = default;

  const Backend& backend;
  const Precision precision;
  // The numbers belong to an Array, and must not be written.
  const bool borrowed;
};

// A range of a vector, as a backend's operations take it. It does not keep the vector alive.
struct View {
  Storage* storage = nullptr;
  Index offset = 0;
  Index size = 0;

  View part(Index first, Index count) const { return {storage, offset + first, count}; }
};

// Names a stream of random numbers, as the arguments of Random do.
struct RandomKey {
  std::uint64_t seed = 0;
  std::string purpose;
  std::uint64_t number = 0;
};

// Standard normal entries, or entries of -1 and +1.
enum class Distribution { normal, signs };

// The vectors of one size and precision on one device.
struct Space {
  const Backend* backend = nullptr;
  Index size = 0;
  Precision precision = Precision::float64;

  Space in(Precision other) const { return {backend, size, other}; }
  Space resized(Index other) const { return {backend, other, precision}; }
  // What `count` vectors take. The result is a double, which no request overflows.
  double bytes(double count = 1) const {
    return count * static_cast<double>(size * bytes_per_number(precision));
  }

  // The entries are undefined.
  Vector allocate() const;
  Vector zeros() const;
  Vector random(const RandomKey& key, Distribution distribution = Distribution::normal) const;
  Vector upload(ConstSpan values) const;
  // Moves a vector to this device and precision. One that is there already is shared.
  Vector adopt(const Vector& vector) const;
};

// A parameter vector. Its entries cannot be indexed, since they may lie on a GPU.
//
// Copies and parts share their numbers until one of them is changed, so keeping a vector costs nothing.
class Vector {
 public:
  Vector() = default;
  Vector(std::shared_ptr<Storage> storage, Index size) : storage_(std::move(storage)), size_(size) {}

  Index size() const { return storage_ ? size_ : 0; }
  bool empty() const { return size() == 0; }
  Precision precision() const { return storage_->precision; }
  const Backend& backend() const { return storage_->backend; }
  Space space() const { return {&backend(), size_, precision()}; }

  Vector part(Index first, Index count) const;
  Vector in(Precision other) const { return space().in(other).adopt(*this); }
  // A flat host array in the vector's precision. The CPU shares its numbers.
  Array download() const;
  Doubles to_doubles() const;

  // For reading.
  View view() const { return {storage_.get(), offset_, size()}; }
  // For writing, until the vector is next copied. Numbers that are shared are copied first.
  View edit();
  bool is_shared() const { return storage_.use_count() > 1 || storage_->borrowed; }

 private:
  std::shared_ptr<Storage> storage_;
  Index offset_ = 0;
  Index size_ = 0;
};
using Vectors = std::span<const Vector>;

std::vector<View> views_of(Vectors vectors);

// All arithmetic below is done in double, and does not depend on the number of threads. A new vector has the
// widest precision among the operands, and a vector that is changed keeps its own.
double dot(const Vector& x, const Vector& y);
Doubles dots(const Vector& x, Vectors others);
double norm(const Vector& x);
bool all_finite(const Vector& x);

// The sum of factors[i] terms[i]. A term whose factor is 0 is not read.
Vector combination(ConstSpan factors, Vectors terms);
// y = keep y + the sum of factors[i] terms[i]
void add_combination(Vector& y, ConstSpan factors, Vectors terms, double keep = 1);
// y = keep y + a x
void add_scaled(Vector& y, double a, const Vector& x, double keep = 1);
void scale(Vector& x, double a);
// It also works where 1 / divisor would overflow.
void divide(Vector& x, double divisor);
Vector scaled(double a, const Vector& x);
// x + a d
Vector moved(const Vector& x, double a, const Vector& d);
// Returns the length that the vector had. A zero vector stays zero.
double normalize(Vector& x);
// Removes the part along a vector of length 1.
void project_out(Vector& x, const Vector& unit);

// Overwrites a range with a vector of the same size.
void assign(View to, const Vector& from);
// The parts end to end.
Vector joined(const Space& space, Vectors parts);

}  // namespace lossland
