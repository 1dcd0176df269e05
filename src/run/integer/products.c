// Convolutions, linear layers and matrix products. Each result is the dot product of a row of the
// input, gathered first, with a row of the weight.
#include <math.h>
#include <string.h>

#include "run/integer/step.h"

enum { LANES = 16, TILE = 4 }; // rows are padded to whole vectors, and taken four at a time

// How LiteRT brings a sum to the result's scale.
typedef enum { TWICE_ROUNDED, WIDE, IN_DOUBLE } rescaling;

typedef struct {
    size_t channels, groups;
    size_t length, stride; // of a row, without and with its padding
    size_t safe;           // how many products always fit into 32 bits
    const int16_t *rows;   // [channels][stride], and TILE more; depthwise: [taps][channels]
    const int32_t *bias;
    rescaling rescaling;
    qy_multiplier *multipliers;
    double *ratios;
    const int32_t *left, *right; // a matrix product's operands, for each result matrix
} product;

// The scratch memory of a step.
typedef struct {
    int64_t *sums;
    int16_t *row, *columns;
} room;

static size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

static room room_in(const product *p, void *scratch) {
    int64_t *sums = scratch;
    int16_t *row = (int16_t *)(sums + round_up(p->channels + TILE, 8));
    memset(row, 0, p->stride * sizeof *row);
    return (room){sums, row, row + p->stride};
}

// Sets the sums of `count` rows, and may set those of up to TILE - 1 more.
QY_WIDE static void dot(const product *p, const int16_t *x, const int16_t *rows, size_t count,
                        int64_t *sums) {
    const size_t stride = p->stride;
    for (size_t r = 0; r < count; r += TILE) {
        const int16_t *w = rows + r * stride;
        int64_t totals[TILE] = {0};
        for (size_t from = 0; from < stride; from += p->safe) {
            int32_t part[TILE] = {0};
            const size_t to = QY_MIN(from + p->safe, stride);
            for (size_t k = from; k < to; k++)
                for (size_t t = 0; t < TILE; t++) part[t] += x[k] * w[t * stride + k];
            for (size_t t = 0; t < TILE; t++) totals[t] += part[t];
        }
        memcpy(sums + r, totals, sizeof totals);
    }
}

QY_WIDE static void finish(const qy_int_step *step, const int64_t *sums, int16_t *restrict y) {
    const product p = *(const product *)step->data;
    for (size_t c = 0; p.rescaling == TWICE_ROUNDED && c < p.channels; c++)
        y[c] = qy_int_clamp(step, qy_rescale((int32_t)(sums[c] + p.bias[c]), p.multipliers[c]));
    for (size_t c = 0; p.rescaling == WIDE && c < p.channels; c++)
        y[c] = qy_int_clamp(step, qy_rescale_wide(sums[c] + p.bias[c], p.multipliers[c]));
    for (size_t c = 0; p.rescaling == IN_DOUBLE && c < p.channels; c++) {
        const double code = round((double)(sums[c] + p.bias[c]) * p.ratios[c]);
        y[c] = (int16_t)fmin(fmax(code, step->lo), step->hi);
    }
}

// The input's index under a tap, along spatial axis `i`, or -1 for none.
static int64_t index_under(const qy_node *node, int i, int64_t position, int64_t tap) {
    const qy_window_attrs *a = node->attrs;
    int64_t index = position * a->stride[i] + tap * a->dilation[i] - a->pad_begin[i];
    if (node->op == &qy_op_conv_transpose) {
        index = position + a->pad_begin[i] - tap * a->dilation[i];
        index = index % a->stride[i] ? -1 : index / a->stride[i];
    }
    return index >= 0 && index < node->in[0]->shape.dim[1 + i] ? index : -1;
}

// A place in the result, with the picture that it is computed from.
typedef struct {
    const qy_node *node;
    const int16_t *picture;
    int64_t row, column;
} position;

static position position_of(const qy_int_call *call, size_t index) {
    const qy_shape *in = &call->node->in[0]->shape;
    const int64_t *out = call->node->out[0]->shape.dim, at = (int64_t)index;
    const size_t start = (size_t)(at / out[2] / out[1]) * qy_shape_span(in, 1, 4);
    return (position){call->node, (const int16_t *)call->in[0] + start, at / out[2] % out[1],
                      at % out[2]};
}

