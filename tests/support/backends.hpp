#pragma once

#include "tests/support/sealed_backend.hpp"

namespace lossland::testing {

// The backends that the conformance suite in tests/landscapes/backends runs on: the CPU and the sealed one,
// or the device that LOSSLAND_TEST_DEVICE names. With LOSSLAND_TEST_PATHS=large, that device treats the
// suite's small graphs as it does large ones.
const std::vector<const Backend*>& all_backends();

// Each kernel then has to be compiled, so a run may limit its seeds with LOSSLAND_TEST_SEEDS.
int seeds_to_run(int seeds);

}  // namespace lossland::testing
