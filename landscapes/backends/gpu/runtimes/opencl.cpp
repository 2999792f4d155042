#include <algorithm>
#include <bit>
#include <limits>

#include "landscapes/backends/gpu/runtimes/opencl_api.hpp"
#include "landscapes/backends/gpu/runtimes/runtime.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::gpu {
namespace {

using namespace opencl;

constexpr const char* kDialect = R"(
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF
typedef long Long;
typedef ulong Bits;
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define SHARED __local __attribute__((aligned(16)))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define LOCAL_ID get_local_id(0)
#define GROUP_ID get_group_id(0)
#define CALL get_group_id(1)
#define HIGH_PRODUCT mul_hi
)";

const Loader& loader() {
  static const Loader loaded{
      {{"libOpenCL.so.1"}, "OpenCL is not installed. Install your GPU's OpenCL driver, or pocl-opencl-icd"}};
  return loaded;
}

void check(cl_int status) {
  // A driver may allocate a buffer only when it is first used.
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE)
    refuse("the OpenCL device ran out of memory. Stop other programs on it, or use --device cpu");
  if (status != CL_SUCCESS) throw std::runtime_error(fmt::format("OpenCL failed with error {}", status));
}

// Calls a function whose last parameter is its status.
template <class Function, class... Arguments>
auto create(Function function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto made = function(arguments..., &status);
  check(status);
  return made;
}

template <class Function, class... Arguments>
std::string text_from(Function function, Arguments... arguments) {
  size_t size = 0;
  check(function(arguments..., 0, nullptr, &size));
  std::string text(size, '\0');
  check(function(arguments..., size, text.data(), nullptr));
  return text.c_str();
}

template <class T>
T info(cl_device_id device, cl_device_info which) {
  T value{};
  check(loader().clGetDeviceInfo(device, which, sizeof(T), &value, nullptr));
  return value;
}

bool is_gpu(cl_device_id device) {
  return (info<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) == 0;
}