static const int16_t *pixel_under(const position *at, int64_t down, int64_t across) {
    const int64_t *dim = at->node->in[0]->shape.dim;
    const int64_t row = index_under(at->node, 0, at->row, down);
    const int64_t column = index_under(at->node, 1, at->column, across);
    return row < 0 || column < 0 ? NULL : at->picture + (row * dim[2] + column) * dim[3];
}

static void gather_patch(const position *at, size_t group, int16_t *row) {
    const int64_t *filter = at->node->in[1]->shape.dim;
    const size_t width = (size_t)filter[1];
    const size_t line = (size_t)filter[3] * width;
    for (int64_t down = 0; down < filter[2]; down++) {
        // Where the taps of a line lie side by side, off the padding, one copy takes them all.
        const int16_t *first = pixel_under(at, down, 0);
        const int16_t *last = pixel_under(at, down, filter[3] - 1);
        if (first && last && at->node->op == &qy_op_conv && last + width == first + line) {
            memcpy(row, first + group * width, line * sizeof *row);
            row += line;
            continue;
        }
        for (int64_t across = 0; across < filter[3]; across++, row += width) {
            const int16_t *pixel = pixel_under(at, down, across);
            if (pixel)
                memcpy(row, pixel + group * width, width * sizeof *row);
            else
                memset(row, 0, width * sizeof *row);
        }
    }
}

static void run_conv(const qy_int_step *step, const qy_int_call *call) {
    const product *p = step->data;
    const room r = room_in(p, call->scratch);
    const size_t each = p->channels / p->groups, count = qy_shape_span(&step->result->shape, 0, 3);
    for (size_t i = 0; i < count; i++) {
        const position at = position_of(call, i);
        for (size_t group = 0; group < p->groups; group++) {
            gather_patch(&at, group, r.row);
            dot(p, r.row, p->rows + group * each * p->stride, each, r.sums + group * each);
        }
        finish(step, r.sums, (int16_t *)call->out + i * p->channels);
    }
}

QY_WIDE static void run_depthwise(const qy_int_step *step, const qy_int_call *call) {
    const product *p = step->data;
    const int64_t *filter = call->node->in[1]->shape.dim;
    const size_t channels = p->channels, count = qy_shape_span(&step->result->shape, 0, 3);
    int64_t *sums = call->scratch;
    for (size_t i = 0; i < count; i++) {
        const position at = position_of(call, i);
        const int16_t *w = p->rows;
        memset(sums, 0, channels * sizeof *sums);
        for (int64_t down = 0; down < filter[2]; down++) {
            for (int64_t across = 0; across < filter[3]; across++, w += channels) {
                const int16_t *x = pixel_under(&at, down, across);
                for (size_t c = 0; x && c < channels; c++) sums[c] += x[c] * w[c];
            }
        }
        finish(step, sums, (int16_t *)call->out + i * channels);
    }
}

static void multiply_rows(const qy_int_step *step, const room *r, const int16_t *x, size_t count,
                          const int16_t *rows, int16_t *y) {
    const product *p = step->data;
    for (size_t i = 0; i < count; i++) {
        memcpy(r->row, x + i * p->length, p->length * sizeof *x);
        dot(p, r->row, rows, p->channels, r->sums);
        finish(step, r->sums, y + i * p->channels);
    }
}

static void run_linear(const qy_int_step *step, const qy_int_call *call) {
    const product *p = step->data;
    const room r = room_in(p, call->scratch);
    const qy_shape *shape = &step->result->shape;
    multiply_rows(step, &r, call->in[0], qy_shape_span(shape, 0, shape->rank - 1), p->rows,
                  call->out);
}

static void run_matmul(const qy_int_step *step, const qy_int_call *call) {
    const product *p = step->data;
    const room r = room_in(p, call->scratch);
    const qy_shape *shape = &step->result->shape;
    const size_t height = (size_t)shape->dim[shape->rank - 2];
    for (size_t i = 0; i < qy_shape_span(shape, 0, shape->rank - 2); i++) {
        const int16_t *x = (const int16_t *)call->in[0] + p->left[i] * height * p->length;
        const int16_t *w = (const int16_t *)call->in[1] + p->right[i] * p->length * p->channels;
        for (size_t k = 0; k < p->length; k++)
            for (size_t c = 0; c < p->channels; c++) r.columns[c * p->stride + k] = *w++;
        multiply_rows(step, &r, x, height, r.columns,
                      (int16_t *)call->out + i * height * p->channels);
    }
}

static int64_t largest_code(const qy_value *x) { return qy_int_is_wide(x) ? 32768 : 255; }

