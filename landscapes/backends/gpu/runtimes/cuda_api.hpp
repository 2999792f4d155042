#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "landscapes/backends/gpu/runtimes/shared_library.hpp"

// The functions of NVIDIA's libraries that lossland calls, declared here so that building needs no toolkit.
// Handles are void pointers and enumerations are ints. A test compares all of it with NVIDIA's headers.
namespace lossland::gpu::cuda {

using Address = unsigned long long;
using Uuid = std::array<char, 16>;

inline constexpr int kOutOfMemory = 2, kDeviceUnavailable = 46, kCublasOutOfMemory = 3;
inline constexpr int kMultiprocessors = 16, kThreadsPerMultiprocessor = 39, kMajor = 75, kMinor = 76;
inline constexpr unsigned kNonBlockingStream = 1, kSetDependencies = 1;
inline constexpr int kThreadLocalCapture = 1;
inline constexpr int kDefaultMath = 0, kPlain = 0, kTransposed = 1;

#define LOSSLAND_IMPORT(name, ...) int (*name)(__VA_ARGS__) = library[#name]

struct Driver {
  SharedLibrary library;
  LOSSLAND_IMPORT(cuInit, unsigned);
  LOSSLAND_IMPORT(cuGetErrorString, int, const char**);
  LOSSLAND_IMPORT(cuDriverGetVersion, int*);
  LOSSLAND_IMPORT(cuDeviceGetCount, int*);
  LOSSLAND_IMPORT(cuDeviceGet, int*, int);
  LOSSLAND_IMPORT(cuDeviceGetName, char*, int, int);
  LOSSLAND_IMPORT(cuDeviceGetUuid_v2, Uuid*, int);
  LOSSLAND_IMPORT(cuDeviceTotalMem_v2, std::size_t*, int);
  LOSSLAND_IMPORT(cuDeviceGetAttribute, int*, int, int);
  LOSSLAND_IMPORT(cuDevicePrimaryCtxRetain, void**, int);
  LOSSLAND_IMPORT(cuCtxPushCurrent_v2, void*);
  LOSSLAND_IMPORT(cuCtxPopCurrent_v2, void**);
  LOSSLAND_IMPORT(cuStreamCreate, void**, unsigned);
  LOSSLAND_IMPORT(cuStreamSynchronize, void*);
  LOSSLAND_IMPORT(cuMemGetInfo_v2, std::size_t*, std::size_t*);
  LOSSLAND_IMPORT(cuMemAlloc_v2, Address*, std::size_t);
  LOSSLAND_IMPORT(cuMemFree_v2, Address);
  LOSSLAND_IMPORT(cuMemcpyHtoDAsync_v2, Address, const void*, std::size_t, void*);
  LOSSLAND_IMPORT(cuMemcpyDtoHAsync_v2, void*, Address, std::size_t, void*);
  LOSSLAND_IMPORT(cuModuleLoadData, void**, const void*);
  LOSSLAND_IMPORT(cuModuleGetFunction, void**, void*, const char*);
  LOSSLAND_IMPORT(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                  void*, void**, void**);
  LOSSLAND_IMPORT(cuStreamBeginCapture_v2, void*, int);
  LOSSLAND_IMPORT(cuStreamGetCaptureInfo_v2, void*, int*, std::uint64_t*, void**, void* const**,
                  std::size_t*);
  LOSSLAND_IMPORT(cuStreamUpdateCaptureDependencies, void*, void**, std::size_t, unsigned);
  LOSSLAND_IMPORT(cuStreamEndCapture, void*, void**);
  LOSSLAND_IMPORT(cuGraphInstantiateWithFlags, void**, void*, unsigned long long);
  LOSSLAND_IMPORT(cuGraphDestroy, void*);
  LOSSLAND_IMPORT(cuGraphLaunch, void*, void*);
  LOSSLAND_IMPORT(cuGraphExecDestroy, void*);
};

struct Nvrtc {
  SharedLibrary library;
  LOSSLAND_IMPORT(nvrtcVersion, int*, int*);
  LOSSLAND_IMPORT(nvrtcGetNumSupportedArchs, int*);
  LOSSLAND_IMPORT(nvrtcGetSupportedArchs, int*);
  LOSSLAND_IMPORT(nvrtcCreateProgram, void**, const char*, const char*, int, const char* const*,
                  const char* const*);
  LOSSLAND_IMPORT(nvrtcCompileProgram, void*, int, const char* const*);
  LOSSLAND_IMPORT(nvrtcGetProgramLogSize, void*, std::size_t*);
  LOSSLAND_IMPORT(nvrtcGetProgramLog, void*, char*);
  LOSSLAND_IMPORT(nvrtcGetCUBINSize, void*, std::size_t*);
  LOSSLAND_IMPORT(nvrtcGetCUBIN, void*, char*);
  LOSSLAND_IMPORT(nvrtcGetPTXSize, void*, std::size_t*);
  LOSSLAND_IMPORT(nvrtcGetPTX, void*, char*);
  LOSSLAND_IMPORT(nvrtcDestroyProgram, void**);
};

struct Cublas {
  template <class T>
  using Gemm = int (*)(void*, int, int, int, int, int, const T*, const T*, int, long long, const T*, int,
                       long long, const T*, T*, int, long long, int);

  SharedLibrary library;
  LOSSLAND_IMPORT(cublasCreate_v2, void**);
  LOSSLAND_IMPORT(cublasSetStream_v2, void*, void*);
  LOSSLAND_IMPORT(cublasSetWorkspace_v2, void*, void*, std::size_t);
  LOSSLAND_IMPORT(cublasSetMathMode, void*, int);
  const char* (*cublasGetStatusString)(int) = library["cublasGetStatusString"];
  Gemm<float> cublasSgemmStridedBatched = library["cublasSgemmStridedBatched"];
  Gemm<double> cublasDgemmStridedBatched = library["cublasDgemmStridedBatched"];
};

#undef LOSSLAND_IMPORT

}  // namespace lossland::gpu::cuda
