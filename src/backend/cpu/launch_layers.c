// Weights on their way to a layer and back, the layers, and max pooling.
#include "backend/cpu/gemm.h"
#include "backend/cpu/launch.h"
#include "graph/transposed_weight.h"

static qy_status weight_scales(const qy_cpu_call *call) {
    QY_ARGUMENTS(qy_weight_arrays, a, call);
    qy_weight_scales_update(call->descriptor, &a);
    return QY_OK;
}

static bool is_rounded(const qy_pack_operands *in) { return in->quantized && *in->quantized; }

static qy_weight_grid grid_of(const qy_weight_layout *w, const qy_pack_operands *in) {
    return (qy_weight_grid){in->weight, in->gain,  in->scale, w->channels,  w->row,
                            w->run,     w->blocks, w->period, w->format.lo, w->format.hi};
}

static size_t size_of(const qy_pack_descriptor *d) {
    return qy_whole_lines(qy_shape_count(&d->shape) * sizeof(float));
}

// The scratch holds a copy of the weight, and then a swapped copy or the gradients by each run's
// scale.
static size_t pack_scratch(const void *descriptor, int threads) {
    (void)threads;
    return 2 * size_of(descriptor);
}

static void *second_copy(const qy_cpu_call *call) {
    return (uint8_t *)call->team.scratch + size_of(call->descriptor);
}

// A channel with next to no gain is left as it is, but codes must be whole, so it gets a grid of
// its own. Returns that grid's scale.
static float round_alone(float *row, size_t count, float largest_code) {
    float largest = 0x1p-40f; // bf16 gradients are multiplied by the scale, and then divided
    for (size_t i = 0; i < count; i++) largest = fmaxf(largest, fabsf(row[i]));
    for (size_t i = 0; i < count; i++) row[i] = nearbyintf(row[i] / largest * largest_code);
    return largest / largest_code;
}

static void measure_codes(const qy_weight_grid *grid, float *codes, float *code_sizes) {
    for (size_t c = 0; c < grid->channels; c++)
        code_sizes[c] = fabsf(grid->gain[c]) < QY_TINY_GAIN
                            ? round_alone(codes + c * grid->row, grid->row, grid->hi)
                            : grid->scale[c % grid->period] / grid->gain[c];
}

static void decode(const qy_pack_descriptor *d, const qy_pack_operands *in, size_t first,
                   size_t count, float *out) {
    qy_grid grid = d->grid;
    grid.qparams = in->qparams;
    const qy_value weight = {
        .shape = d->shape, .grid = &grid, .codes = in->codes, .code_type = d->code_type};
    qy_read_reals(&weight, first, count, out);
}

static qy_status pack_weight(const qy_cpu_call *call) {
    const qy_pack_descriptor *d = call->descriptor;
    const qy_conv *conv = d->conv->plan;
    QY_ARGUMENTS(qy_pack_arguments, a, call);
    const float *weight = a.float_weight ? a.float_weight : a.in.weight;
    if (is_rounded(&a.in)) {
        qy_weight_grid grid = grid_of(&d->layout, &a.in);
        grid.as_codes = d->conv->numbers != QY_CONV_FLOAT;
        call->kernels->round_weight(&grid, call->team.scratch, call->team);
        if (grid.as_codes) measure_codes(&grid, call->team.scratch, a.code_sizes);
        weight = call->team.scratch;
    } else if (a.in.codes) {
        decode(d, &a.in, 0, qy_shape_count(&d->shape), call->team.scratch);
        weight = call->team.scratch;
    }
    if (d->swap_groups) {
        qy_swap_transposed_weight(&d->shape, d->swap_groups, sizeof(float), weight,
                                  second_copy(call));
        weight = second_copy(call);
    }
    return conv->method->repack(conv, weight, a.packed, call->err);
}

static void store_rounded_grad(const qy_cpu_call *call, const qy_unpack_arguments *a,
                               const float *grad) {
    const qy_pack_descriptor *d = call->descriptor;
    const qy_weight_grid grid = grid_of(&d->layout, &a->in);
    float *run_grads = second_copy(call);
    const qy_weight_grad job = {grad, a->factors, a->grad, d->adds, run_grads};
    call->kernels->round_weight_grad(&grid, &job, call->team);
    // Run b of channel c has scale (c % period) * blocks + b, which is its index modulo this.
    const int64_t n_scales = qy_scale_count(&d->layout);
    for (int64_t i = 0; i < qy_weight_runs(&d->layout); i++)
        a->scale_grads[i % n_scales] += run_grads[i];
}

static qy_status unpack_weight_grad(const qy_cpu_call *call) {
    const qy_pack_descriptor *d = call->descriptor;
    const qy_conv *conv = d->conv->plan;
    QY_ARGUMENTS(qy_unpack_arguments, a, call);
    float *grad = call->team.scratch;
    QY_TRY(
        conv->method->repack(conv, a.packed, d->swap_groups ? second_copy(call) : grad, call->err));
    if (d->swap_groups) {
        qy_shape swapped = d->shape;
        swapped.dim[0] = d->shape.dim[1] * d->swap_groups;
        swapped.dim[1] = d->shape.dim[0] / d->swap_groups;
        qy_swap_transposed_weight(&swapped, d->swap_groups, sizeof(float), second_copy(call), grad);
    }
    if (a.in.quantized) memset(a.scale_grads, 0, qy_scale_count(&d->layout) * sizeof(float));
    if (is_rounded(&a.in)) {
        store_rounded_grad(call, &a, grad);
    } else {
        const size_t count = qy_shape_count(&d->shape);
        for (size_t i = 0; i < count; i++) a.grad[i] = grad[i] + (d->adds ? a.grad[i] : 0);
    }
    return QY_OK;
}

