#pragma once

#include <span>
#include <vector>

// Short lists of numbers on the host, such as coordinates, eigenvalues and losses. Anything with an entry for
// each parameter is a Vector instead (backends/vector.hpp).
namespace lossland {

using Doubles = std::vector<double>;
using Span = std::span<double>;
using ConstSpan = std::span<const double>;

double dot(ConstSpan x, ConstSpan y);
double norm(ConstSpan x);
// y += a x
void add_scaled(Span y, double a, ConstSpan x);
void scale(Span x, double a);
// x + a d
Doubles moved(ConstSpan x, double a, ConstSpan d);
bool all_finite(ConstSpan x);

}  // namespace lossland
