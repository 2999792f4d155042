#include <cmath>
#include <map>

#include "io/models/onnx/call.hpp"

// PyTorch writes in-place dropout, channel dropout and stochastic depth as
// x * Cast(RandomUniformLike(mask) < p) / p, where p is the probability of keeping an entry.
namespace lossland::io::onnx {
namespace {

bool has_default(const Operation& operation, const std::string& attribute, double usual) {
  return !operation.attributes.contains(attribute) ||
         operation.attributes.at(attribute).reals == std::vector{usual};
}

}  // namespace

void gather_dropouts(Body& body) {
  std::map<std::string, const Operation*> producers;
  for (const Operation& operation : body.operations)
    for (const std::string& name : operation.outputs) producers[name] = &operation;
  // The operation behind one input of another, if it has this type and number of inputs.
  const auto source = [&](const Operation* reader, std::size_t input, std::string_view type,
                          std::size_t inputs) -> const Operation* {
    const auto found = reader != nullptr ? producers.find(reader->inputs[input]) : producers.end();
    return found != producers.end() && found->second->type == type && found->second->inputs.size() == inputs
               ? found->second
               : nullptr;
  };
  for (Operation& product : body.operations) {
    if (product.type != "Mul" || product.inputs.size() != 2) continue;
    const Operation* const scaled = source(&product, 1, "Div", 2);
    const Operation* const cast = source(scaled, 0, "Cast", 1);
    const Operation* const kept =
        source(cast != nullptr ? cast : source(scaled, 0, "CastLike", 2), 0, "Less", 2);
    const Operation* const noise = source(kept, 0, "RandomUniformLike", 1);
    if (noise == nullptr || !has_default(*noise, "low", 0) || !has_default(*noise, "high", 1)) continue;
    // The threshold is cast like the noise, which is not going to be drawn.
    const Operation* const threshold = source(kept, 1, "CastLike", 2);
    product.type = "Dropout";
    product.inputs = {product.inputs[0], threshold != nullptr ? threshold->inputs[0] : kept->inputs[1],
                      scaled->inputs[1], noise->inputs[0]};
  }
}

Tensor gathered_dropout(const Call& c) {
  const double kept = c.real(1);
  if (!(std::abs(c.real(2) - kept) < 1e-6 * kept))
    refuse("a random mask must be divided by its mean, as dropout's is");
  if (c[3].shape() == c[0].shape()) return layers::dropout(c[0], 1 - kept);
  // Only what is computed from a sample gets a mask of its own, so the ones are made from a corner of the
  // input.
  require_rank(c[3], c[0].rank(), c[0].rank());
  Tensor corner = c[0];
  for (Index axis = 0; axis < corner.rank(); ++axis) corner = slice(corner, axis, 0, c[3].extent(axis));
  return c[0] * layers::dropout(1.0 - less(corner, corner), 1 - kept);
}

}  // namespace lossland::io::onnx
