#include "tools/ranks/ranks.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "io/files.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

// Open MPI sets the first, MPICH and Slurm's PMI-2 the second, and srun with PMIx the third.
bool launched_with_others() {
  const auto several = [](const char* variable) {
    const char* count = std::getenv(variable);
    return count != nullptr && std::atoi(count) > 1;
  };
  return several("OMPI_COMM_WORLD_SIZE") || several("PMI_SIZE") ||
         (std::getenv("PMIX_RANK") != nullptr && several("SLURM_STEP_NUM_TASKS"));
}

}  // namespace

// MPI is in a module of its own, so that other runs neither load nor need its libraries.
Ranks* join_ranks() {
  if (!launched_with_others()) return nullptr;
  const Path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const Path& module : {folder / "liblossland_mpi.so", folder / "../lib/lossland/liblossland_mpi.so"}) {
    if (!std::filesystem::exists(module)) continue;
    void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* start = library != nullptr ? dlsym(library, "lossland_start_mpi") : nullptr;
    if (start == nullptr) refuse("cannot load MPI: {}", dlerror());
    Ranks* ranks = reinterpret_cast<Ranks* (*)()>(start)();
    if (ranks == nullptr)
      refuse("this MPI library does not allow threads, or is not the one that started the job");
    if (ranks->rank() != 0) discard_writes();
    return ranks;
  }
  refuse(
      "this lossland was built without MPI. Install libopenmpi-dev and build it again, or run one process");
}

void require_agreement(Ranks& ranks, const std::string& text, std::string_view what) {
  const Doubles own(text.begin(), text.end());
  Doubles first = own;
  ranks.broadcast(first);
  if (first != own) refuse("{} from those of rank 0. Every machine needs the same program and files", what);
}

}  // namespace lossland
