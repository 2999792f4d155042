#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "landscapes/backends/cpu/cpu_backend.hpp"
#include "landscapes/backends/cpu/kernels/hadamard.hpp"
#include "landscapes/backends/cpu/kernels/projection_kernels.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"
#include "landscapes/core/spare_memory.hpp"

namespace lossland::cpu {
namespace {

Index power_of_two_above(Index n) { return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(n))); }
Index power_of_two_below(Index n) {
  return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(n)));
}

// P's rows in blocks of equal height, the last cut short. Tasks are fixed runs of blocks, so that sums do not
// depend on the number of threads.
class RowBlocks {
 public:
  // `work` is about the number of multiplications that a block takes.
  RowBlocks(Index rows, Index height, Index work)
      : height_(height),
        count_(ceil_div(rows, height)),
        per_task_(std::max(ceil_div(count_, kMaxTasks), ceil_div(kLeastWork, work))) {}

  Index height() const { return height_; }
  Index count() const { return count_; }

  Reals part(const Reals& vector, Index block) const {
    if (length_of(vector) == 0) return vector;
    return piece_of(vector, block * height_, std::min(height_, length_of(vector) - block * height_));
  }

  void for_each(const std::function<void(Index block)>& body) const {
    parallel_ranges(count_, per_task_, [&](Index begin, Index end) {
      for (Index block = begin; block < end; ++block) body(block);
    });
  }

  // The total of what `body` adds to its `sums`.
  Vector sum(Index size, const std::function<void(Index block, Span sums)>& body) const {
    std::vector<Vector> partial(ceil_div(count_, per_task_), Vector(size));
    for_each([&](Index block) { body(block, partial[block / per_task_]); });
    for (std::size_t task = 1; task < partial.size(); ++task) add_scaled(partial[0], 1, partial[task]);
    return std::move(partial[0]);
  }

 private:
  static constexpr Index kMaxTasks = 64;
  static constexpr Index kLeastWork = Index{1} << 15;

  Index height_;
  Index count_;
  Index per_task_;
};

// A projection that works on the host's numbers.
class HostProjection : public Projection {
 public:
  HostProjection(Index rows, Index columns) : rows_(rows), columns_(columns) {}

  Vec lift(ConstSpan z, const Vec& origin, Precision precision) const final {
    Vec out = backend().allocate(rows_, precision);
    const bool adds_origin = origin.empty() || origin.precision() == precision;
    multiply(z, reals_of(adds_origin ? origin.view() : View()), reals_of(out.edit()));
    if (!adds_origin) add_scaled(out, 1, origin);
    return out;
  }

  Vector adjoint(const Vec& g) const final { return multiply_transposed(reals_of(g.view())); }

 protected:
  virtual void multiply(ConstSpan z, Reals origin, Reals out) const = 0;
  virtual Vector multiply_transposed(Reals g) const = 0;

  const Index rows_, columns_;
};

// z padded with zeros makes H B z periodic, so one short transform serves every block.
class Fastfood : public HostProjection {
 public:
  Fastfood(Index rows, Index columns, std::uint64_t seed)
      : HostProjection(rows, columns),
        period_(power_of_two_above(columns)),
        side_(std::max(period_, std::min(kLeastSide, power_of_two_above(rows)))),
        ways_(std::clamp<Index>(power_of_two_below(rows / side_), 1, kMaxWays)),
        tiles_(rows, side_ * ways_, side_ * ways_),
        signs_(columns),
        picks_(tiles_.count() * side_),
        gaussians_(tiles_.count() * tiles_.height()) {
    // An entry of H G Pi H B is a sum of side_ standard normal numbers.
    const double unit = 1 / std::sqrt(static_cast<double>(side_) * static_cast<double>(rows));
    Random random(seed, "fastfood signs");
    for (double& sign : signs_) sign = unit * random.sign();
    tiles_.for_each([&](Index tile) {
      Random stream(seed, "fastfood tile", tile);
      const Indices order = stream.permutation(side_);
      for (Index i = 0; i < side_; ++i)
        picks_[tile * side_ + i] = static_cast<std::uint32_t>(order[i] % period_);
      Vector normal(tiles_.height());
      stream.fill_normal(normal);
      std::copy(normal.begin(), normal.end(), gaussians_.begin() + tile * tiles_.height());
    });
  }

