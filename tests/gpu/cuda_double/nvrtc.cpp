// Compiles a kernel's CUDA C with the host's compiler, into a shared library that the driver's stand-in runs.
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "tests/gpu/cuda_double/double.hpp"

struct _nvrtcProgram {
  std::string source, binary, log;
};

namespace {

constexpr std::array kArchitectures = {75, 80, 86, 89, 90};

constexpr const char* kPrelude = R"(
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes)
static const unsigned* current_place;
static void (*__syncthreads)();
struct Coordinates { unsigned x, y; };
#define threadIdx Coordinates{current_place[0], 0}
#define blockIdx Coordinates{current_place[1], current_place[2]}
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __umul64hi(x, y) (unsigned long long)((unsigned __int128)(x) * (y) >> 64)
#define OVERLOAD(name) template <class T, class... More> static T name(T x, More... more) { \
  if constexpr (sizeof(T) == 4) return __builtin_##name##f(x, more...); else return __builtin_##name(x, more...); }
OVERLOAD(fabs) OVERLOAD(floor) OVERLOAD(rint) OVERLOAD(exp) OVERLOAD(expm1) OVERLOAD(log) OVERLOAD(log1p)
OVERLOAD(sqrt) OVERLOAD(sin) OVERLOAD(cos) OVERLOAD(asin) OVERLOAD(acos) OVERLOAD(atan) OVERLOAD(tanh)
OVERLOAD(erf) OVERLOAD(pow) OVERLOAD(fma)
)";

constexpr const char* kEntryPoints = R"(
using Test = bool (*)(const void*, unsigned long);
template <class Value> static bool satisfies(Value, Test) { return true; }
template <class Value> static bool satisfies(Value* pointer, Test test) { return test(pointer, 1); }
template <int... places> struct Places {
  template <class... Values> static void call(void (*kernel)(Values...), void** parameters) {
    static_assert(((sizeof(Values) == 8) && ...));
    kernel(*(Values*)parameters[places]...);
  }
  template <class... Values> static bool check(void (*)(Values...), void** parameters, Test test) {
    return (satisfies(*(Values*)parameters[places], test) && ...);
  }
};
template <int count, int... places> struct Counted : Counted<count - 1, count - 1, places...> {};
template <int... places> struct Counted<0, places...> : Places<places...> {};
template <class... Values> static Counted<sizeof...(Values)> places_of(void (*)(Values...));

extern "C" void run_thread(void** parameters, const unsigned* place, void (*barrier)()) {
  current_place = place;
  __syncthreads = barrier;
  decltype(places_of(run))::call(run, parameters);
}
template <class... Values> static int count_of(void (*)(Values...)) { return sizeof...(Values); }
extern "C" int parameter_count() { return count_of(run); }
extern "C" bool pointers_satisfy(void** parameters, Test test) {
  return decltype(places_of(run))::check(run, parameters, test);
}
)";

bool is_faulty() { return cuda_double::setting("CUDA_DOUBLE_FAULT", 0) == 1; }

std::string contents(const std::string& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

nvrtcResult give_size(const std::string& bytes, std::size_t* size) {
  *size = bytes.size();
  return NVRTC_SUCCESS;
}

nvrtcResult give(const std::string& bytes, char* to) {
  std::ranges::copy(bytes, to);
  return NVRTC_SUCCESS;
}

}  // namespace

// No real version has this number, so the kernel cache keeps the two apart.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 1;
  *minor = std::getenv("CUDA_DOUBLE_SOURCES") != nullptr ? getpid() : is_faulty() ? 1 : 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = kArchitectures.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  std::ranges::copy(kArchitectures, architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int headers,
                               const char* const* /*texts*/, const char* const* /*names*/) {
  EXPECT(source != nullptr && headers == 0);
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  EXPECT(count == 2 && std::string(options[0]).starts_with("--gpu-architecture=") &&
         std::string(options[1]) == "--fmad=false");
  if (const char* const folder = std::getenv("CUDA_DOUBLE_SOURCES")) {
    std::ofstream(folder + ("/" + std::to_string(std::hash<std::string>()(program->source))) + ".cu")
        << program->source;
    program->binary = ".entry run(";
    return NVRTC_SUCCESS;
  }
  std::string folder = std::filesystem::temp_directory_path() / "nvrtc-XXXXXX";
  EXPECT(mkdtemp(folder.data()) != nullptr);
  std::ofstream(folder + "/kernel.cpp")
      << kPrelude << (is_faulty() ? "#define exp(x) exp(1.01f * (x))\n" : "") << program->source
      << kEntryPoints;
  const int status = std::system(("cd '" + folder +
                                  "' && " HOST_COMPILER " -std=c++17 -w -ffp-contract=off -pipe "
                                  "-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error "
                                  "-fPIC -shared -nostdlib -Wl,-Bsymbolic -s kernel.cpp -o kernel.so 2> log")
                                     .c_str());
  program->binary = contents(folder + "/kernel.so");
  program->log = contents(folder + "/log");
  std::filesystem::remove_all(folder);
  return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, std::size_t* size) {
  return give_size(program->log, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* to) { return give(program->log, to); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  return give_size(program->binary, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* to) { return give(program->binary, to); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, std::size_t* size) {
  return give_size(program->binary, size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* to) { return give(program->binary, to); }

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}
