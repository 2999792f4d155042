#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "tests/gpu/cuda_double/double.hpp"

struct CUgraph_st {
  const void* context;
  struct Node {
    std::function<void()> work;
    // A node's handle is its number.
    std::vector<CUgraphNode> awaited;
  };
  std::vector<Node> nodes;
  // What the next node will wait for.
  std::vector<CUgraphNode> last;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUctx_st {
  CUgraph capture = nullptr;
  std::map<const char*, std::size_t> allocations;
  std::set<const void*> streams;
  std::size_t used = 0;
};

// The functions are those of the prelude in nvrtc.cpp. They are null for a kernel that cannot run here.
struct CUfunc_st {
  const void* context;
  void (*run_thread)(void** parameters, const unsigned* place, void (*barrier)()) = nullptr;
  bool (*pointers_satisfy)(void** parameters, bool (*test)(const void*, std::size_t)) = nullptr;
  int (*parameter_count)() = nullptr;
};

namespace cuda_double {
namespace {

constexpr std::size_t kPage = 4096;

bool initialised = false;
thread_local std::vector<CUcontext> contexts;
// Kernels keep their shared memory in static variables.
std::mutex launching;

CUctx_st& context() {
  EXPECT(!contexts.empty());
  return *contexts.back();
}

bool spoils_captures() { return setting("CUDA_DOUBLE_FAULT", 0) == 3; }

bool is_device(CUdevice device) {
  return initialised && device >= 0 && device < setting("CUDA_DOUBLE_DEVICES", 1);
}
std::size_t total_memory() { return setting("CUDA_DOUBLE_MEMORY", 8LL << 30); }
std::size_t whole_pages(std::size_t bytes) { return (bytes + kPage - 1) / kPage * kPage; }

// The threads of a block take turns, each up to its next barrier.
class Block {
 public:
  void run(CUfunction function, void** parameters, unsigned threads, unsigned x, unsigned y) {
    function_ = function;
    parameters_ = parameters;
    place_ = {0, x, y};
    fibers_.resize(threads);
    stacks_.resize(threads);
    for (unsigned turn = 0, waiting = threads; waiting > 0; ++turn) {
      arrived_ = 0;
      for (place_[0] = 0; place_[0] < threads; ++place_[0]) {
        // If the first thread meets no barrier, the others need no stacks of their own.
        if (turn == 0 && place_[0] > 0 && arrived_ == 0) {
          function->run_thread(parameters, place_.data(),
                               [] { EXPECT(!"all threads meet a barrier or none"); });
          continue;
        }
        if (turn == 0) start_fiber();
        swapcontext(&main_, &fibers_[place_[0]]);
      }
      waiting = arrived_;
      EXPECT(waiting == 0 || waiting == threads);
    }
  }

  static Block& instance() {
    static Block block;
    return block;
  }

 private:
  void start_fiber() {
    ucontext_t& fiber = fibers_[place_[0]];
    getcontext(&fiber);
    fiber.uc_stack = {stacks_[place_[0]].data(), 0, stacks_[0].size()};
    fiber.uc_link = &main_;
    makecontext(
        &fiber,
        [] { instance().function_->run_thread(instance().parameters_, instance().place_.data(), barrier); },
        0);
  }

  static void barrier() {
    Block& block = instance();
    ++block.arrived_;
    swapcontext(&block.fibers_[block.place_[0]], &block.main_);
  }

