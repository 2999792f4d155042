#pragma once

#include <optional>
#include <string>

#include "landscapes/landscape.hpp"

namespace lossland {

// Compares the loss, the gradient and one Hessian product of the same landscape on two backends, on a few
// samples. If they differ by more than rounding explains, says which does and by how much.
std::optional<std::string> disagreement(const Landscape& tested, const Landscape& reference,
                                        const Vector& point);

}  // namespace lossland
