#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>

#include "landscapes/backends/gpu/runtimes/cuda_api.hpp"
#include "landscapes/backends/gpu/runtimes/runtime.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::gpu {
namespace {

using namespace cuda;

// Without the second launch bound, the assembler spills registers to fit more groups on a multiprocessor.
constexpr const char* kDialect = R"(
typedef long long Long;
typedef unsigned long long Bits;
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP, 1) void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__ __align__(16)
#define BARRIER __syncthreads()
#define LOCAL_ID threadIdx.x
#define GROUP_ID blockIdx.x
#define CALL blockIdx.y
#define HIGH_PRODUCT __umul64hi
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
)";

// The oldest and the newest major version whose functions are those of cuda_api.hpp.
constexpr int kOldestCuda = 12, kNewestCuda = 13;

std::string error_text(const Driver& api, int status) {
  const char* text = nullptr;
  api.cuGetErrorString(status, &text);
  return text != nullptr ? text : fmt::format("error {}", status);
}

const Driver& driver() {
  static const Driver loaded = [] {
    const Driver api{{{"libcuda.so.1"}, "CUDA needs NVIDIA's driver. Install it, or use --device cpu"}};
    if (const int status = api.cuInit(0); status != 0)
      refuse("NVIDIA's driver did not start ({}). Check that nvidia-smi shows a GPU",
             error_text(api, status));
    return api;
  }();
  return loaded;
}

[[noreturn]] void refuse_full_gpu() {
  refuse("the GPU ran out of memory. Stop other programs on it, or use another --device");
}

void check(int status) {
  if (status == kOutOfMemory) refuse_full_gpu();
  if (status == kDeviceUnavailable)
    refuse("another program has the GPU to itself. Wait for it to end, or use another --device");
  if (status != 0) throw std::runtime_error("CUDA failed: " + error_text(driver(), status));
}

// Calls a function of the driver whose first parameter is its result.
template <class Result, class... Parameters, class... Arguments>
Result query(int (*function)(Result*, Parameters...), Arguments... arguments) {
  Result result{};
  check(function(&result, arguments...));
  return result;
}

// The loader's own places come first, since they include what PyTorch has loaded. A driver cannot run code
// from a toolkit of a later major version.
SharedLibrary toolkit_library(std::string_view name, std::string_view package,
                              const std::vector<std::string>& further_folders) {
  const int major = query(driver().cuDriverGetVersion) / 1000;
  if (major < kOldestCuda)
    refuse("NVIDIA's driver supports CUDA {}, and lossland needs {}. Update the driver", major, kOldestCuda);
  const int newest = std::min(major, kNewestCuda);
  const char* const home = std::getenv("CUDA_HOME");
  std::vector<std::string> files, folders = {"", fmt::format("{}/lib64/", home ? home : "/usr/local/cuda")};
  for (const std::string& folder : further_folders) folders.push_back(folder + "/");
  for (const std::string& folder : folders) {
    for (int version = newest; version >= kOldestCuda; --version)
      files.push_back(fmt::format("{}lib{}.so.{}", folder, name, version));
  }
  return {files, fmt::format("CUDA needs {}. Install the CUDA {} toolkit, and set CUDA_HOME or "
                             "LD_LIBRARY_PATH if it is not in /usr/local/cuda",
                             package, newest)};
}

// Makes a context the thread's own for a while. PyTorch may be using another one on the same thread.
class Current {
 public:
  explicit Current(void* context) { check(driver().cuCtxPushCurrent_v2(context)); }
  Current(const Current&) = delete;
  ~Current() {
    void* popped = nullptr;
    driver().cuCtxPopCurrent_v2(&popped);
  }
};