  void multiply(ConstSpan z, Reals origin, Reals out) const override {
    Vector mixed(period_);
    for (std::size_t i = 0; i < signs_.size(); ++i) mixed[i] = signs_[i] * z[i];
    hadamard(Span(mixed));
    tiles_.for_each([&](Index index) {
      cpu::lift(tile(index), mixed, tiles_.part(origin, index), tiles_.part(out, index));
    });
  }

  Vector multiply_transposed(Reals g) const override {
    Vector mixed = tiles_.sum(
        period_, [&](Index index, Span sums) { cpu::adjoint(tile(index), tiles_.part(g, index), sums); });
    hadamard(Span(mixed));
    mixed.resize(columns_);
    for (Index i = 0; i < columns_; ++i) mixed[i] *= signs_[i];
    return mixed;
  }

 private:
  // Shorter blocks would show the Hadamard matrix's pattern. A tile of these fits the first-level cache.
  static constexpr Index kLeastSide = 256;

  FastfoodTile tile(Index index) const {
    return {std::span(picks_).subspan(index * side_, side_),
            std::span(gaussians_).subspan(index * tiles_.height(), tiles_.height()), ways_};
  }

  Index period_;
  Index side_;
  Index ways_;
  RowBlocks tiles_;
  Vector signs_;
  std::vector<std::uint32_t> picks_;
  std::vector<float> gaussians_;
};

// The entries of each block of rows, kept as far as `cache_bytes` allows.
template <class Entry>
class DrawnBlocks {
 public:
  using Draw = std::function<void(Index block, std::span<Entry> entries)>;

  DrawnBlocks(Index blocks, Index entries, Index cache_bytes, Draw draw)
      : entries_(entries),
        draw_(std::move(draw)),
        loan_(entries * Index{sizeof(Entry)},
              std::min(blocks, cache_bytes / (entries * Index{sizeof(Entry)}))),
        kept_(loan_.count()) {
    parallel_for(std::ssize(kept_), [&](Index block) { kept_[block] = drawn(block); });
  }

  void use(Index block, const std::function<void(std::span<const Entry>)>& body) const {
    block < std::ssize(kept_) ? body(kept_[block]) : body(drawn(block));
  }

 private:
  std::vector<Entry> drawn(Index block) const {
    std::vector<Entry> entries(entries_);
    draw_(block, entries);
    return entries;
  }

  Index entries_;
  Draw draw_;
  Loan loan_;
  std::vector<std::vector<Entry>> kept_;
};

// The 256 quantiles of a normal distribution that just fits a signed byte.
struct ByteQuantiles {
  ByteQuantiles() {
    constexpr double kWidth = 44 * std::numbers::sqrt2;
    int level = 0;
    for (int k = 0; k < 128; ++k) {
      while (std::erf((level + 0.5) / kWidth) < (k + 0.5) / 128) ++level;
      values[k] = static_cast<std::int8_t>(level);
      values[k + 128] = static_cast<std::int8_t>(-level);
      variance += level * level / 128.0;
    }
  }

  std::array<std::int8_t, 256> values{};
  double variance = 0;
};

class DenseProjection : public HostProjection {
 public:
  DenseProjection(Index rows, Index columns, std::uint64_t seed, Index cache_bytes)
      : HostProjection(rows, columns),
        unit_(1 / std::sqrt(quantiles_.variance * static_cast<double>(rows))),
        blocks_(rows, std::min(kHeight, column_bytes(ProjectionKind::dense, rows)), kHeight * columns / 8),
        entries_(blocks_.count(), blocks_.height() * columns, cache_bytes,
                 [values = quantiles_.values, seed](Index block, std::span<std::int8_t> entries) {
                   Random random(seed, "dense projection", block);
                   for (std::size_t i = 0; i < entries.size(); i += 8) {
                     const std::uint64_t bits = random.bits();
                     for (std::size_t k = 0; k < 8; ++k) entries[i + k] = values[(bits >> (8 * k)) & 255];
                   }
                 }) {}

