// The rows of an embedding table, and the gradient by them.
#include "backend/cpu/launch.h"

// An index may count from the end.
static int64_t row_at(const qy_lookup_descriptor *d, const int64_t *indices, size_t i) {
    return indices[i] < 0 ? indices[i] + d->layout.channels : indices[i];
}

static qy_status lookup(const qy_cpu_call *call) {
    const qy_lookup_descriptor *d = call->descriptor;
    const qy_weight_layout *w = &d->layout;
    QY_ARGUMENTS(qy_lookup_arguments, a, call);
    for (size_t i = 0; i < d->count; i++) {
        const int64_t row = row_at(d, a.indices, i);
        if (row < 0 || row >= w->channels)
            return qy_fail(call->err, QY_INVALID_DATA,
                           "a sample leads to an index that is out of range: %" PRId64
                           ", for a table of %" PRId64 " rows; check the data's values",
                           a.indices[i], w->channels);
        float *y = memcpy(a.rows + i * w->row, a.table + row * w->row, w->row * sizeof *y);
        for (int64_t block = 0; a.scale && *a.quantized && block < w->blocks; block++) {
            const qy_weight_run run = qy_weight_run_at(w, row * w->blocks + block);
            for (size_t k = 0; k < run.count; k++, y++)
                *y = qy_nearest_weight(*y, a.scale[run.scale], &w->format);
        }
    }
    return QY_OK;
}

static qy_status lookup_grad(const qy_cpu_call *call) {
    const qy_lookup_descriptor *d = call->descriptor;
    const float *dy = call->arguments[1];
    for (size_t i = 0; i < d->count; i++) {
        float *grad =
            (float *)call->arguments[0] + row_at(d, call->arguments[2], i) * d->layout.row;
        for (int64_t k = 0; k < d->layout.row; k++) grad[k] += *dy++;
    }
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_LOOKUP = {lookup};
const qy_cpu_kernel qy_cpu_LOOKUP_GRAD = {lookup_grad};
