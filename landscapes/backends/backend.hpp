#pragma once

#include <optional>
#include <string>

#include "landscapes/backends/program.hpp"
#include "landscapes/backends/projection.hpp"
#include "landscapes/backends/vector.hpp"

namespace lossland {

namespace graph {
class Graph;
}

// The sum of a row x, and the sum of (x[i] - weights[i] sum / total_weight)^2.
struct RowSum {
  double sum = 0, spread = 0;
};

// Zeros and ones for each sample, as dropout needs them. Sample s draws from the stream key.number + s, which
// gives two entries for each word. An entry is 1 if its 32 bits reach the threshold.
struct RandomMask {
  RandomKey key;
  Index size = 0;
  std::uint32_t threshold = 0;
};

// What a device with memory of its own has done so far.
struct Traffic {
  Index launches = 0, threads = 0, library_products = 0;
  Index bytes_to_host = 0, bytes_from_host = 0;
};

// A device: its memory, a few operations on vectors, and a compiler for graphs. Nothing above this seam knows
// where numbers lie. A backend lives until the process ends, and may be called concurrently.
class Backend {
 public:
  virtual ~Backend() = default;
  // Such as "cpu (AVX2)".
  virtual std::string name() const = 0;

  // The entries are undefined.
  virtual Vector allocate(Index size, Precision precision) const = 0;
  // Converts the numbers to the precision of `to`.
  virtual void write(View to, const Numbers& from) const = 0;
  // A flat array in the vector's precision.
  virtual Array download(const Vector& vector) const = 0;

  // outs[i] = the sum over j of factors[i * terms.size() + j] terms[j], computed in double. An output may be
  // one of the terms. A term whose factor is 0 is not read, so it may hold anything.
  virtual void combine(std::span<const View> outs, ConstSpan factors, std::span<const View> terms) const = 0;
  // The inner product of x with each of the others, summed in double and in a fixed order.
  virtual Doubles dots(View x, std::span<const View> others) const = 0;
  // The first of the entries of greatest magnitude.
  virtual double largest(View x) const = 0;

  virtual ProgramPtr compile(const graph::Graph& graph, const Signature& signature,
                             Precision precision) const = 0;

  // The rest has defaults that go through the host, which a backend overrides where it can do better.

  // The CPU borrows an array that is in this precision already.
  virtual Vector upload(const Array& values, Precision precision) const;
  // Every backend gives the numbers that Random does, up to the rounding of its log, sin and cos in double.
  virtual void fill_random(View out, const RandomKey& key, Distribution distribution) const;
  virtual ColumnPtr random_mask(const RandomMask& mask) const;
  // For each row of a float64 vector. A row is as long as `weights`.
  virtual std::vector<RowSum> row_sums(const Vector& rows, ConstSpan weights, double total_weight) const;
  // Prepares data for sessions, once. A device with memory of its own copies it there.
  virtual ColumnPtr bind(ColumnPtr column) const { return column; }
  virtual std::unique_ptr<Projection> projection(const ProjectionOptions& options) const;
  // How many entries of a vector an entrywise formula should work on at a time.
  virtual Index entrywise_piece() const { return Index{1} << 24; }
  // Frees memory that waits to be reused.
  virtual void release_idle_memory() const {}
  // The bytes that this process may take on a device that does not use the host's memory.
  virtual std::optional<Index> own_memory() const { return std::nullopt; }

  // For benchmarks: the multiply-adds of all contractions so far, and those of a few milliseconds at the
  // device's peak rate. Each is 0 if it is not known.
  virtual Index multiplications_performed() const { return 0; }
  virtual Index run_at_peak(Precision /*precision*/) const { return 0; }
  virtual Traffic traffic() const { return {}; }
  // Returns once the device has done all that it was given.
  virtual void wait() const {}
};

// The CPU. It is the default backend, and the one on which files are read.
const Backend& host_backend();

// Keeps the CPU's kernels to the instructions that the variable LOSSLAND_SIMD names, if it is set: avx512,
// avx2 or scalar. Refuses another name. Call it before any kernel runs.
void limit_simd_from_environment();

// The numbers as a float64 vector on the host.
Vector host_vector(ConstSpan values);
// The same in the array's own precision, which shares its numbers. Integers become float64.
Vector host_vector(const Array& values);

}  // namespace lossland