static size_t conv_scratch(const void *descriptor, int threads) {
    (void)threads;
    const qy_conv *conv = ((const qy_convolution *)descriptor)->plan;
    return conv->scratch_size;
}

static qy_status convolve(const qy_cpu_call *call) {
    const qy_convolution *d = call->descriptor;
    const qy_conv *conv = d->plan;
    QY_ARGUMENTS(qy_conv_arguments, a, call);
    qy_conv_data arrays = {a.x, a.w, a.y, call->team.scratch, .factors = a.factors};
    if (a.input) {
        arrays.zero = a.input->qparams.zero - a.input->format.lo;
        arrays.scale = a.input->qparams.scale;
    }
    for (int64_t c = 0; d->numbers != QY_CONV_FLOAT && c < d->shape.out_channels; c++) {
        if (d->goal == QY_CONV_Y) a.factors[c] = arrays.scale * a.code_sizes[c];
        if (d->goal == QY_CONV_W) a.factors[c] = arrays.scale / a.code_sizes[c];
    }
    return conv->method->run(conv, &arrays, call->err);
}

// The rows of a weight that one product takes: enough to repay oneDNN's copy of x. Threads share
// them out in whole cache lines of y.
enum { LINEAR_BLOCK = 192, LINE = 16 };

static size_t linear_scratch(const void *descriptor, int threads) {
    const qy_linear_descriptor *d = descriptor;
    return threads *
           qy_whole_lines(QY_MIN(LINEAR_BLOCK, d->count) * d->weight.shape.dim[1] * sizeof(float));
}

// Rows [first, first + count) of the weight, which are made in `room` if they must be.
static const float *rows_of_weight(const qy_cpu_call *call, const qy_linear_arguments *a,
                                   size_t first, size_t count, float *room) {
    const qy_pack_descriptor *d = &((const qy_linear_descriptor *)call->descriptor)->weight;
    const size_t row = d->shape.dim[1];
    if (a->in.codes) {
        decode(d, &a->in, first * row, count * row, room);
        return room;
    }
    if (!is_rounded(&a->in))
        return (a->float_weight ? a->float_weight : a->in.weight) + first * row;
    qy_weight_grid grid = grid_of(&d->layout, &a->in);
    grid.weight += first * row;
    grid.gain += first;
    grid.scale += first % grid.period * grid.blocks;
    grid.channels = count;
    call->kernels->round_weight(&grid, room, (qy_team){1});
    return room;
}

static void linear_part(const void *context, qy_part part) {
    const qy_cpu_call *call = context;
    const qy_linear_descriptor *d = call->descriptor;
    QY_ARGUMENTS(qy_linear_arguments, a, call);
    const int64_t channels = d->weight.shape.dim[0], row = d->weight.shape.dim[1];
    float *room = (float *)((uint8_t *)call->team.scratch + linear_scratch(d, part.index));
    const size_t end = d->first + QY_MIN(part.end * LINE, d->count);
    for (size_t first = d->first + part.begin * LINE; first < end; first += LINEAR_BLOCK) {
        const size_t count = QY_MIN(LINEAR_BLOCK, end - first);
        qy_gemm_store(a.y + first, channels, qy_by_rows(a.x, row),
                      qy_by_columns(rows_of_weight(call, &a, first, count, room), row), d->rows,
                      count, row);
    }
}

static qy_status linear(const qy_cpu_call *call) {
    const qy_linear_descriptor *d = call->descriptor;
    qy_parallel(call->team.threads, (d->count + LINE - 1) / LINE, LINE * d->weight.shape.dim[1],
                linear_part, call);
    return QY_OK;
}

static qy_pool pool_of(const qy_cpu_call *call) {
    return (qy_pool){*(const qy_conv_shape *)call->descriptor, call->arguments[2]};
}

static qy_status max_pool(const qy_cpu_call *call) {
    const qy_pool pool = pool_of(call);
    call->kernels->max_pool(&pool, call->arguments[1], qy_group_rounding(call->arguments[3]),
                            call->arguments[0], call->team);
    return QY_OK;
}

static qy_status max_pool_grad(const qy_cpu_call *call) {
    const qy_pool pool = pool_of(call);
    call->kernels->max_pool_grad(&pool, call->arguments[1], call->arguments[0], call->team);
    return QY_OK;
}

const qy_cpu_kernel qy_cpu_WEIGHT_SCALES = {weight_scales};
const qy_cpu_kernel qy_cpu_PACK_WEIGHT = {pack_weight, pack_scratch};
const qy_cpu_kernel qy_cpu_UNPACK_WEIGHT_GRAD = {unpack_weight_grad, pack_scratch};
const qy_cpu_kernel qy_cpu_CONV = {convolve, conv_scratch};
const qy_cpu_kernel qy_cpu_CONV_INT8 = {convolve, conv_scratch};
const qy_cpu_kernel qy_cpu_CONV_INPUT_GRAD = {convolve, conv_scratch};
const qy_cpu_kernel qy_cpu_CONV_INPUT_GRAD_BF16 = {convolve, conv_scratch};
const qy_cpu_kernel qy_cpu_CONV_WEIGHT_GRAD = {convolve, conv_scratch};
const qy_cpu_kernel qy_cpu_CONV_WEIGHT_GRAD_BF16 = {convolve, conv_scratch};
const qy_cpu_kernel qy_cpu_LINEAR = {linear, linear_scratch};
const qy_cpu_kernel qy_cpu_MAX_POOL = {max_pool};
const qy_cpu_kernel qy_cpu_MAX_POOL_GRAD = {max_pool_grad};
