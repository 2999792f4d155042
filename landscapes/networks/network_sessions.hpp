#pragma once

#include "landscapes/networks/objective/batches.hpp"

// A network's curvature operator and plane: one session for each batch, started at the point.
namespace lossland {

using Sessions = std::vector<std::unique_ptr<Session>>;

// Appends a range for each tensor of the layout.
void append_tensors(std::vector<View>& parts, const Layout& layout, View vector);

// Adds one batch's term to a sum over `batches`, which is kept in float64 unless there is only one.
void add_batch(Vector& sum, Vector term, Index batches);

std::unique_ptr<SymmetricOperator> make_network_operator(Layout layout, Space space, Sessions sessions,
                                                         double weight_decay);

// The weight decay at coordinates c is (1, c)' decay (1, c).
std::unique_ptr<Plane> make_network_plane(Batches batches, Sessions sessions, Index rank, Doubles decay);

}  // namespace lossland
