// The transforms of Winograd's F(4x4, 3x3), on squares of vectors. winograd.h says what they are
// for.
#pragma once

#include "backend/cpu/simd/vector.h"

enum { OUT = 4, IN = 6, PLACES = IN * IN };

// The points of interpolation are 0, +-P, +-Q and infinity. These lose fewer bits than 1 and 2.
#define P 0.625f
#define Q 1.5f

INLINE vec plus(vec a, float factor, vec b) { return vec_fma(splat(factor), b, a); }

// The transforms along one axis, from `in` to `out`.

INLINE void by_b(const vec *in, vec *out) {
    const vec even_p = plus(in[4], -Q * Q, in[2]), odd_p = plus(in[3], -Q * Q, in[1]);
    const vec even_q = plus(in[4], -P * P, in[2]), odd_q = plus(in[3], -P * P, in[1]);
    out[0] = plus(plus(in[4], -P * P - Q * Q, in[2]), P * P * Q * Q, in[0]);
    out[1] = plus(even_p, P, odd_p);
    out[2] = plus(even_p, -P, odd_p);
    out[3] = plus(even_q, Q, odd_q);
    out[4] = plus(even_q, -Q, odd_q);
    out[5] = plus(plus(in[5], -P * P - Q * Q, in[3]), P * P * Q * Q, in[1]);
}

// A polynomial of 3 or 4 terms at the six points.
INLINE void evaluate(const vec *in, vec *out, int terms) {
    const vec even_p = plus(in[0], P * P, in[2]), even_q = plus(in[0], Q * Q, in[2]);
    const vec odd_p = terms == 4 ? plus(in[1], P * P, in[3]) : in[1];
    const vec odd_q = terms == 4 ? plus(in[1], Q * Q, in[3]) : in[1];
    out[0] = in[0];
    out[1] = plus(even_p, P, odd_p);
    out[2] = plus(even_p, -P, odd_p);
    out[3] = plus(even_q, Q, odd_q);
    out[4] = plus(even_q, -Q, odd_q);
    out[5] = in[terms - 1];
}

// The transpose of that.
INLINE void collect(const vec *in, vec *out, int terms) {
    const vec even_p = in[1] + in[2], odd_p = (in[1] - in[2]) * P;
    const vec even_q = in[3] + in[4], odd_q = (in[3] - in[4]) * Q;
    out[0] = in[0] + even_p + even_q;
    out[1] = odd_p + odd_q;
    out[2] = plus(even_p * (P * P), Q * Q, even_q);
    if (terms == 4) out[3] = plus(odd_p * (P * P), Q * Q, odd_q);
    out[terms - 1] += in[5];
}

// G is `evaluate` and then a division by these.
INLINE float divisor_at(int place) {
    const float at_p = 2 * P * P * (P * P - Q * Q), at_q = 2 * Q * Q * (Q * Q - P * P);
    const float along[IN] = {P * P * Q * Q, at_p, at_p, at_q, at_q, 1};
    return along[place / IN] * along[place % IN];
}

#undef P
#undef Q

// A square of vectors in memory, for one vector of channels. Those outside the image read as zeros,
// and are not written.
typedef struct {
    float *data;
    ptrdiff_t corner, step[2];
    uint64_t outside; // bit 8 * row + column
} square;

INLINE bool square_has(const square *s, int row, int column) {
    return !(s->outside >> (8 * row + column) & 1);
}

INLINE float *square_at(const square *s, int row, int column) {
    return s->data + (s->corner + row * s->step[0] + column * s->step[1]);
}

INLINE square whole_square(float *data, ptrdiff_t step, int size) {
    return (square){data, 0, {size * step, step}};
}

// The sizes say which transform it is: 6 to 6 is B', 3 to 6 is G, 4 to 6 is A, and back are G' and
// A'.
INLINE void transform_line(const vec *in, vec *out, int from, int to) {
    if (from == to)
        by_b(in, out);
    else if (from < to)
        evaluate(in, out, from);
    else
        collect(in, out, to);
}

INLINE void transform(const square *source, int from, size_t n_from, const square *result, int to,
                      size_t n_to) {
    vec half[IN][IN], in[IN], out[IN];
    UNROLL
    for (int row = 0; row < from; row++) {
        UNROLL
        for (int i = 0; i < from; i++)
            in[i] = square_has(source, row, i) ? load(square_at(source, row, i), n_from) : splat(0);
        transform_line(in, out, from, to);
        UNROLL
        for (int i = 0; i < to; i++) half[i][row] = out[i];
    }
    UNROLL
    for (int column = 0; column < to; column++) {
        transform_line(half[column], out, from, to);
        UNROLL
        for (int i = 0; i < to; i++)
            if (square_has(result, i, column)) store(square_at(result, i, column), out[i], n_to);
    }
}
