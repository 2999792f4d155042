#pragma once

#include <string_view>

#include "landscapes/core/shape.hpp"

namespace lossland {

// The least of the machine's memory, the control group's limit and the limit on the address space.
Index memory_allowed();

// For readers, before they allocate what a file asks for: refuses, naming `what`, if that many more bytes do
// not fit beside what the process holds.
void require_room(double bytes, std::string_view what);

}  // namespace lossland