// Those of all platforms, GPUs first. Finding none is an error of the call, which leaves the count at 0.
std::vector<cl_device_id> all_devices() {
  const Loader& api = loader();
  cl_uint count = 0;
  api.clGetPlatformIDs(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(count);
  if (count > 0) check(api.clGetPlatformIDs(count, platforms.data(), nullptr));
  std::vector<cl_device_id> devices;
  for (const cl_platform_id platform : platforms) {
    if (api.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    devices.resize(devices.size() + count);
    check(api.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, &devices[devices.size() - count], nullptr));
  }
  if (devices.empty()) refuse("OpenCL finds no device. Install your GPU's OpenCL driver, or pocl-opencl-icd");
  std::stable_partition(devices.begin(), devices.end(), is_gpu);
  return devices;
}

class OpenCl final : public Runtime {
 public:
  explicit OpenCl(Index number) : device_(all_devices().at(number)) {
    const DeviceDescription description = list_opencl_devices().at(number);
    if (info<cl_device_fp_config>(device_, CL_DEVICE_DOUBLE_FP_CONFIG) == 0)
      refuse("{} has no float64, in which lossland adds up its sums. Use another device", description.model);
    if (info<size_t>(device_, CL_DEVICE_MAX_WORK_GROUP_SIZE) < kGroup)
      refuse("{} cannot run groups of {} threads. Use another device", description.model, kGroup);
    if (info<cl_device_fp_config>(device_, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    context_ = create(api_.clCreateContext, nullptr, 1, &device_, nullptr, nullptr);
    queue_ = create(api_.clCreateCommandQueue, context_, device_, 0);
    const Index threads_per_unit = description.is_gpu ? 8 * kGroup : kGroup;
    properties_ = {
        .description = description,
        // OpenCL cannot tell how much other programs have taken.
        .free_bytes = description.memory,
        .threads = info<cl_uint>(device_, CL_DEVICE_MAX_COMPUTE_UNITS) * threads_per_unit,
        .dialect = kDialect,
        .compiler = fmt::format("{} {} {} {}", description.model,
                                text_from(api_.clGetDeviceInfo, device_, CL_DEVICE_VERSION),
                                text_from(api_.clGetDeviceInfo, device_, CL_DRIVER_VERSION), options_),
        .library = "CLBlast"};
  }

  const Properties& properties() const override { return properties_; }

  Memory allocate(Index bytes) override {
    cl_int status = CL_SUCCESS;
    const cl_mem buffer = api_.clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_INVALID_BUFFER_SIZE) return Memory::none;
    check(status);
    return std::bit_cast<Memory>(buffer);
  }

  void free(Memory memory) override {
    wait();
    check(api_.clReleaseMemObject(buffer_of(memory)));
  }

  void write(Memory to, Index offset, std::span<const std::byte> from) override {
    check(api_.clEnqueueWriteBuffer(queue_, buffer_of(to), CL_TRUE, offset, from.size(), from.data(), 0,
                                    nullptr, nullptr));
  }

  void read(Memory from, Index offset, std::span<std::byte> to) override {
    check(api_.clEnqueueReadBuffer(queue_, buffer_of(from), CL_TRUE, offset, to.size(), to.data(), 0, nullptr,
                                   nullptr));
  }

  std::string compile(const std::string& source) const override {
    const char* text = source.c_str();
    const auto program = built(create(api_.clCreateProgramWithSource, context_, 1, &text, nullptr));
    size_t size = 0;
    check(api_.clGetProgramInfo(program.get(), CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr));
    std::string binary(size, '\0');
    char* start = binary.data();
    check(api_.clGetProgramInfo(program.get(), CL_PROGRAM_BINARIES, sizeof(start), &start, nullptr));
    return binary;
  }

  Kernel load(const std::string& binary) override {
    const size_t size = binary.size();
    const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
    const auto program =
        built(create(api_.clCreateProgramWithBinary, context_, 1, &device_, &size, &start, nullptr));
    return std::bit_cast<Kernel>(create(api_.clCreateKernel, program.get(), "run"));
  }

  void launch(Kernel handle, Grid grid, std::span<const Word> arguments) override {
    const auto kernel = std::bit_cast<cl_kernel>(handle);
    for (cl_uint i = 0; i < arguments.size(); ++i)
      check(api_.clSetKernelArg(kernel, i, sizeof(Word), &arguments[i]));
    const std::array<size_t, 2> all = {static_cast<size_t>(grid.groups * grid.threads),
                                       static_cast<size_t>(grid.calls)},
                                group = {static_cast<size_t>(grid.threads), 1};
    check(api_.clEnqueueNDRangeKernel(queue_, kernel, 2, nullptr, all.data(), group.data(), 0, nullptr,
                                      nullptr));
  }

  void multiply(const MatrixProduct& product) override {
    product.precision == Precision::float32
        ? multiply_with<float>(clblast_.CLBlastSgemmStridedBatched, product)
        : multiply_with<double>(clblast_.CLBlastDgemmStridedBatched, product);
  }

  void wait() override { check(api_.clFinish(queue_)); }

 private:
  using Program = std::unique_ptr<_cl_program, decltype(Loader::clReleaseProgram)>;

  static cl_mem buffer_of(Memory memory) { return std::bit_cast<cl_mem>(memory); }

  Program built(cl_program created) const {
    Program program(created, api_.clReleaseProgram);
    if (api_.clBuildProgram(created, 1, &device_, options_.c_str(), nullptr, nullptr) == CL_SUCCESS)
      return program;
    throw std::runtime_error("OpenCL could not compile a kernel: " +
                             text_from(api_.clGetProgramBuildInfo, created, device_, CL_PROGRAM_BUILD_LOG));
  }

  template <class T>
  void multiply_with(Clblast::Gemm<T> gemm, const MatrixProduct& product) {
    const auto& [left, right, result] = product.matrices;
    // CLBlast's kernels count in 32 bits.
    const auto last_line = [&](const Matrices& each, Index lines) {
      return each.offset + (product.batch - 1) * each.batch_stride + lines * each.leading;
    };
    if (std::max({last_line(left, left.transposed ? product.rows : product.terms),
                  last_line(right, right.transposed ? product.terms : product.columns),
                  last_line(result, product.columns)}) > std::numeric_limits<int>::max())
      refuse("the model is too large for CLBlast. Use --device cuda or --device cpu");
    // CLBlast refuses a result's stride of 0, even for one matrix.
    const Index result_stride = product.batch == 1 ? result.leading * product.columns : result.batch_stride;
    check(gemm(kColumnMajor, left.transposed ? kTransposed : kPlain, right.transposed ? kTransposed : kPlain,
               product.rows, product.columns, product.terms, 1, buffer_of(left.memory), left.offset,
               left.leading, left.batch_stride, buffer_of(right.memory), right.offset, right.leading,
               right.batch_stride, product.accumulate ? 1 : 0, buffer_of(result.memory), result.offset,
               result.leading, result_stride, product.batch, &queue_, nullptr));
  }

  const Loader& api_ = loader();
  const Clblast clblast_{{{"libclblast.so.1"}, "OpenCL needs the library CLBlast. Install libclblast1"}};
  cl_device_id device_;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  std::string options_ = "-cl-std=CL1.2 -w";
  Properties properties_;
};

}  // namespace

std::vector<DeviceDescription> list_opencl_devices() {
  std::vector<DeviceDescription> devices;
  for (const cl_device_id device : all_devices()) {
    // A driver that does not know the question leaves the zeros.
    std::string uuid(CL_UUID_SIZE_KHR, '\0');
    loader().clGetDeviceInfo(device, CL_DEVICE_UUID_KHR, uuid.size(), uuid.data(), nullptr);
    devices.push_back({.name = fmt::format("opencl:{}", devices.size()),
                       .model = text_from(loader().clGetDeviceInfo, device, CL_DEVICE_NAME),
                       .memory = static_cast<Index>(info<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE)),
                       .is_gpu = is_gpu(device),
                       .uuid = uuid});
  }
  return devices;
}

std::unique_ptr<Runtime> open_opencl(Index number) { return std::make_unique<OpenCl>(number); }

}  // namespace lossland::gpu
