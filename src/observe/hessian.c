#include "observe/hessian.h"

#include <string.h>

#include "ops/ops.h"

enum { SMALL_CHUNK = 144, LARGE_CHUNK = 2304, PATCHES_PER_ELEMENT = 8 };
enum { HELD_ONE_IN = 10 }; // samples

static int64_t taps_of(const qy_encoding *e) {
    return QY_MAX(e->row / QY_MAX(e->layer->in[1]->shape.dim[1], 1), 1);
}

// The taps of one channel are the most alike, so a block holds whole channels where it can.
static void choose_chunks(qy_hessian *m, int64_t most) {
    const qy_encoding *e = m->encoding;
    m->taps = taps_of(e) <= most ? taps_of(e) : 1;
    const int64_t channels = QY_MAX(e->row / m->taps, 1);
    m->chunk = qy_ceil_div(channels, qy_ceil_div(channels, most / m->taps)) * m->taps;
    m->chunks = qy_ceil_div(e->row, m->chunk);
}

static int64_t patch_size(const qy_hessian *m) { return m->groups * m->encoding->row; }

static int64_t moment_size(const qy_hessian *m) {
    return m->groups * m->chunks * m->chunk * m->width;
}

static qy_status open_patches(const qy_hessian *m, int64_t room, qy_arena *arena, qy_patches *out,
                              qy_error *err) {
    out->room = room;
    QY_NEW(out->positions, arena, room, err);
    QY_NEW(out->inputs, arena, room * patch_size(m), err);
    if (m->width > m->chunk) QY_NEW(out->errors, arena, room * patch_size(m), err);
    return QY_OK;
}

static qy_status create(const qy_encoding *e, bool whole, int64_t samples, int threads,
                        qy_arena *arena, qy_hessian *m, qy_error *err) {
    *m = (qy_hessian){e, threads, qy_layer_groups(e->layer), .samples = samples};
    choose_chunks(m, whole ? LARGE_CHUNK : SMALL_CHUNK);
    m->width = m->chunk + (whole ? e->channels / m->groups : 0);
    m->wanted = QY_MAX(PATCHES_PER_ELEMENT * m->chunk, whole ? 8192 : 512);
    QY_NEW(m->second, arena, moment_size(m), err);
    QY_NEW(m->mean, arena, patch_size(m), err);
    return open_patches(m, whole ? 256 : 32, arena, &m->held, err);
}

qy_status qy_hessian_create(const qy_encoding *e, int64_t samples, int threads, qy_arena *arena,
                            qy_hessian *out, qy_error *err) {
    return create(e, false, samples, threads, arena, out, err);
}

static qy_patch_layout patch_layout(const qy_hessian *m, bool channels_last) {
    const qy_node *layer = m->encoding->layer;
    qy_patch_layout p = {m->groups * layer->in[1]->shape.dim[1],
                         {{1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}},
                         layer->op == &qy_op_conv_transpose,
                         channels_last};
    const qy_window_attrs *w = layer->attrs;
    for (int i = 0; qy_has_trait(layer, QY_SLIDES) && i < w->rank; i++)
        p.axes[i] = (qy_patch_axis){layer->in[0]->shape.dim[2 + i],
                                    layer->out[0]->shape.dim[2 + i],
                                    w->kernel[i],
                                    w->stride[i],
                                    w->dilation[i],
                                    w->pad_begin[i]};
    return p;
}

// Drawing patches.

static int64_t positions_in_sample(const qy_hessian *m) {
    const qy_encoding *e = m->encoding;
    return (int64_t)qy_value_count(e->layer->out[0]) / QY_MAX(e->channels, 1);
}

// Patches of one sample are alike, so it is whole samples that are held back: the last ones.
static int64_t held_samples(const qy_hessian *m) {
    return QY_MIN(qy_ceil_div(m->samples - 1, HELD_ONE_IN), m->held.room);
}

static qy_patches *destination(qy_hessian *m, int64_t sample) {
    return sample >= m->samples - held_samples(m) ? &m->held : &m->waiting;
}

static int64_t patches_per_sample(const qy_hessian *m, const qy_patches *to) {
    const int64_t share =
        to == &m->held ? to->room / held_samples(m) : qy_ceil_div(m->wanted, QY_MAX(m->samples, 1));
    return QY_MIN(share, positions_in_sample(m));
}

// Adds the position of patch i of a sample. A sample with no more patches than are wanted gives
// all.
static int64_t draw(qy_hessian *m, qy_patches *to, int64_t sample, int64_t i, qy_random *random) {
    const int64_t all = positions_in_sample(m);
    const int64_t place = patches_per_sample(m, to) < all ? qy_random_below(random, all) : i;
    m->seen += to == &m->waiting;
    return to->positions[to->count++] = sample * all + place;
}

void qy_hessian_draw(qy_hessian *m, int64_t first, int64_t count, qy_random *random) {
    if (!m->waiting.room) return; // the layer is not in the pass
    m->waiting.count = 0;
    m->held.first = m->held.count;
    for (int64_t sample = 0; sample < QY_MIN(count, m->samples - first); sample++) {
        qy_patches *to = destination(m, first + sample);
        for (int64_t i = 0; i < patches_per_sample(m, to); i++) draw(m, to, sample, i, random);
    }
}

