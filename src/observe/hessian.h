// The second moment of what a layer's rows are multiplied with: patches of its input, drawn at
// random. An error e in a row of weights adds e' H e to the power of the output's error, where H is
// that moment.
//
// If the input has errors of its own, d, which give the output an error of w' d, then C = E[x d' w]
// says how much of that a row can make up for: the power is e' H e - 2 e' C, and a constant.
#pragma once

#include "base/random.h"
#include "run/run.h"

typedef struct {
    int64_t room, count;
    int64_t first;          // of those that were drawn last
    int64_t *positions;     // in the batch that each was drawn from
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
    int64_t samples;      // that it is made of
    float *second;        // [groups][chunks][chunk][width]; of H, only the upper triangles
    float *mean;          // [groups][row]
    qy_patches waiting;   // to be added together
    qy_patches held;      // of a few samples that are left out of H, to test it on
} qy_hessian;

// For a pass over `samples` samples, which gathers all of a model's Hessians at once. So these have
// small blocks, and no C.
qy_status qy_hessian_create(const qy_encoding *e, int64_t samples, int threads, qy_arena *arena,
                            qy_hessian *out, qy_error *err);
// From that pass's `layer` hook.
void qy_emit_hessian(qy_hessian *m, qy_program *program, qy_slot input, int batch);
// Before each of its batches, which has `count` samples from `first` on: chooses the patches.
void qy_hessian_draw(qy_hessian *m, int64_t first, int64_t count, qy_random *random);
void qy_hessian_finish(qy_hessian *m);

// All of a layer's input, row-major, as the quantized model and the float one give it.
typedef struct {
    const float *noisy, *exact;
    int64_t samples;
    qy_random random;
} qy_layer_inputs;

// One with C, and with blocks as wide as most rows. It comes finished. `backend` may be NULL.
qy_status qy_whole_hessian(const qy_encoding *e, qy_layer_inputs inputs, const qy_backend *backend,
                           int threads, qy_arena *arena, qy_hessian *m, qy_error *err);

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
