#include "landscapes/backends/entrywise.hpp"

#include <algorithm>

#include "landscapes/backends/backend.hpp"

namespace lossland {

Entrywise::Entrywise(const Space& space, Index vectors, Index scalars, const Formula& formula)
    : space_(space), piece_(std::clamp<Index>(space.size, 1, space.backend->entrywise_piece())) {
  const auto start = [&](Index length) {
    graph::Graph graph;
    graph::Tensors inputs, numbers;
    for (Index i = 0; i < vectors; ++i) inputs.push_back(graph.shared_input({length}));
    const graph::Tensor all = graph.shared_input({std::max<Index>(scalars, 1)});
    for (Index i = 0; i < scalars; ++i) numbers.push_back(slice(all, 0, i, 1));
    const graph::Tensors outputs = formula(inputs, numbers);
    inputs.push_back(all);
    return space.backend
        ->compile(graph, {.varying = ids_of(inputs), .outputs = ids_of(outputs)}, space.precision)
        ->start({});
  };
  whole_piece_ = start(piece_);
  if (space.size % piece_ != 0) last_piece_ = start(space.size % piece_);
}

void Entrywise::run(std::span<const View> vectors, ConstSpan scalars, std::span<const View> outputs) const {
  const Vector numbers = scalars.empty() ? Vector() : space_.resized(std::ssize(scalars)).upload(scalars);
  std::vector<Call> calls(ceil_div(space_.size, piece_));
  for (Index first = 0; Call & call : calls) {
    const Index count = std::min(piece_, space_.size - first);
    for (const View& vector : vectors) call.inputs.push_back(vector.part(first, count));
    call.inputs.push_back(numbers.view());
    for (const View& output : outputs) call.outputs.push_back(output.part(first, count));
    first += count;
  }
  if (space_.size >= piece_) whole_piece_->run(std::span(calls).first(space_.size / piece_));
  if (last_piece_) last_piece_->run(calls.back());
}

Vector Entrywise::operator()(const std::vector<Vector>& vectors, const Doubles& scalars) const {
  Vector result = space_.allocate();
  run(views_of(vectors), scalars, std::vector{result.edit()});
  return result;
}

Entrywise entrywise_product(const Space& space) {
  return {space, 2, 0, [](const auto& x, const auto& /*scalars*/) { return graph::Tensors{x[0] * x[1]}; }};
}

}  // namespace lossland