static qy_status begin(qy_int_step *step, size_t channels, size_t length, qy_arena *arena,
                       product **out, qy_error *err) {
    const qy_value *x = step->node->in[0], *w = step->node->in[1];
    product *p;
    QY_NEW(p, arena, 1, err);
    *p = (product){channels, 1, length, round_up(length, LANES),
                   (size_t)(INT32_MAX / (largest_code(x) * largest_code(w)))};
    QY_NEW(p->multipliers, arena, channels, err);
    QY_NEW(p->bias, arena, channels, err);
    QY_NEW(p->ratios, arena, channels, err);
    for (size_t c = 0; c < channels; c++) {
        const double a = qy_int_step_of(x).scale, b = w->grid->qparams[c % w->grid->count].scale;
        p->ratios[c] = a * b / qy_int_step_of(step->result).scale;
        p->multipliers[c] = qy_multiplier_for(p->ratios[c]);
    }
    p->rescaling = qy_int_is_wide(x) ? WIDE : TWICE_ROUNDED;
    step->data = *out = p;
    step->scratch = round_up(channels + TILE, 8) * sizeof(int64_t) + p->stride * sizeof(int16_t);
    return QY_OK;
}

// Lays the weight, [channels][width][taps], out as rows of [taps][width], or for `depthwise`.
static qy_status begin_layer(qy_int_step *step, bool depthwise, qy_arena *arena, product **out,
                             qy_error *err) {
    const qy_value *w = step->node->in[1], *bias = step->node->in[2];
    if (!qy_is_constant(w)) return qy_fail(err, QY_UNSUPPORTED, "its weight must be constant");
    const size_t channels = (size_t)w->shape.dim[0], width = (size_t)w->shape.dim[1];
    const size_t taps = qy_shape_span(&w->shape, 2, w->shape.rank);
    QY_TRY(begin(step, channels, width * taps, arena, out, err));
    product *p = *out;
    int16_t *rows;
    QY_NEW(rows, arena, (channels + TILE) * p->stride, err);
    for (size_t c = 0; c < channels; c++) {
        const int32_t zero = w->grid->qparams[c % w->grid->count].zero;
        for (size_t k = 0; k < p->length; k++) {
            const size_t at =
                depthwise ? k * channels + c : c * p->stride + k % taps * width + k / taps;
            rows[at] = (int16_t)(qy_code(w, c * p->length + k) - zero);
        }
    }
    p->rows = rows;
    qy_page_out(w);
    if (bias) p->bias = qy_codes_of_size(bias, sizeof *p->bias, arena);
    if (!p->bias) return qy_no_memory(err);
    if (bias && bias->grid->format.bits == 32) p->rescaling = TWICE_ROUNDED;
    return QY_OK;
}

qy_status qy_int_prepare_conv(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_window_attrs *a = step->node->attrs;
    const int64_t *filter = step->node->in[1]->shape.dim;
    const bool depthwise = filter[0] == a->groups && filter[1] == 1;
    product *p;
    QY_TRY(begin_layer(step, depthwise, arena, &p, err));
    p->groups = (size_t)a->groups;
    step->run = depthwise ? run_depthwise : run_conv;
    return QY_OK;
}

qy_status qy_int_prepare_linear(qy_int_step *step, qy_arena *arena, qy_error *err) {
    product *p;
    QY_TRY(begin_layer(step, false, arena, &p, err));
    p->rescaling = IN_DOUBLE;
    step->run = run_linear;
    return QY_OK;
}

qy_status qy_int_prepare_matmul(qy_int_step *step, qy_arena *arena, qy_error *err) {
    qy_shape left = step->node->in[0]->shape, right = step->node->in[1]->shape;
    qy_shape all = step->result->shape;
    if (left.rank < 2 || right.rank < 2)
        return qy_fail(err, QY_INVALID_MODEL, "its operands must be matrices");
    product *p;
    QY_TRY(begin(step, (size_t)right.dim[right.rank - 1], (size_t)left.dim[left.rank - 1], arena,
                 &p, err));
    left.rank -= 2;
    right.rank -= 2;
    all.rank -= 2;
    QY_TRY(qy_int_broadcast(&left, &all, arena, &p->left, err));
    QY_TRY(qy_int_broadcast(&right, &all, arena, &p->right, err));
    step->scratch += (p->channels + TILE) * p->stride * sizeof(int16_t);
    step->run = run_matmul;
    return QY_OK;
}
