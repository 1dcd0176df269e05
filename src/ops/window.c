// The geometry of sliding windows.
#include "ops/window.h"

qy_window_attrs qy_window_make(int rank) {
    qy_window_attrs a = {.rank = rank, .groups = 1};
    for (int i = 0; i < QY_MAX_SPATIAL; i++) a.stride[i] = a.dilation[i] = 1;
    return a;
}

// The upper bound keeps the product of any two, and the sum of a few such, within an int64_t.
static qy_status check_range(int64_t value, const char *what, int64_t least, qy_error *err) {
    if (value >= least && value <= QY_MAX_ELEMENTS) return QY_OK;
    return qy_fail(err, QY_INVALID_MODEL,
                   "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, what, value,
                   least, QY_MAX_ELEMENTS);
}

static qy_status check_window(const qy_window_attrs *a, const qy_shape *in, qy_error *err) {
    if (a->rank < 1 || a->rank > QY_MAX_SPATIAL)
        return qy_fail(err, QY_UNSUPPORTED, "a window must have 1 or 2 axes, not %d", a->rank);
    if (in->rank != a->rank + 2)
        return qy_fail(err, QY_INVALID_MODEL,
                       "a %d-D window needs an input of rank %d, not one of shape %s", a->rank,
                       a->rank + 2, qy_shape_text(in).text);
    int64_t taps = 1;
    for (int i = 0; i < a->rank; i++) {
        QY_TRY(check_range(a->kernel[i], "the kernel size", 1, err));
        QY_TRY(check_range(taps *= a->kernel[i], "the kernel's area", 1, err));
        QY_TRY(check_range(a->stride[i], "the stride", 1, err));
        QY_TRY(check_range(a->dilation[i], "the dilation", 1, err));
        QY_TRY(check_range(a->output_padding[i], "the output padding", 0, err));
        if (a->auto_pad != QY_PAD_AS_GIVEN) continue;
        QY_TRY(check_range(a->pad_begin[i], "the padding", 0, err));
        QY_TRY(check_range(a->pad_end[i], "the padding", 0, err));
    }
    return QY_OK;
}

static int64_t span_of(const qy_window_attrs *a, int i) {
    return (a->kernel[i] - 1) * a->dilation[i] + 1;
}

// Under `auto_pad`, shares out `total` between the two ends of axis i.
static void derive_padding(qy_window_attrs *a, int i, int64_t total) {
    if (a->auto_pad == QY_PAD_AS_GIVEN) return;
    total = QY_MAX(total, 0);
    a->pad_begin[i] = a->auto_pad == QY_PAD_SAME_UPPER ? total / 2 : total - total / 2;
    a->pad_end[i] = total - a->pad_begin[i];
}

qy_status qy_infer_window(qy_window_attrs *a, const qy_shape *in, qy_shape *out, qy_error *err) {
    QY_TRY(check_window(a, in, err));
    for (int i = 0; i < a->rank; i++) {
        const int64_t size = in->dim[2 + i], stride = a->stride[i], span = span_of(a, i);
        derive_padding(a, i, (qy_ceil_div(size, stride) - 1) * stride + span - size);
        const int64_t padded = size + a->pad_begin[i] + a->pad_end[i];
        const int64_t room = padded - span + (a->ceil_mode ? stride - 1 : 0);
        if (room < 0)
            return qy_fail(err, QY_INVALID_MODEL,
                           "a window of %" PRId64 " does not fit into the %" PRId64
                           " padded elements along axis %d of %s; the input is too small",
                           span, padded, 2 + i, qy_shape_text(in).text);
        int64_t last = room / stride;
        // Rounding up never adds a window that would start in the padding at the end.
        if (a->ceil_mode && last * stride >= size + a->pad_begin[i]) last--;
        out->dim[2 + i] = last + 1;
    }
    return QY_OK;
}

qy_status qy_infer_transposed_window(qy_window_attrs *a, const qy_shape *in, qy_shape *out,
                                     qy_error *err) {
    QY_TRY(check_window(a, in, err));
    for (int i = 0; i < a->rank; i++) {
        const int64_t size = in->dim[2 + i], stride = a->stride[i];
        const int64_t full = (size - 1) * stride + span_of(a, i) + a->output_padding[i];
        derive_padding(a, i, full - size * stride);
        out->dim[2 + i] = full - a->pad_begin[i] - a->pad_end[i];
        if (out->dim[2 + i] < 1)
            return qy_fail(err, QY_INVALID_MODEL, "the padding leaves nothing of axis %d", 2 + i);
    }
    return QY_OK;
}

qy_plane qy_plane_make(const qy_window_attrs *a, const qy_shape *under, const qy_shape *over) {
    qy_slide slides[2] = {{1, 1, 1, 1, 1, 0, 0}, {1, 1, 1, 1, 1, 0, 0}};
    for (int i = 0; i < a->rank; i++) {
        const int axis = i + (a->channels_last ? 1 : 2);
        slides[2 - a->rank + i] =
            (qy_slide){under->dim[axis], over->dim[axis], a->kernel[i], a->stride[i],
                       a->dilation[i],   a->pad_begin[i], a->pad_end[i]};
    }
    return (qy_plane){
        .down = slides[0],
        .across = slides[1],
        .taps = slides[0].kernel * slides[1].kernel,
        .size = slides[0].size * slides[1].size,
        .positions = slides[0].positions * slides[1].positions,
    };
}

// How many of start, start + step, ..., `count` in all, lie below `bound`.
static int64_t count_below(int64_t start, int64_t step, int64_t count, int64_t bound) {
    if (start >= bound) return 0;
    return start + (count - 1) * step < bound ? count : qy_ceil_div(bound - start, step);
}

qy_stripe qy_stripe_of(const qy_plane *plane, int64_t row, int64_t tap) {
    const qy_slide *down = &plane->down, *across = &plane->across;
    const int64_t y = row * down->stride + tap / across->kernel * down->dilation - down->pad_begin;
    const int64_t x = tap % across->kernel * across->dilation - across->pad_begin;
    const int64_t first = count_below(x, across->stride, across->positions, 0);
    const int64_t end = count_below(x, across->stride, across->positions, across->size);
    if (y < 0 || y >= down->size || first >= end) return (qy_stripe){0};
    return (qy_stripe){first, end - first, y * across->size + x + first * across->stride};
}

int64_t qy_taps_within(const qy_slide *slide, int64_t position, int64_t lo, int64_t hi) {
    const int64_t start = position * slide->stride - slide->pad_begin;
    return count_below(start, slide->dilation, slide->kernel, hi) -
           count_below(start, slide->dilation, slide->kernel, lo);
}