  void multiply(ConstSpan z, Reals origin, Reals out) const override {
    Vector scaled(z.begin(), z.end());
    scale(scaled, unit_);
    blocks_.for_each([&](Index block) {
      entries_.use(block, [&](std::span<const std::int8_t> entries) {
        cpu::lift(ByteMatrix{entries, blocks_.height()}, scaled, blocks_.part(origin, block),
                  blocks_.part(out, block));
      });
    });
  }

  Vector multiply_transposed(Reals g) const override {
    Vector total = blocks_.sum(columns_, [&](Index block, Span sums) {
      entries_.use(block, [&](std::span<const std::int8_t> entries) {
        cpu::adjoint(ByteMatrix{entries, blocks_.height()}, blocks_.part(g, block), sums);
      });
    });
    scale(total, unit_);
    return total;
  }

 private:
  static constexpr Index kHeight = 1024;

  ByteQuantiles quantiles_;
  double unit_;
  RowBlocks blocks_;
  DrawnBlocks<std::int8_t> entries_;
};

struct SparseEntry {
  // Within its block.
  std::uint32_t row;
  float value;
};

// Few rows get 16 entries or more, or the matrix would often lose rank.
Index sparse_height(Index rows) {
  return std::max<Index>(1, std::min<Index>(std::llround(std::sqrt(rows)), rows / 16));
}

// Each column has one entry in each block of rows.
class SparseProjection : public HostProjection {
 public:
  SparseProjection(Index rows, Index columns, std::uint64_t seed, Index cache_bytes)
      : HostProjection(rows, columns),
        blocks_(rows, sparse_height(rows), sparse_height(rows) + columns),
        entries_(blocks_.count(), columns, cache_bytes,
                 [full = blocks_.height(), rows, seed](Index block, std::span<SparseEntry> entries) {
                   const Index height = std::min(full, rows - block * full);
                   const double unit = std::sqrt(static_cast<double>(height) / static_cast<double>(rows));
                   Random random(seed, "sparse projection", block);
                   for (SparseEntry& entry : entries) {
                     entry.row = static_cast<std::uint32_t>(random.below(height));
                     entry.value = static_cast<float>(unit * random.normal());
                   }
                 }) {}

  void multiply(ConstSpan z, Reals origin, Reals out) const override {
    blocks_.for_each([&](Index block) {
      const auto move = [&](auto start, auto part) {
        std::fill(std::copy(start.begin(), start.end(), part.begin()), part.end(), 0);
        entries_.use(block, [&](std::span<const SparseEntry> entries) {
          for (std::size_t j = 0; j < z.size(); ++j) part[entries[j].row] += entries[j].value * z[j];
        });
      };
      std::visit(move, blocks_.part(origin, block), blocks_.part(out, block));
    });
  }

  Vector multiply_transposed(Reals g) const override {
    return blocks_.sum(columns_, [&](Index block, Span sums) {
      const auto collect = [&](auto part) {
        entries_.use(block, [&](std::span<const SparseEntry> entries) {
          for (std::size_t j = 0; j < sums.size(); ++j)
            sums[j] += double{entries[j].value} * part[entries[j].row];
        });
      };
      std::visit(collect, blocks_.part(g, block));
    });
  }

 private:
  RowBlocks blocks_;
  DrawnBlocks<SparseEntry> entries_;
};

}  // namespace

std::unique_ptr<Projection> make_projection(const ProjectionOptions& options) {
  const auto [kind, rows, columns, seed, cache_bytes] = options;
  if (kind == ProjectionKind::dense)
    return std::make_unique<DenseProjection>(rows, columns, seed, cache_bytes);
  if (kind == ProjectionKind::sparse)
    return std::make_unique<SparseProjection>(rows, columns, seed, cache_bytes);
  return std::make_unique<Fastfood>(rows, columns, seed);
}

Index column_bytes(ProjectionKind kind, Index rows) {
  if (kind == ProjectionKind::dense) return round_up(rows, kByteRowMultiple);
  return kind == ProjectionKind::sparse ? ceil_div(rows, sparse_height(rows)) * Index{sizeof(SparseEntry)}
                                        : 0;
}

}  // namespace lossland::cpu
