// The vector type that everything in this folder is written on, with the compiler's own operators.
// A file for an instruction set defines LANES and REGISTERS, includes this, defines the functions
// that are only declared here, and includes table.h.
#pragma once

#include <math.h>
#include <string.h>

#include "backend/cpu/pass.h"

#define INLINE static inline __attribute__((always_inline, unused))

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES))); // a comparison gives 0 or -1
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef qy_bf16 hvec __attribute__((vector_size(2 * LANES)));
typedef uint8_t bvec __attribute__((vector_size(LANES)));

INLINE vec vec_min(vec a, vec b); // b if either is NaN
INLINE vec vec_max(vec a, vec b); // likewise
INLINE vec vec_fma(vec a, vec b, vec c);
INLINE vec vec_round(vec a);  // ties to even
INLINE bvec vec_bytes(vec a); // of whole numbers from 0 to 255
INLINE vec vec_of_bytes(bvec a);
INLINE vec load_few(const float *from, size_t n); // n < LANES; the rest are zeros
INLINE void store_few(float *to, vec a, size_t n);

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec keep(ivec where, vec a) { return (vec)(where & (ivec)a); }
INLINE vec choose(ivec where, vec a, vec b) {
    return (vec)((where & (ivec)a) | (~where & (ivec)b));
}
INLINE ivec is_number(vec a) { return a <= INFINITY; }

// NaN stays NaN.
INLINE vec clamp(vec a, vec lo, vec hi) { return vec_min(hi, vec_max(lo, a)); }

INLINE ivec first_lanes(size_t n) {
    ivec index;
    for (int i = 0; i < LANES; i++) index[i] = i;
    return index < (int32_t)n;
}

INLINE vec load_by_lane(const float *from, size_t n) {
    vec a = {0};
    for (size_t i = 0; i < n; i++) a[i] = from[i];
    return a;
}

INLINE void store_by_lane(float *to, vec a, size_t n) {
    for (size_t i = 0; i < n; i++) to[i] = a[i];
}

// The first n lanes, at any alignment. With a constant n the test costs nothing.
INLINE vec load(const float *from, size_t n) {
    if (n < LANES) return load_few(from, n);
    vec a;
    memcpy(&a, from, sizeof a);
    return a;
}

INLINE void store(float *to, vec a, size_t n) {
    if (n < LANES)
        store_few(to, a, n);
    else
        memcpy(to, &a, sizeof a);
}

INLINE vec load_bytes(const uint8_t *from, size_t n) {
    bvec bytes = {0};
    memcpy(&bytes, from, n);
    return vec_of_bytes(bytes);
}

INLINE void store_bytes(uint8_t *to, vec a, size_t n) {
    const bvec bytes = vec_bytes(a);
    memcpy(to, &bytes, n);
}

// Ties go to even.
INLINE void store_bf16(qy_bf16 *to, vec a, size_t n) {
    const uvec bits = (uvec)a;
    const hvec halves = __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, hvec);
    memcpy(to, &halves, n * sizeof *to);
}

INLINE void store_grad(qy_grad_out out, size_t at, vec a, size_t n) {
    if (out.bf16)
        store_bf16(out.bf16 + at, a, n);
    else
        store(out.floats + at, a, n);
}

INLINE void accumulate(float *to, vec a, size_t n) { store(to, load(to, n) + a, n); }

INLINE double sum_of_lanes(vec a) {
    double sum = 0;
    for (int i = 0; i < LANES; i++) sum += a[i];
    return sum;
}

// Before a loop with a small constant count, whose arrays should live in registers.
#define UNROLL _Pragma("GCC unroll 8")

// Runs the statement for each vector of [0, count), with `i` at its start and `n` its length. The
// statement is compiled twice: for whole vectors, where n is a constant, and for the remainder.
#define EACH_VECTOR(i, n, count, ...)                                                              \
    do {                                                                                           \
        const size_t end_ = (count);                                                               \
        size_t i = 0; /* NOLINT(bugprone-macro-parentheses): a name */                             \
        for (; (i) + LANES <= end_; (i) += LANES) {                                                \
            const size_t n = LANES;                                                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if ((i) < end_) {                                                                          \
            const size_t n = end_ % LANES;                                                         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)
