// What vector.h leaves to an instruction set, for any width and with no intrinsics.
#pragma once

#include "backend/cpu/simd/vector.h"

INLINE vec vec_min(vec a, vec b) { return choose(a < b, a, b); }
INLINE vec vec_max(vec a, vec b) { return choose(a > b, a, b); }
INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE bvec vec_bytes(vec a) {
    return __builtin_convertvector(__builtin_convertvector(a, ivec), bvec);
}
INLINE vec vec_of_bytes(bvec a) { return __builtin_convertvector(a, vec); }
INLINE vec load_few(const float *from, size_t n) { return load_by_lane(from, n); }
INLINE void store_few(float *to, vec a, size_t n) { store_by_lane(to, a, n); }

// Floats from 2^23 up have no fraction, so adding that much rounds.
INLINE vec vec_round(vec a) {
    const vec shift = choose(a < 0, splat(-0x1p23f), splat(0x1p23f));
    return choose((a > -0x1p23f) & (a < 0x1p23f), (a + shift) - shift, a);
}
