#pragma once

#include "landscapes/landscape.hpp"

// Landscapes and operators on plain doubles, so that a test's own arithmetic shares nothing with a backend.
namespace lossland::testing {

// In float64.
inline Vector uploaded(const Backend& backend, ConstSpan values) {
  return Space{&backend, std::ssize(values)}.upload(values);
}

inline std::vector<Vector> host_vectors(const std::vector<Doubles>& lists) {
  std::vector<Vector> vectors;
  for (const Doubles& list : lists) vectors.push_back(host_vector(list));
  return vectors;
}

inline double loss_at(const Landscape& landscape, ConstSpan point) {
  return landscape.value(uploaded(landscape.backend(), point)).loss;
}

inline Doubles gradient_of(const Landscape& landscape, const Vector& point) {
  Vector gradient;
  landscape.gradient(point, gradient);
  return gradient.to_doubles();
}

inline Doubles gradient_of(const Landscape& landscape, ConstSpan point) {
  return gradient_of(landscape, uploaded(landscape.backend(), point));
}

inline Doubles product(const SymmetricOperator& matrix, ConstSpan vector) {
  return (matrix * uploaded(*matrix.space().backend, vector)).to_doubles();
}

inline Doubles product_of(const Landscape& landscape, ConstSpan point, Matrix matrix, ConstSpan vector) {
  return product(*landscape.curvature(uploaded(landscape.backend(), point), matrix), vector);
}

inline std::unique_ptr<Plane> plane_through(const Landscape& landscape, ConstSpan origin,
                                            const std::vector<Doubles>& directions) {
  return landscape.plane(host_vector(origin), host_vectors(directions));
}

}  // namespace lossland::testing
