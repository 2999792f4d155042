#include <cstdlib>
#include <iostream>

#include "landscapes/backends/backend.hpp"
#include "tools/cli/cli.hpp"
#include "tools/cli/signals.hpp"
#include "tools/ranks/ranks.hpp"
#include "tools/run/process_memory.hpp"

int main(int argc, char** argv) {
  lossland::handle_signals();
  lossland::claim_process();
  const int status = lossland::run_cli({argv + 1, argv + argc}, std::cout, std::cerr, lossland::join_ranks);
  // For benchmarks, which turn it into a share of the processor's peak.
  if (std::getenv("LOSSLAND_COUNT_WORK") != nullptr)
    std::cerr << lossland::host_backend().multiplications_performed() << " multiply-adds\n";
  return status;
}
