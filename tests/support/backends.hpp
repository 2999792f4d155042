#pragma once

#include "tests/support/sealed_backend.hpp"

namespace lossland::testing {

// Every backend that must pass the conformance suite in tests/landscapes/backends.
inline const std::vector<const Backend*>& all_backends() {
  static const std::vector<const Backend*> backends = {&host_backend(), &sealed_backend()};
  return backends;
}

}  // namespace lossland::testing
