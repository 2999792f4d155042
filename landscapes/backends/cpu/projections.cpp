#include <algorithm>

#include "landscapes/backends/cpu/cpu_backend.hpp"
#include "landscapes/backends/cpu/kernels/hadamard.hpp"
#include "landscapes/backends/cpu/kernels/projection_kernels.hpp"
#include "landscapes/backends/projection_entries.hpp"
#include "landscapes/core/parallel.hpp"
#include "landscapes/core/spare_memory.hpp"

namespace lossland::cpu {
namespace {

static_assert(FastfoodEntries::kMostWays == kMaxWays &&
              DenseEntries::kHeightMultiple % kByteRowMultiple == 0);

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
  Doubles sum(Index size, const std::function<void(Index block, Span sums)>& body) const {
    std::vector<Doubles> partial(ceil_div(count_, per_task_), Doubles(size));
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

  Vector lift(ConstSpan z, const Vector& origin, Precision precision) const final {
    Vector out = backend().allocate(rows_, precision);
    const bool adds_origin = origin.empty() || origin.precision() == precision;
    multiply(z, reals_of(adds_origin ? origin.view() : View()), reals_of(out.edit()));
    if (!adds_origin) add_scaled(out, 1, origin);
    return out;
  }

  Doubles adjoint(const Vector& g) const final { return multiply_transposed(reals_of(g.view())); }

 protected:
  virtual void multiply(ConstSpan z, Reals origin, Reals out) const = 0;
  virtual Doubles multiply_transposed(Reals g) const = 0;

  const Index rows_, columns_;
};

class Fastfood : public HostProjection {
 public:
  explicit Fastfood(const ProjectionOptions& options)
      : HostProjection(options.rows, options.columns),
        matrix_(options),
        tiles_(options.rows, matrix_.height(), matrix_.height()),
        picks_(tiles_.count() * matrix_.side),
        gaussians_(tiles_.count() * tiles_.height()) {
    tiles_.for_each([&](Index tile) {
      matrix_.draw(tile, std::span(picks_).subspan(tile * matrix_.side),
                   std::span(gaussians_).subspan(tile * tiles_.height()));
    });
  }

  void multiply(ConstSpan z, Reals origin, Reals out) const override {
    Doubles mixed(matrix_.period);
    for (std::size_t i = 0; i < matrix_.signs.size(); ++i) mixed[i] = matrix_.signs[i] * z[i];
    hadamard(Span(mixed));
    tiles_.for_each([&](Index index) {
      cpu::lift(tile(index), mixed, tiles_.part(origin, index), tiles_.part(out, index));
    });
  }

  Doubles multiply_transposed(Reals g) const override {
    Doubles mixed = tiles_.sum(matrix_.period, [&](Index index, Span sums) {
      cpu::adjoint(tile(index), tiles_.part(g, index), sums);
    });
    hadamard(Span(mixed));
    mixed.resize(columns_);
    for (Index i = 0; i < columns_; ++i) mixed[i] *= matrix_.signs[i];
    return mixed;
  }

 private:
  FastfoodTile tile(Index index) const {
    return {std::span(picks_).subspan(index * matrix_.side, matrix_.side),
            std::span(gaussians_).subspan(index * tiles_.height(), tiles_.height()), matrix_.ways};
  }

  FastfoodEntries matrix_;
  RowBlocks tiles_;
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

class DenseProjection : public HostProjection {
 public:
  explicit DenseProjection(const ProjectionOptions& options)
      : HostProjection(options.rows, options.columns),
        matrix_(options),
        blocks_(rows_, matrix_.height, matrix_.height * columns_ / 8),
        entries_(blocks_.count(), blocks_.height() * columns_, options.cache_bytes,
                 std::bind_front(&DenseEntries::draw, &matrix_)) {}

  void multiply(ConstSpan z, Reals origin, Reals out) const override {
    Doubles scaled(z.begin(), z.end());
    scale(scaled, matrix_.unit);
    blocks_.for_each([&](Index block) {
      entries_.use(block, [&](std::span<const std::int8_t> entries) {
        cpu::lift(ByteMatrix{entries, blocks_.height()}, scaled, blocks_.part(origin, block),
                  blocks_.part(out, block));
      });
    });
  }

  Doubles multiply_transposed(Reals g) const override {
    Doubles total = blocks_.sum(columns_, [&](Index block, Span sums) {
      entries_.use(block, [&](std::span<const std::int8_t> entries) {
        cpu::adjoint(ByteMatrix{entries, blocks_.height()}, blocks_.part(g, block), sums);
      });
    });
    scale(total, matrix_.unit);
    return total;
  }

 private:
  DenseEntries matrix_;
  RowBlocks blocks_;
  DrawnBlocks<std::int8_t> entries_;
};

using SparseEntry = SparseEntries::Entry;

class SparseProjection : public HostProjection {
 public:
  explicit SparseProjection(const ProjectionOptions& options)
      : HostProjection(options.rows, options.columns),
        matrix_(options),
        blocks_(rows_, matrix_.height, matrix_.height + columns_),
        entries_(blocks_.count(), columns_, options.cache_bytes,
                 std::bind_front(&SparseEntries::draw, &matrix_)) {}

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

  Doubles multiply_transposed(Reals g) const override {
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
  SparseEntries matrix_;
  RowBlocks blocks_;
  DrawnBlocks<SparseEntry> entries_;
};

}  // namespace

std::unique_ptr<Projection> make_projection(const ProjectionOptions& options) {
  if (options.kind == ProjectionKind::dense) return std::make_unique<DenseProjection>(options);
  if (options.kind == ProjectionKind::sparse) return std::make_unique<SparseProjection>(options);
  return std::make_unique<Fastfood>(options);
}

}  // namespace lossland::cpu
