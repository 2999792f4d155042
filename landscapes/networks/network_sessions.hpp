#pragma once

#include <stdexcept>

#include "landscapes/networks/objective/batches.hpp"

// A network's curvature operator and plane: one session for each batch, started at the point.
namespace lossland {

using Sessions = std::vector<std::unique_ptr<cpu::Session>>;

template <class Part, class Whole>
void append_tensors(std::vector<Part>& parts, const Layout& layout, Whole vector) {
  if (std::ssize(vector) != layout.size()) throw std::invalid_argument("a vector does not fit the layout");
  for (const Parameter& tensor : layout.tensors())
    parts.emplace_back(vector.subspan(tensor.offset, tensor.size()));
}

// From here on, copying a point costs more than comparing it with the model, and is worth several threads.
inline constexpr Index kLargePoint = Index{1} << 18;
// The three scores of a sample.
inline constexpr Index kScoreBytes = 3 * sizeof(double);

std::unique_ptr<SymmetricOperator> make_network_operator(Layout layout, Sessions sessions,
                                                         double weight_decay, Precision precision);

// The weight decay at coordinates c is (1, c)' decay (1, c).
std::unique_ptr<Plane> make_network_plane(Batches batches, Sessions sessions, Index rank, Vector decay);

}  // namespace lossland
