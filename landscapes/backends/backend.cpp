#include "landscapes/backends/backend.hpp"

#include <numeric>

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

class ProjectionOnHost : public Projection {
 public:
  ProjectionOnHost(const Backend& backend, const ProjectionOptions& options)
      : backend_(backend), matrix_(host_backend().projection(options)) {}

  Vector lift(ConstSpan z, const Vector& origin, Precision precision) const override {
    Vector point = backend_.upload(matrix_->lift(z, {}, precision).download(), precision);
    if (!origin.empty()) add_scaled(point, 1, origin);
    return point;
  }
  Doubles adjoint(const Vector& g) const override {
    return matrix_->adjoint(host_backend().upload(g.download(), g.precision()));
  }

 private:
  const Backend& backend_;
  std::unique_ptr<Projection> matrix_;
};

class MaskOnHost : public Column {
 public:
  explicit MaskOnHost(const RandomMask& mask) : mask_(mask), shape_{mask.size} {}

  Index samples() const override { return kMaxElements; }
  const Shape& sample_shape() const override { return shape_; }
  Dtype dtype() const override { return Dtype::uint8; }

  Array read(std::span<const Index> samples) const override {
    std::vector<std::uint8_t> keep(samples.size() * mask_.size);
    auto next = keep.begin();
    for (const Index sample : samples) {
      Random random(mask_.key.seed, mask_.key.purpose, mask_.key.number + sample);
      std::uint64_t bits = 0;
      for (Index i = 0, size = mask_.size; i < size; ++i) {
        bits = i % 2 == 0 ? random.bits() : bits >> 32;
        *next++ = static_cast<std::uint32_t>(bits) >= mask_.threshold ? 1 : 0;
      }
    }
    return {{std::ssize(samples), mask_.size}, std::move(keep)};
  }

 private:
  RandomMask mask_;
  Shape shape_;
};

}  // namespace

Vector Backend::upload(const Array& values, Precision precision) const {
  Vector result = allocate(values.size(), precision);
  write(result.edit(), values.numbers());
  return result;
}

void Backend::fill_random(View out, const RandomKey& key, Distribution distribution) const {
  constexpr Index kPiece = Index{1} << 14;
  parallel_ranges(out.size, kPiece, [&](Index begin, Index end) {
    Random random(key.seed, key.purpose, key.number);
    Doubles piece(end - begin);
    if (distribution == Distribution::normal) {
      random.seek(begin);
      random.fill_normal(piece);
    } else {
      random.seek(begin / 64);
      std::uint64_t bits = 0;
      for (std::size_t i = 0; i < piece.size(); ++i, bits >>= 1) {
        if (i % 64 == 0) bits = random.bits();
        piece[i] = 2 * static_cast<int>(bits & 1) - 1;
      }
    }
    write(out.part(begin, end - begin), ConstSpan(piece));
  });
}

ColumnPtr Backend::random_mask(const RandomMask& mask) const { return std::make_shared<MaskOnHost>(mask); }

std::vector<RowSum> Backend::row_sums(const Vector& rows, ConstSpan weights, double total_weight) const {
  const Array downloaded = rows.download();
  std::vector<RowSum> sums;
  for (ConstSpan rest = std::get<ConstSpan>(downloaded.numbers()); !rest.empty();
       rest = rest.subspan(weights.size())) {
    const double sum = std::accumulate(rest.begin(), rest.begin() + std::ssize(weights), 0.0),
                 mean = sum / total_weight;
    double spread = 0;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const double residual = rest[i] - mean * weights[i];
      spread += residual * residual;
    }
    sums.push_back({sum, spread});
  }
  return sums;
}

std::unique_ptr<Projection> Backend::projection(const ProjectionOptions& options) const {
  return std::make_unique<ProjectionOnHost>(*this, options);
}

Vector host_vector(const Array& values) {
  return host_backend().upload(values,
                               values.dtype() == Dtype::float32 ? Precision::float32 : Precision::float64);
}

Vector host_vector(ConstSpan values) { return Space{&host_backend(), std::ssize(values)}.upload(values); }

}  // namespace lossland
