// Pools and resizes. Both round the codes themselves, so the zero point matters at ties.
#include <math.h>
#include <string.h>

#include "run/integer/step.h"

enum { ONE = 1 << 10 }; // a pixel, in a bilinear resize

typedef struct {
    int64_t first, end;
} span;

static span window_span(const qy_node *node, int i, int64_t position) {
    const qy_window_attrs *a = node->attrs;
    const int64_t start = position * a->stride[i] - a->pad_begin[i];
    return (span){QY_MAX(start, 0), QY_MIN(start + a->kernel[i], node->in[0]->shape.dim[1 + i])};
}

// Sums or maximises each channel over a window, and returns the number of its pixels.
static int64_t gather(const qy_node *node, const int16_t *picture, span rows, span columns,
                      int64_t *totals) {
    const int64_t *dim = node->in[0]->shape.dim, channels = dim[3];
    const bool largest = qy_has_trait(node, QY_TAKES_MAX);
    for (int64_t c = 0; c < channels; c++) totals[c] = largest ? INT16_MIN : 0;
    for (int64_t row = rows.first; row < rows.end; row++) {
        for (int64_t column = columns.first; column < columns.end; column++) {
            const int16_t *x = picture + (row * dim[2] + column) * channels;
            for (int64_t c = 0; c < channels; c++)
                totals[c] = largest ? QY_MAX(totals[c], x[c]) : totals[c] + x[c];
        }
    }
    return (rows.end - rows.first) * (columns.end - columns.first);
}

static void run_pool(const qy_int_step *step, const qy_int_call *call) {
    const qy_node *node = call->node;
    const int64_t *out = step->result->shape.dim, zero = qy_int_step_of(step->result).zero;
    const size_t area = qy_shape_span(&node->in[0]->shape, 1, 4);
    int64_t *totals = call->scratch;
    int16_t *y = call->out;
    for (int64_t i = 0; i < out[0] * out[1] * out[2]; i++) {
        const int16_t *picture =
            (const int16_t *)call->in[0] + (size_t)(i / out[2] / out[1]) * area;
        const int64_t count = gather(node, picture, window_span(node, 0, i / out[2] % out[1]),
                                     window_span(node, 1, i % out[2]), totals);
        const bool divides = count > 0 && !qy_has_trait(node, QY_TAKES_MAX);
        for (int64_t c = 0; c < out[3]; c++) {
            if (divides) totals[c] = qy_int_divide(totals[c] + count * zero, count) - zero;
            *y++ = qy_int_clamp(step, (int32_t)totals[c]);
        }
    }
}

qy_status qy_int_prepare_pool(qy_int_step *step, qy_arena *arena, qy_error *err) {
    (void)arena, (void)err;
    step->scratch = (size_t)step->result->shape.dim[3] * sizeof(int64_t);
    step->run = run_pool;
    return QY_OK;
}

// The two pixels that a result lies between along an axis, and the second one's share of ONE.
typedef struct {
    int64_t before, after, share;
} source;

static source nearest_source(const qy_resize_attrs *a, int64_t at, int64_t in, int64_t out) {
    const bool corners = a->coordinates == QY_ALIGN_CORNERS;
    const float ratio =
        corners && out > 1 ? (float)(in - 1) / (float)(out - 1) : (float)in / (float)out;
    const float place = ((float)at + (a->coordinates == QY_HALF_PIXEL ? 0.5f : 0)) * ratio;
    const int64_t rounded = (int64_t)(corners ? roundf(place) : floorf(place));
    const int64_t index = QY_MIN(rounded, in - 1);
    return (source){index, index, 0};
}

static source bilinear_source(const qy_resize_attrs *a, int64_t at, int64_t in, int64_t out) {
    const bool corners = a->coordinates == QY_ALIGN_CORNERS && out > 1;
    const int64_t ratio = qy_int_divide(ONE * (in - corners), out - corners);
    const int64_t place = at * ratio + (a->coordinates == QY_HALF_PIXEL ? ratio / 2 - ONE / 2 : 0);
    const int64_t before = QY_CLAMP(place / ONE, 0, in - 1);
    return (source){before, QY_CLAMP((place + ONE - 1) / ONE, 0, in - 1), place - ONE * before};
}

static void run_resize(const qy_int_step *step, const qy_int_call *call) {
    const int64_t *in = call->node->in[0]->shape.dim, *out = step->result->shape.dim;
    const int64_t channels = in[3], zero = qy_int_step_of(step->result).zero;
    const source *rows = step->data, *columns = rows + out[1];
    int16_t *y = call->out;
    for (int64_t i = 0; i < out[0] * out[1] * out[2]; i++, y += channels) {
        const int16_t *x =
            (const int16_t *)call->in[0] + i / out[2] / out[1] * in[1] * in[2] * channels;
        const source down = rows[i / out[2] % out[1]], across = columns[i % out[2]];
        const int16_t *top = x + down.before * in[2] * channels;
        const int16_t *bottom = x + down.after * in[2] * channels;
        const int64_t left = across.before * channels, right = across.after * channels;
        if (!down.share && !across.share) {
            memcpy(y, top + left, (size_t)channels * sizeof *y);
            continue;
        }
        for (int64_t c = 0; c < channels; c++) {
            const int64_t upper =
                top[left + c] * (ONE - across.share) + top[right + c] * across.share;
            const int64_t lower =
                bottom[left + c] * (ONE - across.share) + bottom[right + c] * across.share;
            const int64_t sum = upper * (ONE - down.share) + lower * down.share + zero * ONE * ONE;
            y[c] = (int16_t)(qy_int_divide(sum, ONE * ONE) - zero);
        }
    }
}

qy_status qy_int_prepare_resize(qy_int_step *step, qy_arena *arena, qy_error *err) {
    const qy_resize_attrs *a = step->node->attrs;
    const int64_t *in = step->node->in[0]->shape.dim, *out = step->result->shape.dim;
    const bool nearest = a->mode == QY_RESIZE_NEAREST;
    if (!nearest && step->result->grid->format.lo == 0) // LiteRT does uint8 in float
        return qy_int_prepare_real(step, arena, err);
    source *sources;
    QY_NEW(sources, arena, out[1] + out[2], err);
    step->data = sources;
    for (int axis = 1; axis <= 2; axis++)
        for (int64_t i = 0; i < out[axis]; i++)
            *sources++ = (nearest ? nearest_source : bilinear_source)(a, i, in[axis], out[axis]);
    step->run = run_resize;
    return QY_OK;
}
