#pragma once

#include "landscapes/backends/gpu/device.hpp"
#include "landscapes/core/column.hpp"

// How samples get into a tile.
namespace lossland::gpu {

// Some rows of a column. The device has a list of them too, unless they are consecutive.
struct Rows {
  std::span<const Index> numbers;
  std::optional<Place> on_device;
};

// Fills a tile's buffer, whose innermost axis is the samples. Unless it is a VectorColumn or was made below,
// a column is streamed: read on the host, and sent in its own type. The caller has the device's turn.
void load_samples(Device& device, const Column& column, const Rows& rows, Place to);

// The column moves to the device once as many samples have been streamed as it has, if there is room.
ColumnPtr resident_column(Device& device, ColumnPtr source);
// `on_host` gives the same numbers to whoever reads the column on the host.
ColumnPtr mask_column(Device& device, const RandomMask& mask, ColumnPtr on_host);

}  // namespace lossland::gpu
