// The program's own operator new. A large model's vectors are hundreds of megabytes each, and touching them
// for the first time in 4 KB pages took half the time of an eigenvalue search.

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

// AddressSanitizer has its own. GCC and Clang announce it in different ways.
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define LOSSLAND_SANITIZED
#endif
#endif

#if defined(MADV_HUGEPAGE) && !defined(__SANITIZE_ADDRESS__) && !defined(LOSSLAND_SANITIZED)

void* operator new(std::size_t bytes) {
  constexpr std::size_t kLarge = std::size_t{8} << 20, kAnyPage = std::size_t{1} << 16;
  auto* memory = static_cast<char*>(std::malloc(bytes > 0 ? bytes : 1));
  if (memory == nullptr) throw std::bad_alloc();
  if (bytes >= kLarge) {
    const std::size_t skipped = kAnyPage - reinterpret_cast<std::uintptr_t>(memory) % kAnyPage;
    madvise(memory + skipped, bytes - skipped, MADV_HUGEPAGE);
  }
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }

void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

#endif
