// The second moment of what a layer's rows are multiplied with: patches of its input, drawn at
// random. An error e in a row of weights adds e' H e to the power of the output's error, where H is
// that moment.
//
// If the input has errors of its own, d, which give the output an error of w' d, then C = E[x d' w]
// says how much of that a row can make up for: the power is e' H e - 2 e' C, and a constant.
#pragma once

#include "base/random.h"
#include "plan/plan.h"

typedef struct {
    int64_t room, count;
    float *inputs, *errors; // x and d: [room][groups][row]; errors only where there is a C
} qy_patches;

// H is kept in square blocks along its diagonal, of `chunk` elements of a row. Each block has its
// part of C to its right, if there is one: a column for each of the group's channels.
typedef struct {
    const qy_encoding *encoding;
    int threads;
    int64_t groups, chunk, chunks, width;
    int64_t taps;         // so many neighbours in a block are of one input channel
    int64_t wanted, seen; // patches
    int64_t samples;      // that were added
    float *second;        // [groups][chunks][chunk][width]; of H, only the upper triangles
    float *mean;          // [groups][row]
    qy_patches waiting;   // to be added together
    float *effects;       // theirs, for C: [room][channels]
    qy_patches held;      // of a few samples that are left out of H, to test it on
} qy_hessian;

// A `whole` one has C, and blocks as wide as most rows. The others are small enough for all of a
// model's to be gathered at once.
qy_status qy_hessian_create(const qy_encoding *e, bool whole, int threads, qy_arena *arena,
                            qy_hessian *out, qy_error *err);

// Adds one sample of the layer's input, out of `samples` to come. A whole Hessian also takes the
// float model's input, and both are row-major; otherwise the channels are innermost.
void qy_hessian_add(qy_hessian *m, const float *input, const float *exact, int64_t samples,
                    qy_random *random);
void qy_hessian_finish(qy_hessian *m);

static inline float *qy_hessian_block(const qy_hessian *m, int64_t group, int64_t chunk) {
    return m->second + (group * m->chunks + chunk) * m->chunk * m->width;
}

// How many of a block's rows are in use; the last block may be short.
static inline int64_t qy_hessian_extent(const qy_hessian *m, int64_t chunk) {
    return QY_MIN(m->chunk, m->encoding->row - chunk * m->chunk);
}

// Where a block begins in a patch.
static inline int64_t qy_hessian_start(const qy_hessian *m, int64_t group, int64_t chunk) {
    return group * m->encoding->row + chunk * m->chunk;
}

// Stores w' d, as far as one block causes it, for `count` patches: [count][the group's channels].
void qy_hessian_effects(const qy_hessian *m, int64_t group, int64_t chunk, const float *errors,
                        int64_t count, float *effects);
