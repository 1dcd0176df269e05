// The codes of constants: from real numbers to packed integers, and back.
#include <assert.h>
#include <string.h>

#include "graph/node.h"

enum { CHUNK = 1024 };

// How many elements from `first` on have its step.
static size_t run_from(const qy_value *value, size_t first) {
    const qy_grid *grid = value->grid;
    if (grid->count == 1) return SIZE_MAX;
    const size_t inner = qy_shape_span(&value->shape, grid->axis + 1, value->shape.rank);
    if (grid->block == 0) return inner - first % inner;
    const size_t size = (size_t)value->shape.dim[grid->axis], along = first % size;
    return inner > 1 ? 1 : QY_MIN((size_t)grid->block - along % (size_t)grid->block, size - along);
}

void qy_read_reals(const qy_value *value, size_t first, size_t count, float *out) {
    if (value->data && count) memcpy(out, (const float *)value->data + first, count * sizeof *out);
    for (size_t i = first, end = first + count; !value->data && i < end;) {
        const qy_qparams step = qy_grid_qparams(value->grid, &value->shape, i);
        const size_t run = QY_MIN(run_from(value, i), end - i);
        assert(value->codes);
        const int8_t *bytes = (const int8_t *)value->codes + i;
        if (value->code_type == QY_I8 && step.zero == 0) // nearly every weight
            for (size_t k = 0; k < run; k++) out[k] = (float)bytes[k] * step.scale;
        else
            for (size_t k = 0; k < run; k++)
                out[k] = (float)((double)qy_code(value, i + k) - step.zero) * step.scale;
        out += run;
        i += run;
    }
}

const void *qy_elements(const qy_value *value, qy_arena *arena) {
    if (value->data) return value->data;
    float *reals = qy_alloc(arena, qy_value_count(value), sizeof *reals);
    if (reals) qy_read_reals(value, 0, qy_value_count(value), reals);
    return reals;
}

const void *qy_codes_of_size(const qy_value *value, size_t size, qy_arena *arena) {
    if (qy_stored_size(value->code_type) == size) return value->codes;
    const size_t count = qy_value_count(value);
    uint8_t *bytes = qy_alloc(arena, count, size);
    for (size_t i = 0; bytes && i < count; i++)
        memcpy(bytes + i * size, &(int64_t){qy_code(value, i)}, size);
    return bytes;
}

static bool is_vector(const qy_shape *shape) {
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++) long_axes += shape->dim[axis] != 1;
    return long_axes <= 1;
}

void qy_decode_vector(qy_builder *b, qy_value *value) {
    value->data = NULL;
    if (b->status == QY_OK && is_vector(&value->shape)) {
        value->data = (void *)qy_elements(value, &b->graph->arena);
        if (!value->data) b->status = qy_no_memory(b->err);
    }
}

static void *allocate_codes(qy_builder *b, qy_value *value, int64_t lo, int64_t hi) {
    value->code_type = lo >= INT8_MIN && hi <= INT8_MAX     ? QY_I8
                       : lo >= 0 && hi <= UINT8_MAX         ? QY_U8
                       : lo >= INT16_MIN && hi <= INT16_MAX ? QY_I16
                       : lo >= 0 && hi <= UINT16_MAX        ? QY_U16
                                                            : QY_I32;
    void *codes = qy_allocate_elements(b, value, qy_stored_size(value->code_type));
    value->codes = codes;
    return codes;
}

static void put_code(void *codes, size_t size, size_t i, int32_t code) {
    if (size == 1)
        ((uint8_t *)codes)[i] = (uint8_t)code;
    else if (size == 2)
        ((uint16_t *)codes)[i] = (uint16_t)code;
    else
        ((int32_t *)codes)[i] = code;
}

qy_value *qy_stored_codes(qy_builder *b, qy_shape shape, const qy_grid *grid, qy_dtype dtype,
                          const void *stored) {
    qy_value *value = qy_new_constant(b, QY_F32, shape);
    qy_set_grid(b, value, grid);
    if (b->status != QY_OK) return NULL;
    const size_t count = qy_value_count(value), stored_size = qy_stored_size(dtype);
    int64_t wide[CHUNK], lo = grid->format.lo, hi = grid->format.hi;
    for (size_t i = 0; i < count; i += CHUNK) { // a file's codes may pass the range that it states
        const size_t n = QY_MIN(CHUNK, count - i);
        qy_load_ints(dtype, (const uint8_t *)stored + i * stored_size, n, wide);
        for (size_t k = 0; k < n; k++) lo = QY_MIN(lo, wide[k]), hi = QY_MAX(hi, wide[k]);
    }
    void *codes = allocate_codes(b, value, lo, hi);
    const size_t size = qy_stored_size(value->code_type);
    for (size_t i = 0; codes && i < count; i += CHUNK) {
        const size_t n = QY_MIN(CHUNK, count - i);
        qy_load_ints(dtype, (const uint8_t *)stored + i * stored_size, n, wide);
        for (size_t k = 0; k < n; k++) put_code(codes, size, i + k, (int32_t)wide[k]);
    }
    qy_decode_vector(b, value);
    return b->status == QY_OK ? value : NULL;
}

qy_value *qy_coded_constant(qy_builder *b, qy_shape shape, const qy_grid *grid,
                            const int32_t *codes) {
    return qy_stored_codes(b, shape, grid, QY_I32, codes);
}

// Gives `value`, which has its grid, the codes nearest to `from`.
static void round_into(qy_builder *b, qy_value *value, const qy_value *from, const float *gains) {
    const qy_grid *grid = value->grid;
    const size_t count = qy_value_count(value);
    const size_t row = gains ? qy_shape_span(&value->shape, 1, value->shape.rank) : count;
    void *codes = allocate_codes(b, value, grid->format.lo, grid->format.hi);
    const size_t size = qy_stored_size(value->code_type);
    float reals[CHUNK];
    for (size_t i = 0, n; codes && i < count; i += n) {
        const qy_qparams step = qy_grid_qparams(grid, &value->shape, i);
        const size_t run = run_from(value, i), left = row - i % row;
        const float gain = gains ? gains[i / row] : 1;
        n = QY_MIN(QY_MIN(run, left), CHUNK);
        qy_read_reals(from, i, n, reals);
        for (size_t k = 0; k < n; k++)
            put_code(codes, size, i + k, qy_quantize(reals[k] * gain, step, &grid->format));
    }
    qy_page_out(from);
    qy_decode_vector(b, value);
}

qy_value *qy_rounded_constant(qy_builder *b, const qy_value *from, const qy_grid *grid,
                              const float *gains) {
    qy_value *value = qy_new_constant(b, QY_F32, from->shape);
    qy_set_grid(b, value, grid);
    qy_set_name(b, value, from->name);
    if (b->status == QY_OK) round_into(b, value, from, gains);
    return b->status == QY_OK ? value : NULL;
}

qy_value *qy_on_grid(qy_builder *b, qy_value *value, const qy_grid *grid) {
    if (b->status != QY_OK) return NULL;
    const qy_value old = *value;
    qy_set_grid(b, value, grid);
    if (old.blob) qy_blob_hold(old.blob);
    if (b->status == QY_OK && grid && qy_is_constant(value)) {
        round_into(b, value, &old, NULL);
    } else if (!grid && old.codes) {
        value->codes = NULL;
        value->data = qy_allocate_elements(b, value, sizeof(float));
        if (value->data) qy_read_reals(&old, 0, qy_value_count(value), value->data);
    }
    qy_blob_release(old.blob);
    return b->status == QY_OK ? value : NULL;
}
