// Products of two activations. The threads share out the rows of all the matrices together, so one
// sample, or one head, keeps them all busy.
#include "backend/cpu/gemm.h"
#include "backend/cpu/launch.h"

enum { BAND = 16 }; // rows that stay with one thread

static size_t bands_of(const qy_matmul_descriptor *d) { return (d->m + BAND - 1) / BAND; }

static void multiply_part(const void *context, qy_part part) {
    const qy_cpu_call *call = context;
    const qy_matmul_descriptor *d = call->descriptor;
    const size_t bands = bands_of(d);
    for (size_t pair = part.begin / bands; pair * bands < part.end; pair++) {
        const size_t top = (QY_MAX(part.begin, pair * bands) - pair * bands) * BAND;
        const size_t bottom = QY_MIN((part.end - pair * bands) * BAND, d->m);
        float *y = (float *)call->arguments[0] + (pair * d->m + top) * d->n;
        const float *a = (const float *)call->arguments[1] + pair * d->m * d->k;
        const float *b = (const float *)call->arguments[2] + pair * d->k * d->n;
        qy_gemm_store(y, d->n,
                      d->a_transposed ? qy_by_columns(a + top, d->m)
                                      : qy_by_rows(a + top * d->k, d->k),
                      d->b_transposed ? qy_by_columns(b, d->k) : qy_by_rows(b, d->n), bottom - top,
                      d->n, d->k);
    }
}

static qy_status matmul(const qy_cpu_call *call) {
    const qy_matmul_descriptor *d = call->descriptor;
    qy_parallel(call->team.threads, d->count * bands_of(d), d->n * d->k, multiply_part, call);
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_MATMUL = {matmul};
