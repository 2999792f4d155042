#pragma once

#include <cstdint>
#include <span>

#include "landscapes/core/shape.hpp"

namespace lossland::io {

// Bilinear interpolation that averages when it shrinks, as Pillow's and torchvision's does. Both shapes are
// (height, width, channels). Level is std::uint8_t or std::uint16_t.
template <class Level>
void resize_image(std::span<const Level> source, const Shape& from, std::span<Level> result, const Shape& to);

}  // namespace lossland::io
