// The kernels that only move, convert or add.
#include "backend/cpu/launch.h"

static size_t size_of(const qy_cpu_call *call) { return *(const size_t *)call->descriptor; }

static size_t pass_scratch(const void *count, int threads) {
    return qy_fake_quant_scratch(*(const size_t *)count, 1, threads);
}

static qy_status host_call(const qy_cpu_call *call) {
    const qy_host_call *d = call->descriptor;
    d->call(d->context, call->node, call->arguments);
    return QY_OK;
}

static qy_status clear(const qy_cpu_call *call) {
    memset(call->arguments[0], 0, size_of(call));
    return QY_OK;
}

static qy_status repeat(const qy_cpu_call *call) {
    const qy_planes *d = call->descriptor;
    for (size_t i = 0; i < d->rows; i++)
        memcpy((uint8_t *)call->arguments[0] + i * d->columns, call->arguments[1], d->columns);
    return QY_OK;
}

static qy_status choose(const qy_cpu_call *call) {
    const bool *first = call->arguments[3];
    memcpy(call->arguments[0], call->arguments[*first ? 1 : 2], size_of(call));
    return QY_OK;
}

// An item is one row of the result.
static void move_cells(const void *context, qy_part part) {
    const qy_cpu_call *call = context;
    const qy_planes *d = call->descriptor;
    float *to = (float *)call->arguments[0] + part.begin * d->rows * d->cell;
    for (size_t item = part.begin; item < part.end; item++) {
        const size_t first = item / d->columns * d->rows * d->columns + item % d->columns;
        const float *from = (const float *)call->arguments[1] + first * d->cell;
        for (size_t row = 0; row < d->rows; row++, to += d->cell)
            memcpy(to, from + row * d->columns * d->cell, d->cell * sizeof(float));
    }
}

static qy_status transpose(const qy_cpu_call *call) {
    const qy_planes *d = call->descriptor;
    if (d->cell > 1)
        qy_parallel(call->team.threads, d->planes * d->columns, d->rows * d->cell, move_cells,
                    call);
    else
        call->kernels->transpose(call->arguments[1], call->arguments[0], d->planes, d->rows,
                                 d->columns, call->team);
    return QY_OK;
}

static qy_status sum(const qy_cpu_call *call) {
    const qy_fused_fake_quant pass = {size_of(call), 1, call->arguments[1], call->arguments[2],
                                      .activation = QY_NO_ACTIVATION};
    call->kernels->pass(&pass, call->arguments[0], NULL, call->team);
    return QY_OK;
}

static qy_status clear_traces(const qy_cpu_call *call) {
    qy_group_trace *traces = call->arguments[0];
    for (size_t i = 0; i < size_of(call); i++) traces[i] = (qy_group_trace){INFINITY, -INFINITY};
    return QY_OK;
}

static qy_status to_bytes(const qy_cpu_call *call) {
    const qy_fused_fake_quant pass = {size_of(call), 1, call->arguments[1],
                                      .activation = QY_NO_ACTIVATION,
                                      .rounding = qy_group_rounding(call->arguments[2])};
    call->kernels->pass(&pass, NULL, call->arguments[0], call->team);
    return QY_OK;
}

static qy_status from_bytes(const qy_cpu_call *call) {
    call->kernels->widen(call->arguments[1], size_of(call), qy_group_rounding(call->arguments[2]),
                         call->arguments[0], call->team);
    return QY_OK;
}

static qy_status from_bytes_to_bf16(const qy_cpu_call *call) {
    call->kernels->widen_to_bf16(call->arguments[1], size_of(call),
                                 qy_group_rounding(call->arguments[2]), call->arguments[0],
                                 call->team);
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_HOST_CALL = {host_call};
const qy_cpu_kernel qy_cpu_CLEAR = {clear};
const qy_cpu_kernel qy_cpu_REPEAT = {repeat};
const qy_cpu_kernel qy_cpu_CHOOSE = {choose};
const qy_cpu_kernel qy_cpu_TRANSPOSE = {transpose};
const qy_cpu_kernel qy_cpu_SUM = {sum, pass_scratch};
const qy_cpu_kernel qy_cpu_CLEAR_TRACES = {clear_traces};
const qy_cpu_kernel qy_cpu_TO_BYTES = {to_bytes, pass_scratch};
const qy_cpu_kernel qy_cpu_FROM_BYTES = {from_bytes};
const qy_cpu_kernel qy_cpu_FROM_BYTES_TO_BF16 = {from_bytes_to_bf16};
