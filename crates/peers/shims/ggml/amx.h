// GCC 12 believes that this instruction reads only 8 of its 64 bytes, and drops the stores to the
// rest, so ggml's AMX kernels fault. Every C++ file of ggml includes this first.
#ifdef __AMX_TILE__
#include <immintrin.h>
#define _tile_loadconfig(config) __asm__ volatile("ldtilecfg (%0)" : : "r"(config) : "memory")
#endif
