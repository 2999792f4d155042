#pragma once

#include "landscapes/backends/schedule/schedule.hpp"

namespace lossland::cpu {

// Between BatchNorm's passes, the tensors of every tile wait in main memory. One that follows cheaply from
// another that waits as long, as an activation does from its layer's result, is made again instead.
void recompute_carried(scheduling::Schedule& schedule);

}  // namespace lossland::cpu
