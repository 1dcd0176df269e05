// The second moment of what a layer's rows are multiplied with: patches of its input, drawn at
// random. An error e in a row of weights adds e' H e to the power of the output's error, where H is
// that moment.
#pragma once

#include "base/random.h"
#include "plan/plan.h"

// H is kept in square blocks along its diagonal, of `chunk` elements of a row.
typedef struct {
    const qy_encoding *encoding;
    int64_t groups, chunk, chunks;
    int64_t wanted, seen; // patches
    float *second;        // [groups][chunks][chunk][chunk], the upper triangles
    float *patches;       // a few of [groups][row], which wait to be added together
} qy_hessian;

qy_status qy_hessian_create(const qy_encoding *e, qy_arena *arena, qy_hessian *out, qy_error *err);
// From one sample of the layer's input, with its channels innermost, out of `samples` to come.
void qy_hessian_add(qy_hessian *m, const float *input, int64_t samples, qy_random *random);
void qy_hessian_finish(qy_hessian *m);

// After input channel c has been divided by scales[c].
void qy_hessian_rescale(qy_hessian *m, const float *scales);

static inline float *qy_hessian_block(const qy_hessian *m, int64_t group, int64_t chunk) {
    return m->second + (group * m->chunks + chunk) * m->chunk * m->chunk;
}

// How many of a block's rows are in use; the last block may be short.
static inline int64_t qy_hessian_extent(const qy_hessian *m, int64_t chunk) {
    return QY_MIN(m->chunk, m->encoding->row - chunk * m->chunk);
}
