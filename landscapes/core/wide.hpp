#pragma once

// Compiles a function's plain loops for AVX2 too, chosen when the program starts. Both versions round alike.
// Such loops wait for memory, so still wider vectors would gain little.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define LOSSLAND_WIDE [[gnu::target_clones("avx2", "default")]]
#else
#define LOSSLAND_WIDE
#endif