  CUfunction function_ = nullptr;
  void** parameters_ = nullptr;
  std::array<unsigned, 3> place_{};
  unsigned arrived_ = 0;
  ucontext_t main_{};
  std::vector<ucontext_t> fibers_;
  std::vector<std::array<char, 1 << 15>> stacks_;
};

}  // namespace

const void* current_context() { return &context(); }
bool is_stream(const void* stream) { return context().streams.contains(stream); }

bool is_capturing() { return context().capture != nullptr; }

bool enqueue(std::function<void()> work) {
  if (!is_capturing()) {
    work();
    return true;
  }
  CUgraph_st& graph = *context().capture;
  const auto handle = reinterpret_cast<CUgraphNode>(graph.nodes.size());
  graph.nodes.push_back({std::move(work), std::exchange(graph.last, {handle})});
  return !spoils_captures();
}

bool is_allocated(const void* start, std::size_t bytes) {
  const auto* const first = static_cast<const char*>(start);
  auto found = context().allocations.upper_bound(first);
  return found != context().allocations.begin() && (--found, first + bytes <= found->first + found->second);
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuInit(unsigned flags) {
  EXPECT(flags == 0);
  initialised = setting("CUDA_DOUBLE_DEVICES", 1) > 0;
  return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  EXPECT(initialised);
  *count = static_cast<int>(setting("CUDA_DOUBLE_DEVICES", 1));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  EXPECT(is_device(ordinal));
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  EXPECT(is_device(device));
  std::snprintf(name, length, "test double %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  EXPECT(is_device(device));
  *uuid = {{static_cast<char>(setting("CUDA_DOUBLE_FIRST", 0) + device)}};
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  EXPECT(is_device(device));
  *bytes = total_memory();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const int architecture = static_cast<int>(setting("CUDA_DOUBLE_ARCH", 80));
  const std::map<CUdevice_attribute, int> known = {
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 108},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture % 10}};
  EXPECT(is_device(device) && known.contains(attribute));
  *value = known.at(attribute);
  return CUDA_SUCCESS;
}

// Each caller gets a context of its own, so that a call in the wrong one shows.
CUresult cuDevicePrimaryCtxRetain(CUcontext* made, CUdevice device) {
  EXPECT(is_device(device));
  if (setting("CUDA_DOUBLE_LOG", 0) == 1) std::fprintf(stderr, "opened device %d\n", device);
  *made = new CUctx_st;
  return static_cast<CUresult>(setting("CUDA_DOUBLE_OPENING", 0));
}

CUresult cuCtxPushCurrent(CUcontext pushed) {
  EXPECT(pushed != nullptr);
  contexts.push_back(pushed);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* popped) {
  *popped = &context();
  contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  EXPECT(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING);
  *stream = reinterpret_cast<CUstream>(new char);
  context().streams.insert(*stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  EXPECT(is_stream(stream) && !is_capturing());
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  *total = total_memory();
  *free = *total - context().used;
  return CUDA_SUCCESS;
}

// Fresh numbers are NaN, and a page that cannot be touched follows them.
CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  EXPECT(bytes > 0 && !is_capturing());
  if (context().used + bytes > total_memory()) return CUDA_ERROR_OUT_OF_MEMORY;
  const std::size_t size = whole_pages(bytes);
  auto* const pages = static_cast<char*>(mmap(nullptr, size + kPage, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  EXPECT(pages != MAP_FAILED && mprotect(pages + size, kPage, PROT_NONE) == 0);
  if (std::getenv("CUDA_DOUBLE_SOURCES") == nullptr) std::memset(pages, 0xFF, size);
  char* const start = pages + (size - bytes) / 256 * 256;
  context().allocations[start] = bytes;
  context().used += bytes;
  *address = reinterpret_cast<CUdeviceptr>(start);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  const auto freed = context().allocations.extract(reinterpret_cast<char*>(address));
  EXPECT(freed && !is_capturing());
  context().used -= freed.mapped();
  munmap(reinterpret_cast<void*>(address / kPage * kPage), whole_pages(freed.mapped()) + kPage);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  EXPECT(is_stream(stream) && is_allocated(reinterpret_cast<void*>(to), bytes) && !is_allocated(from, 1));
  EXPECT(!is_capturing());
  std::memcpy(reinterpret_cast<void*>(to), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  EXPECT(is_stream(stream) && is_allocated(reinterpret_cast<void*>(from), bytes) && !is_allocated(to, 1));
  EXPECT(!is_capturing());
  std::memcpy(to, reinterpret_cast<void*>(from), bytes);
  return CUDA_SUCCESS;
}

// It takes what the real NVRTC makes too, but can only run the shared libraries of the stand-in.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  EXPECT(!is_capturing());
  auto* const function = new CUfunc_st{current_context()};
  *module = reinterpret_cast<CUmodule>(function);
  const auto* const bytes = static_cast<const char*>(image);
  if (std::strncmp(bytes, ELFMAG, SELFMAG) != 0) {
    EXPECT(std::strstr(bytes, ".entry run(") != nullptr);
    return CUDA_SUCCESS;
  }
  const auto* const header = static_cast<const Elf64_Ehdr*>(image);
  if (header->e_machine == EM_CUDA) return CUDA_SUCCESS;
  std::string file = std::filesystem::temp_directory_path() / "kernel-XXXXXX";
  close(mkstemp(file.data()));
  std::ofstream(file).write(bytes,
                            static_cast<long>(header->e_shoff) + header->e_shnum * header->e_shentsize);
  void* const library = dlopen(file.c_str(), RTLD_NOW);
  std::filesystem::remove(file);
  EXPECT(library != nullptr);
  function->run_thread = reinterpret_cast<decltype(function->run_thread)>(dlsym(library, "run_thread"));
  function->pointers_satisfy =
      reinterpret_cast<decltype(function->pointers_satisfy)>(dlsym(library, "pointers_satisfy"));
  function->parameter_count = reinterpret_cast<int (*)()>(dlsym(library, "parameter_count"));
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(module);
  EXPECT((*function)->context == current_context() && std::strcmp(name, "run") == 0);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  EXPECT(function->context == current_context() && is_stream(stream));
  EXPECT(grid_x >= 1 && grid_x < 1U << 31 && grid_y >= 1 && grid_y <= 65535 && grid_z == 1);
  EXPECT(block_x >= 1 && block_x <= 1024 && block_y == 1 && block_z == 1);
  EXPECT(shared_bytes == 0 && parameters != nullptr && extra == nullptr);
  if (function->run_thread == nullptr) return CUDA_SUCCESS;
  std::vector<std::uint64_t> values(function->parameter_count());
  EXPECT(values.size() * sizeof(values[0]) <= 4096);
  for (std::size_t i = 0; i < values.size(); ++i) std::memcpy(&values[i], parameters[i], sizeof(values[i]));
  const auto run = [=]() mutable {
    std::vector<void*> places;
    for (std::uint64_t& value : values) places.push_back(&value);
    EXPECT(function->pointers_satisfy(places.data(), is_allocated));
    const std::lock_guard lock(launching);
    // Blocks have no order, so they run in an unusual one.
    for (unsigned y = grid_y; y-- > 0;) {
      for (unsigned x = grid_x; x-- > 0;) Block::instance().run(function, places.data(), block_x, x, y);
    }
  };
  return enqueue(run) ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

// The global mode would forbid PyTorch's threads to allocate meanwhile.
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  EXPECT(is_stream(stream) && !is_capturing() && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  context().capture = new CUgraph_st{current_context()};
  return CUDA_SUCCESS;
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** last, std::size_t* count) {
  EXPECT(is_stream(stream) && is_capturing() && id == nullptr && graph == nullptr);
  *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  *last = context().capture->last.data();
  *count = context().capture->last.size();
  return CUDA_SUCCESS;
}

#undef cuStreamUpdateCaptureDependencies
extern "C" CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes, std::size_t count,
                                                      unsigned flags) {
  EXPECT(is_stream(stream) && is_capturing() && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  EXPECT(std::set(nodes, nodes + count).size() == count);
  context().capture->last.assign(nodes, nodes + count);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  EXPECT(is_stream(stream) && is_capturing());
  *graph = std::exchange(context().capture, nullptr);
  if (!spoils_captures()) return CUDA_SUCCESS;
  delete std::exchange(*graph, nullptr);
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  EXPECT(graph != nullptr && graph->context == current_context() && flags == 0);
  *executable = new CUgraphExec_st{*graph};
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  EXPECT(executable->context == current_context() && is_stream(stream) && !is_capturing());
  if (setting("CUDA_DOUBLE_LOG", 0) == 1) std::fprintf(stderr, "launched a graph\n");
  if (setting("CUDA_DOUBLE_FAULT", 0) == 2) return CUDA_SUCCESS;
  // Each node runs as late as it may, so that a missing dependency shows.
  std::vector<bool> has_run(executable->nodes.size());
  const std::function<void(std::size_t)> run = [&](std::size_t number) {
    if (has_run[number]) return;
    has_run[number] = true;
    for (const CUgraphNode earlier : executable->nodes[number].awaited)
      run(reinterpret_cast<std::size_t>(earlier));
    executable->nodes[number].work();
  };
  for (std::size_t number = has_run.size(); number-- > 0;) run(number);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  EXPECT(graph != nullptr);
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  EXPECT(executable != nullptr);
  delete executable;
  return CUDA_SUCCESS;
}

// The real NVRTC asks for the driver's cache of binaries.
CUresult cuGetExportTable(const void** table, const CUuuid* /*name*/) {
  *table = nullptr;
  return CUDA_ERROR_INVALID_VALUE;
}
