#include "landscapes/backends/backend.hpp"

#include "landscapes/core/parallel.hpp"
#include "landscapes/core/random.hpp"

namespace lossland {
namespace {

class ProjectionOnHost : public Projection {
 public:
  ProjectionOnHost(const Backend& backend, const ProjectionOptions& options)
      : backend_(backend), matrix_(host_backend().projection(options)) {}

  Vec lift(ConstSpan z, const Vec& origin, Precision precision) const override {
    Vec point = backend_.upload(matrix_->lift(z, {}, precision).download(), precision);
    if (!origin.empty()) add_scaled(point, 1, origin);
    return point;
  }
  Vector adjoint(const Vec& g) const override {
    return matrix_->adjoint(host_backend().upload(g.download(), g.precision()));
  }

 private:
  const Backend& backend_;
  std::unique_ptr<Projection> matrix_;
};

}  // namespace

Vec Backend::upload(const Array& values, Precision precision) const {
  Vec result = allocate(values.size(), precision);
  write(result.edit(), values.numbers());
  return result;
}

void Backend::fill_random(View out, const RandomKey& key, Distribution distribution) const {
  constexpr Index kPiece = Index{1} << 14;
  parallel_ranges(out.size, kPiece, [&](Index begin, Index end) {
    Random random(key.seed, key.purpose, key.number);
    Vector piece(end - begin);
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

std::unique_ptr<Projection> Backend::projection(const ProjectionOptions& options) const {
  return std::make_unique<ProjectionOnHost>(*this, options);
}

Vec host_vector(const Array& values) {
  return host_backend().upload(values,
                               values.dtype() == Dtype::float32 ? Precision::float32 : Precision::float64);
}

Vec host_vector(ConstSpan values) { return Space{&host_backend(), std::ssize(values)}.upload(values); }

}  // namespace lossland