// Adding them up.

static void emit_addition(qy_hessian *m, qy_program *program, qy_slot patches, qy_slot errors) {
    const qy_hessian_descriptor d = {m->waiting.room, m->groups, m->encoding->row, m->chunk,
                                     m->width - m->chunk};
    QY_EMIT(program, HESSIAN, &d, QY_MIRROR(program, m->second, moment_size(m), QY_WRITTEN),
            QY_MIRROR(program, m->mean, patch_size(m), QY_WRITTEN), patches, errors,
            errors ? qy_constant_slot(program, m->encoding->layer->in[1], QY_READ) : QY_NO_SLOT,
            QY_MIRROR(program, &m->waiting.count, 1, QY_FED));
}

static void emit_patches(const qy_hessian *m, qy_program *program, const qy_patches *which,
                         qy_slot to, qy_slot input) {
    const qy_patches_descriptor d = {patch_layout(m, true), which->room};
    QY_EMIT(program, PATCHES, &d, to, input, QY_MIRROR(program, which->positions, d.room, QY_FED),
            QY_MIRROR(program, &which->first, 1, QY_FED),
            QY_MIRROR(program, &which->count, 1, QY_FED));
}

void qy_emit_hessian(qy_hessian *m, qy_program *program, qy_slot input, int batch) {
    const int64_t room = QY_MIN(batch, m->samples) * patches_per_sample(m, &m->waiting);
    m->waiting = (qy_patches){room, .positions = qy_program_alloc(program, room, sizeof(int64_t))};
    const qy_slot waiting = qy_slot_new(program, (size_t)(room * patch_size(m)) * sizeof(float));
    emit_patches(m, program, &m->waiting, waiting, input);
    emit_addition(m, program, waiting, QY_NO_SLOT);
    emit_patches(m, program, &m->held,
                 QY_MIRROR(program, m->held.inputs, m->held.room * patch_size(m), QY_WRITTEN),
                 input);
}

void qy_hessian_finish(qy_hessian *m) {
    const float share = 1 / (float)QY_MAX(m->seen, 1);
    for (int64_t i = 0; i < moment_size(m); i++) m->second[i] *= share;
    for (int64_t i = 0; i < patch_size(m); i++) m->mean[i] *= share;
}

// A whole one. Its inputs are the host's, so the device gets only the patches.

static qy_status add_waiting(qy_hessian *m, const qy_program *program, qy_error *err) {
    qy_patches *waiting = &m->waiting;
    const size_t unused =
        (size_t)((waiting->room - waiting->count) * patch_size(m)) * sizeof(float);
    memset(waiting->inputs + waiting->count * patch_size(m), 0, unused);
    QY_TRY(qy_program_copy(program, QY_FED, err));
    QY_TRY(qy_program_submit(program, 0, program->drafts.count, err));
    waiting->count = 0;
    return QY_OK;
}

static qy_status add_samples(qy_hessian *m, qy_layer_inputs *in, const qy_program *program,
                             qy_error *err) {
    const qy_patch_layout layout = patch_layout(m, false);
    for (int64_t sample = 0; sample < m->samples; sample++) {
        qy_patches *to = destination(m, sample);
        for (int64_t i = 0; i < patches_per_sample(m, to); i++) {
            float *x = to->inputs + to->count * patch_size(m), *d = to->errors + (x - to->inputs);
            const int64_t position = draw(m, to, sample, i, &in->random);
            qy_gather_patch(&layout, in->noisy, position, x);
            qy_gather_patch(&layout, in->exact, position, d);
            for (int64_t k = 0; k < patch_size(m); k++) d[k] -= x[k];
            if (m->waiting.count == m->waiting.room) QY_TRY(add_waiting(m, program, err));
        }
    }
    return add_waiting(m, program, err);
}

qy_status qy_whole_hessian(const qy_encoding *e, qy_layer_inputs inputs, const qy_backend *backend,
                           int threads, qy_arena *arena, qy_hessian *m, qy_error *err) {
    qy_device *device;
    QY_NEW(device, arena, 1, err);
    *device = (qy_device){backend, arena, threads};
    QY_TRY(qy_device_open(device, err));
    QY_TRY(create(e, true, inputs.samples, threads, arena, m, err));
    QY_TRY(open_patches(m, m->held.room, arena, &m->waiting, err));
    const int64_t elements = m->waiting.room * patch_size(m);
    qy_program program = qy_program_make(device, err);
    emit_addition(m, &program, QY_MIRROR(&program, m->waiting.inputs, elements, QY_FED),
                  QY_MIRROR(&program, m->waiting.errors, elements, QY_FED));
    QY_TRY(qy_program_place(&program));
    QY_TRY(qy_program_copy(&program, QY_READ, err));
    QY_TRY(add_samples(m, &inputs, &program, err));
    QY_TRY(qy_program_copy(&program, QY_WRITTEN, err));
    qy_hessian_finish(m);
    return QY_OK;
}
