// The kernels for x86 with AVX2 and FMA.
#include "backend/cpu/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TABLE qy_kernels_avx2
#define TABLE_NAME "avx2"
#define LANES 8
#define REGISTERS 16
#include "backend/cpu/simd/vector.h"

INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_round(vec a) { return _mm256_round_ps(a, _MM_FROUND_NO_EXC); }

INLINE bvec vec_bytes(vec a) {
    const __m256i whole = _mm256_cvtps_epi32(a);
    const __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    return (bvec)_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves));
}

INLINE vec vec_of_bytes(bvec a) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)a)));
}

INLINE vec load_few(const float *from, size_t n) {
    return _mm256_maskload_ps(from, (__m256i)first_lanes(n));
}

INLINE void store_few(float *to, vec a, size_t n) {
    _mm256_maskstore_ps(to, (__m256i)first_lanes(n), a);
}

#define OWN_CONVS &by_pairs, &by_pairs_of_grads,
#include "backend/cpu/simd/pairs.h"
#include "backend/cpu/simd/table.h"
#endif
