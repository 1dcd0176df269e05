// The fused fake quantization, and the BatchNorm around it.
#include "backend/batch_norm.h"
#include "backend/cpu/launch.h"

static qy_fused_fake_quant pass_of(const qy_fake_quant_descriptor *d,
                                   const qy_fake_quant_operands *in) {
    qy_fused_fake_quant pass = {d->count,
                                d->channels,
                                in->x,
                                in->addend,
                                in->gain,
                                in->offset,
                                d->activation,
                                d->rounding,
                                .prologue = d->prologue,
                                .other = in->other,
                                .remainders = in->remainders};
    if (in->x_bytes) {
        pass.terms[0] = (qy_byte_tensor){in->x_bytes, qy_group_rounding(in->x_group)};
        pass.terms[1] = (qy_byte_tensor){in->addend_bytes, qy_group_rounding(in->addend_group)};
    }
    if (qy_is_set(in->quantized)) pass.rounding = qy_group_rounding(in->group);
    return pass;
}

static size_t fake_quant_scratch(const void *descriptor, int threads) {
    const qy_fake_quant_descriptor *d = descriptor;
    return qy_fake_quant_scratch(d->count, d->channels, threads);
}

static qy_status fake_quant(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_fake_quant_arguments, a, call);
    const qy_fused_fake_quant pass = pass_of(call->descriptor, &a.in);
    const qy_extremes found = call->kernels->pass(&pass, a.y, a.y_bytes, call->team);
    if (a.extremes) *a.extremes = (qy_range){found.lo, found.hi};
    if (a.trace) {
        a.trace->lo = QY_MIN(a.trace->lo, found.lo);
        a.trace->hi = QY_MAX(a.trace->hi, found.hi);
    }
    return QY_OK;
}

static qy_status fake_quant_grad(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_fake_quant_grad_arguments, a, call);
    const qy_fused_fake_quant pass = pass_of(call->descriptor, &a.in);
    const bool is_final = !qy_is_set(a.live);
    const qy_fused_fake_quant_grad grad = {
        .dx = is_final && a.dx_bf16 ? (qy_grad_out){.bf16 = a.dx_bf16} : (qy_grad_out){a.dx},
        .dy = a.dy,
        .more_dy = a.more_dy,
        .factors = is_final ? a.factors : NULL,
        .sums = a.sums,
        .centre = a.centre,
        .scale_grad = a.trace ? &a.trace->scale_grad : NULL,
        .zero_grad = a.trace ? &a.trace->zero_grad : NULL,
        .other_grad = a.other_grad,
    };
    call->kernels->pass_grad(&pass, &grad, call->team);
    for (size_t c = 0; a.bias_grad && c < pass.channels; c++) a.bias_grad[c] += a.sums[c];
    for (size_t c = 0; a.gain_grad && c < pass.channels; c++)
        a.gain_grad[c] += a.sums[pass.channels + c];
    return QY_OK;
}

static size_t norm_scratch(const void *descriptor, int threads) {
    const qy_norm_descriptor *d = descriptor;
    return qy_fake_quant_scratch(d->count, d->channels, threads) + 2 * d->channels * sizeof(float);
}

static qy_status norm_statistics(const qy_cpu_call *call) {
    const qy_norm_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_norm_arguments, a, call);
    if (qy_is_set(a.live)) call->kernels->moments(a.x, d->count, d->channels, a.sums, call->team);
    return QY_OK;
}

static qy_status norm_coefficients(const qy_cpu_call *call) {
    const qy_norm_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_norm_arguments, a, call);
    for (size_t c = 0; c < d->channels; c++) qy_norm_coefficients(d, &a, c);
    return QY_OK;
}

static qy_status norm_parameter_grad(const qy_cpu_call *call) {
    const qy_norm_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_norm_arguments, a, call);
    for (size_t c = 0; c < d->channels; c++) qy_norm_parameter_grad(d, &a, c);
    return QY_OK;
}

static qy_status norm_input_grad(const qy_cpu_call *call) {
    const qy_norm_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_norm_arguments, a, call);
    if (!qy_is_set(a.live)) return QY_OK;
    const size_t n = d->channels, used = qy_fake_quant_scratch(d->count, n, call->team.threads);
    float *slope = (float *)((uint8_t *)call->team.scratch + used), *shift = slope + n;
    for (size_t c = 0; c < n; c++) qy_norm_input_terms(d, &a, c, slope + c, shift + c);
    const qy_norm_grad grad = {
        .count = d->count,
        .channels = n,
        .dz = a.dx,
        .x = a.x,
        .gain = a.coefficients + QY_GRAD_GAIN * n,
        .centre = a.coefficients + QY_CENTRE * n,
        .slope = slope,
        .offset = shift,
        .dx = a.dx_bf16 ? (qy_grad_out){.bf16 = a.dx_bf16} : (qy_grad_out){a.dx},
    };
    call->kernels->norm_grad(&grad, call->team);
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_FAKE_QUANT = {fake_quant, fake_quant_scratch};
const qy_cpu_kernel qy_cpu_FAKE_QUANT_GRAD = {fake_quant_grad, fake_quant_scratch};
const qy_cpu_kernel qy_cpu_NORM_STATISTICS = {norm_statistics, norm_scratch};
const qy_cpu_kernel qy_cpu_NORM_COEFFICIENTS = {norm_coefficients};
const qy_cpu_kernel qy_cpu_NORM_PARAMETER_GRAD = {norm_parameter_grad};
const qy_cpu_kernel qy_cpu_NORM_INPUT_GRAD = {norm_input_grad, norm_scratch};
