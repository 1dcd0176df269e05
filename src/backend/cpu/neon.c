// The kernels for 64-bit Arm.
#include "backend/cpu/kernels.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define TABLE qy_kernels_neon
#define TABLE_NAME "neon"
#define LANES 4
#define REGISTERS 32
#include "backend/cpu/simd/vector.h"

// Not vminq and vmaxq, which treat NaN otherwise.
INLINE vec vec_min(vec a, vec b) { return choose(a < b, a, b); }
INLINE vec vec_max(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_round(vec a) { return vrndnq_f32(a); }
INLINE bvec vec_bytes(vec a) {
    return __builtin_convertvector(__builtin_convertvector(a, ivec), bvec);
}
INLINE vec vec_of_bytes(bvec a) { return __builtin_convertvector(a, vec); }
INLINE vec load_few(const float *from, size_t n) { return load_by_lane(from, n); }
INLINE void store_few(float *to, vec a, size_t n) { store_by_lane(to, a, n); }

#include "backend/cpu/simd/table.h"
#endif
