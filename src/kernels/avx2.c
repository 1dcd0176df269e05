// The kernels for x86 with AVX2 and FMA.
#include "kernels/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TABLE qy_kernels_avx2
#define TABLE_NAME "avx2"
#define LANES 8
#define REGISTERS 16
#include "kernels/simd/vector.h"

INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_round(vec a) { return _mm256_round_ps(a, _MM_FROUND_NO_EXC); }

INLINE vec load_few(const float *from, size_t n) {
    return _mm256_maskload_ps(from, (__m256i)first_lanes(n));
}

INLINE void store_few(float *to, vec a, size_t n) {
    _mm256_maskstore_ps(to, (__m256i)first_lanes(n), a);
}

#include "kernels/simd/table.h"
#endif
