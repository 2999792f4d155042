// Does not compile unless lossland's declarations of other makers' functions agree with their headers.
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <nvrtc.h>

#include <type_traits>

#undef cuStreamUpdateCaptureDependencies

#include "landscapes/backends/gpu/runtimes/cuda_api.hpp"
#include "landscapes/backends/gpu/runtimes/opencl_api.hpp"

namespace {

using namespace lossland::gpu;

// A type as a call passes it: enumerations are ints, and handles point to void.
template <class T>
struct Passed : std::conditional<std::is_class_v<T>, void, T> {};
template <class T>
requires std::is_enum_v<T>
struct Passed<T> : std::enable_if<sizeof(T) == sizeof(int), int> {
};
template <class T>
struct Passed<T*> : std::type_identity<typename Passed<T>::type*> {};
template <class T>
struct Passed<T* const> : Passed<T*> {};
template <class Result, class... Parameters>
struct Passed<Result(Parameters...)>
    : std::type_identity<typename Passed<Result>::type(typename Passed<Parameters>::type...)> {};

#define SAME(api, name) \
  static_assert(std::is_same_v<Passed<decltype(api::name)>::type, Passed<decltype(&::name)>::type>)

SAME(cuda::Driver, cuInit);
SAME(cuda::Driver, cuGetErrorString);
SAME(cuda::Driver, cuDriverGetVersion);
SAME(cuda::Driver, cuDeviceGetCount);
SAME(cuda::Driver, cuDeviceGet);
SAME(cuda::Driver, cuDeviceGetName);
SAME(cuda::Driver, cuDeviceGetUuid_v2);
SAME(cuda::Driver, cuDeviceTotalMem_v2);
SAME(cuda::Driver, cuDeviceGetAttribute);
SAME(cuda::Driver, cuDevicePrimaryCtxRetain);
SAME(cuda::Driver, cuCtxPushCurrent_v2);
SAME(cuda::Driver, cuCtxPopCurrent_v2);
SAME(cuda::Driver, cuStreamCreate);
SAME(cuda::Driver, cuStreamSynchronize);
SAME(cuda::Driver, cuMemGetInfo_v2);
SAME(cuda::Driver, cuMemAlloc_v2);
SAME(cuda::Driver, cuMemFree_v2);
SAME(cuda::Driver, cuMemcpyHtoDAsync_v2);
SAME(cuda::Driver, cuMemcpyDtoHAsync_v2);
SAME(cuda::Driver, cuModuleLoadData);
SAME(cuda::Driver, cuModuleGetFunction);
SAME(cuda::Driver, cuLaunchKernel);
SAME(cuda::Driver, cuStreamBeginCapture_v2);
// CUDA 13 has later versions of these two, which the first drivers of CUDA 12 lack.
static_assert(std::is_same_v<Passed<decltype(cuda::Driver::cuStreamGetCaptureInfo_v2)>::type,
                             Passed<PFN_cuStreamGetCaptureInfo_v11030>::type>);
static_assert(std::is_same_v<Passed<decltype(cuda::Driver::cuStreamUpdateCaptureDependencies)>::type,
                             Passed<PFN_cuStreamUpdateCaptureDependencies_v11030>::type>);
static_assert(cuda::kSetDependencies == CU_STREAM_SET_CAPTURE_DEPENDENCIES);
SAME(cuda::Driver, cuStreamEndCapture);
SAME(cuda::Driver, cuGraphInstantiateWithFlags);
SAME(cuda::Driver, cuGraphDestroy);
SAME(cuda::Driver, cuGraphLaunch);
SAME(cuda::Driver, cuGraphExecDestroy);
SAME(cuda::Nvrtc, nvrtcVersion);
SAME(cuda::Nvrtc, nvrtcGetNumSupportedArchs);
SAME(cuda::Nvrtc, nvrtcGetSupportedArchs);
SAME(cuda::Nvrtc, nvrtcCreateProgram);
SAME(cuda::Nvrtc, nvrtcCompileProgram);
SAME(cuda::Nvrtc, nvrtcGetProgramLogSize);
SAME(cuda::Nvrtc, nvrtcGetProgramLog);
SAME(cuda::Nvrtc, nvrtcGetCUBINSize);
SAME(cuda::Nvrtc, nvrtcGetCUBIN);
SAME(cuda::Nvrtc, nvrtcGetPTXSize);
SAME(cuda::Nvrtc, nvrtcGetPTX);
SAME(cuda::Nvrtc, nvrtcDestroyProgram);
SAME(cuda::Cublas, cublasCreate_v2);
SAME(cuda::Cublas, cublasSetStream_v2);
SAME(cuda::Cublas, cublasSetWorkspace_v2);
SAME(cuda::Cublas, cublasSetMathMode);
SAME(cuda::Cublas, cublasGetStatusString);
SAME(cuda::Cublas, cublasSgemmStridedBatched);
SAME(cuda::Cublas, cublasDgemmStridedBatched);
SAME(opencl::Clblast, CLBlastSgemmStridedBatched);
SAME(opencl::Clblast, CLBlastDgemmStridedBatched);

static_assert(sizeof(cuda::Uuid) == sizeof(CUuuid) &&
              cuda::kThreadLocalCapture == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(cuda::kDeviceUnavailable == CUDA_ERROR_DEVICE_UNAVAILABLE &&
              cuda::kCublasOutOfMemory == CUBLAS_STATUS_ALLOC_FAILED);
static_assert(cuda::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY &&
              cuda::kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(cuda::kMultiprocessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT &&
              cuda::kThreadsPerMultiprocessor == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR &&
              cuda::kMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR &&
              cuda::kMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(cuda::kDefaultMath == CUBLAS_DEFAULT_MATH && cuda::kPlain == CUBLAS_OP_N &&
              cuda::kTransposed == CUBLAS_OP_T);
static_assert(opencl::kColumnMajor == CLBlastLayoutColMajor && opencl::kPlain == CLBlastTransposeNo &&
              opencl::kTransposed == CLBlastTransposeYes);

}  // namespace
