// The kernels for x86 with AVX-512 F, DQ, BW and VL.
#include "backend/cpu/kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define TABLE qy_kernels_avx512
#define TABLE_NAME "avx512"
#define LANES 16
#define REGISTERS 32
#include "backend/cpu/simd/vector.h"

INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vec_round(vec a) { return _mm512_roundscale_ps(a, _MM_FROUND_NO_EXC); }

INLINE bvec vec_bytes(vec a) { return (bvec)_mm512_cvtepi32_epi8(_mm512_cvtps_epi32(a)); }
INLINE vec vec_of_bytes(bvec a) { return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32((__m128i)a)); }

INLINE vec load_few(const float *from, size_t n) {
    return _mm512_maskz_loadu_ps((1u << n) - 1, from);
}

INLINE void store_few(float *to, vec a, size_t n) { _mm512_mask_storeu_ps(to, (1u << n) - 1, a); }

#include "backend/cpu/simd/table.h"
#endif