class Cuda final : public Runtime {
 public:
  Cuda(Index number, const std::vector<std::string>& folders)
      : nvrtc_{toolkit_library("nvrtc", "the compiler NVRTC", folders)},
        cublas_{toolkit_library("cublas", "cuBLAS", folders)},
        device_(query(api_.cuDeviceGet, static_cast<int>(number))),
        context_(query(api_.cuDevicePrimaryCtxRetain, device_)) {
    const Current current(context_);
    stream_ = query(api_.cuStreamCreate, kNonBlockingStream);
    check_cublas(cublas_.cublasCreate_v2(&handle_));
    check_cublas(cublas_.cublasSetStream_v2(handle_, stream_));
    const DeviceDescription description = list_cuda_devices().at(number);
    // Without a workspace, cuBLAS would allocate one in every graph. Setting the stream would take it away.
    const Index workspace = std::min(Index{32} << 20, description.memory / 256);
    check_cublas(cublas_.cublasSetWorkspace_v2(
        handle_, std::bit_cast<void*>(query(api_.cuMemAlloc_v2, workspace)), workspace));
    // This mode keeps at least the precision of the operands, so it excludes TF32.
    check_cublas(cublas_.cublasSetMathMode(handle_, kDefaultMath));

    std::size_t total = 0;
    int major = 0, minor = 0;
    check_nvrtc(nvrtc_.nvrtcVersion(&major, &minor));
    // The toolkit's NVRTC looks for this only in the loader's own places.
    nvrtc_.library.load_neighbour(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    choose_architecture(major);
    properties_ = {.description = description,
                   .free_bytes = static_cast<Index>(query(api_.cuMemGetInfo_v2, &total)),
                   .threads = Index{attribute(kMultiprocessors)} * attribute(kThreadsPerMultiprocessor),
                   .dialect = kDialect,
                   .compiler = fmt::format("NVRTC {}.{} {} {}", major, minor, architecture_, kNoFusing),
                   .library = "cuBLAS"};
  }

  const Properties& properties() const override { return properties_; }

  Memory allocate(Index bytes) override {
    const Current current(context_);
    Address address = 0;
    const int status = api_.cuMemAlloc_v2(&address, bytes);
    if (status == kOutOfMemory) return Memory::none;
    check(status);
    return Memory{address};
  }

  void free(Memory memory) override {
    const Current current(context_);
    wait();
    check(api_.cuMemFree_v2(address_of(memory, 0)));
  }

  void write(Memory to, Index offset, std::span<const std::byte> from) override {
    const Current current(context_);
    check(api_.cuMemcpyHtoDAsync_v2(address_of(to, offset), from.data(), from.size(), stream_));
    wait();
  }

  void read(Memory from, Index offset, std::span<std::byte> to) override {
    const Current current(context_);
    check(api_.cuMemcpyDtoHAsync_v2(to.data(), address_of(from, offset), to.size(), stream_));
    wait();
  }

  std::string compile(const std::string& source) const override {
    void* program = nullptr;
    check_nvrtc(nvrtc_.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
    const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc_.nvrtcDestroyProgram);
    const auto fetch = [&](auto get_size, auto get) {
      std::size_t size = 0;
      check_nvrtc(get_size(program, &size));
      std::string bytes(size, '\0');
      check_nvrtc(get(program, bytes.data()));
      return bytes;
    };
    const std::array options = {architecture_.c_str(), kNoFusing};
    if (nvrtc_.nvrtcCompileProgram(program, options.size(), options.data()) != 0) {
      throw std::runtime_error("NVRTC could not compile a kernel: " +
                               fetch(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog));
    }
    return makes_ptx_ ? fetch(nvrtc_.nvrtcGetPTXSize, nvrtc_.nvrtcGetPTX)
                      : fetch(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN);
  }

  Kernel load(const std::string& binary) override {
    const Current current(context_);
    void* const module = query(api_.cuModuleLoadData, binary.c_str());
    return std::bit_cast<Kernel>(query(api_.cuModuleGetFunction, module, "run"));
  }

  void launch(Kernel kernel, Grid grid, std::span<const Word> arguments) override {
    const Current current(context_);
    pointers_.clear();
    for (const Word& argument : arguments) pointers_.push_back(const_cast<Word*>(&argument));
    check(api_.cuLaunchKernel(std::bit_cast<void*>(kernel), grid.groups, grid.calls, 1, grid.threads, 1, 1, 0,
                              stream_, pointers_.data(), nullptr));
  }

  void multiply(const MatrixProduct& product) override {
    const Current current(context_);
    product.precision == Precision::float32
        ? multiply_with<float>(cublas_.cublasSgemmStridedBatched, product)
        : multiply_with<double>(cublas_.cublasDgemmStridedBatched, product);
  }

  void wait() override {
    const Current current(context_);
    check(api_.cuStreamSynchronize(stream_));
  }

  // Another thread can spoil a capture, by waiting for the whole GPU. So a failure here is no error.
  Replay record(const std::function<void()>& work) override {
    const Current current(context_);
    if (api_.cuStreamBeginCapture_v2(stream_, kThreadLocalCapture) != 0) return {};
    bool is_whole = true;
    last_nodes_.emplace();
    try {
      work();
    } catch (const std::exception&) {
      is_whole = false;
    }
    last_nodes_.reset();
    void *graph = nullptr, *executable = nullptr;
    is_whole = api_.cuStreamEndCapture(stream_, &graph) == 0 && is_whole &&
               api_.cuGraphInstantiateWithFlags(&executable, graph, 0) == 0;
    if (graph != nullptr) api_.cuGraphDestroy(graph);
    if (!is_whole) return {};
    return [this, owned = std::shared_ptr<void>(executable, api_.cuGraphExecDestroy)] {
      const Current launching(context_);
      check(api_.cuGraphLaunch(owned.get(), stream_));
    };
  }

  void begin_step(std::span<const Index> earlier) override {
    if (!last_nodes_) return;
    const Current current(context_);
    int status = 0;
    void* const* nodes = nullptr;
    std::size_t count = 0;
    check(api_.cuStreamGetCaptureInfo_v2(stream_, &status, nullptr, nullptr, &nodes, &count));
    last_nodes_->emplace_back(nodes, nodes + count);
    std::vector<void*> awaited;
    for (const Index step : earlier) {
      for (void* const node : last_nodes_->at(step + 1)) {
        if (std::ranges::count(awaited, node) == 0) awaited.push_back(node);
      }
    }
    check(api_.cuStreamUpdateCaptureDependencies(stream_, awaited.data(), awaited.size(), kSetDependencies));
  }

 private:
  // Only the multiply-adds that a kernel spells out are fused, as on the CPU.
  static constexpr const char* kNoFusing = "--fmad=false";

  static Address address_of(Memory memory, Index bytes) { return static_cast<Address>(memory) + bytes; }

  static void check_nvrtc(int status) {
    if (status != 0) throw std::runtime_error(fmt::format("NVRTC failed with error {}", status));
  }

  void check_cublas(int status) const {
    if (status == kCublasOutOfMemory) refuse_full_gpu();
    if (status != 0)
      throw std::runtime_error(fmt::format("cuBLAS failed: {}", cublas_.cublasGetStatusString(status)));
  }

  int attribute(int which) const { return query(api_.cuDeviceGetAttribute, which, device_); }

  // A GPU that is newer than NVRTC gets PTX, which its driver translates.
  void choose_architecture(int nvrtc_major) {
    const int own = 10 * attribute(kMajor) + attribute(kMinor);
    int count = 0, best = 0;
    check_nvrtc(nvrtc_.nvrtcGetNumSupportedArchs(&count));
    std::vector<int> supported(count);
    check_nvrtc(nvrtc_.nvrtcGetSupportedArchs(supported.data()));
    for (const int each : supported) best = each <= own ? std::max(best, each) : best;
    if (best == 0) {
      refuse("CUDA {} cannot compile for this GPU (sm_{}). Use an older toolkit, or --device opencl",
             nvrtc_major, own);
    }
    makes_ptx_ = best != own;
    architecture_ = fmt::format("--gpu-architecture={}_{}", makes_ptx_ ? "compute" : "sm", best);
  }

  template <class T>
  void multiply_with(Cublas::Gemm<T> gemm, const MatrixProduct& product) const {
    const auto& [left, right, result] = product.matrices;
    const auto start = [](const Matrices& matrices) {
      return std::bit_cast<T*>(address_of(matrices.memory, matrices.offset * Index{sizeof(T)}));
    };
    const T alpha = 1, beta = product.accumulate ? 1 : 0;
    check_cublas(gemm(handle_, left.transposed ? kTransposed : kPlain,
                      right.transposed ? kTransposed : kPlain, product.rows, product.columns, product.terms,
                      &alpha, start(left), left.leading, left.batch_stride, start(right), right.leading,
                      right.batch_stride, &beta, start(result), result.leading, result.batch_stride,
                      product.batch));
  }

  const Driver& api_ = driver();
  const Nvrtc nvrtc_;
  const Cublas cublas_;
  int device_;
  void *context_, *stream_ = nullptr, *handle_ = nullptr;
  std::string architecture_;
  bool makes_ptx_ = false;
  Properties properties_;
  std::vector<void*> pointers_;
  // During a recording, the nodes of the graph that had no successor when each step began.
  std::optional<std::vector<std::vector<void*>>> last_nodes_;
};

}  // namespace

std::vector<DeviceDescription> list_cuda_devices() {
  const Driver& api = driver();
  std::vector<DeviceDescription> devices;
  for (int number = 0, count = query(api.cuDeviceGetCount); number < count; ++number) {
    const int device = query(api.cuDeviceGet, number);
    std::array<char, 256> model{};
    check(api.cuDeviceGetName(model.data(), model.size(), device));
    const Uuid uuid = query(api.cuDeviceGetUuid_v2, device);
    devices.push_back({.name = fmt::format("cuda:{}", number),
                       .model = model.data(),
                       .memory = static_cast<Index>(query(api.cuDeviceTotalMem_v2, device)),
                       .is_gpu = true,
                       .uuid = {uuid.begin(), uuid.end()}});
  }
  if (devices.empty()) refuse("NVIDIA's driver finds no GPU. Check CUDA_VISIBLE_DEVICES");
  return devices;
}

std::unique_ptr<Runtime> open_cuda(Index number, const std::vector<std::string>& folders) {
  return std::make_unique<Cuda>(number, folders);
}

}  // namespace lossland::gpu
