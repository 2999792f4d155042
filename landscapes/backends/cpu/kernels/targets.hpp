#pragma once

// Include before any Highway header. x86 gets AVX-512, AVX2 and a portable fallback; Arm gets NEON.
// Register tiles are arrays of vectors, which the sizeless SVE and RVV types do not allow.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
