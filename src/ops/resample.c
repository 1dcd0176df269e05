// The coordinates and filters of ONNX's Resize. Coordinates are computed in single precision, as in
// ONNX Runtime and PyTorch, so that "nearest" breaks ties as they do.
#include "ops/resample.h"

#include <math.h>

static float scale_of(const qy_resampling *r) { return (float)r->attrs->scale[r->axis]; }

bool qy_resampling_is_identity(const qy_resampling *r) {
    const qy_resize_attrs *a = r->attrs;
    return r->from == r->to && scale_of(r) == 1 && a->roi_begin[r->axis] == 0 &&
           a->roi_end[r->axis] == 1;
}

static float cropped_coordinate(const qy_resampling *r, float i) {
    const float begin = r->attrs->roi_begin[r->axis], end = r->attrs->roi_end[r->axis];
    const float last = (float)(r->from - 1);
    if (r->to == 1) return 0.5f * (begin + end) * last;
    return begin * last + i * (end - begin) * last / (float)(r->to - 1);
}

// Where output element `i` lies in the input.
static float coordinate_of(const qy_resampling *r, float i) {
    const float scale = scale_of(r), from = (float)r->from, to = (float)r->to;
    const float centred = (i + 0.5f) / scale - 0.5f;
    switch (r->attrs->coordinates) {
    case QY_HALF_PIXEL_SYMMETRIC: return centred + from / 2 * (1 - to / (scale * from));
    case QY_PYTORCH_HALF_PIXEL: return r->to > 1 ? centred : 0;
    case QY_ALIGN_CORNERS: return r->to > 1 ? i * (from - 1) / (to - 1) : 0;
    case QY_ASYMMETRIC: return i / scale;
    case QY_TF_HALF_PIXEL_FOR_NN: return (i + 0.5f) / scale;
    case QY_TF_CROP_AND_RESIZE: return cropped_coordinate(r, i);
    default: return centred;
    }
}

static double nearest_to(qy_resize_rounding rounding, double x) {
    switch (rounding) {
    case QY_ROUND_PREFER_CEIL: return floor(x + 0.5);
    case QY_FLOOR: return floor(x);
    case QY_CEIL: return ceil(x);
    default: return ceil(x - 0.5);
    }
}

// Antialiasing widens the filter by as much as the picture shrinks.
static double stretch_of(const qy_resampling *r) {
    return r->attrs->antialias && scale_of(r) < 1 ? 1 / (double)scale_of(r) : 1;
}

static double filter(const qy_resize_attrs *attrs, double distance) {
    const double d = fabs(distance), a = attrs->cubic_a;
    if (attrs->mode == QY_RESIZE_LINEAR) return QY_MAX(1 - d, 0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

int64_t qy_resampling_width(const qy_resampling *r) {
    if (r->attrs->mode == QY_RESIZE_NEAREST) return 1;
    const double radius = r->attrs->mode == QY_RESIZE_LINEAR ? 1 : 2;
    return 2 * (int64_t)ceil(radius * stretch_of(r));
}

// Past its ends the input repeats its edges.
static int32_t index_near(const qy_resampling *r, double x) {
    return (int32_t)QY_CLAMP(x, 0, (double)(r->from - 1));
}

int32_t qy_resampling_nearest(const qy_resampling *r, int64_t i) {
    return index_near(r, nearest_to(r->attrs->rounding, coordinate_of(r, (float)i)));
}

static void weigh(const qy_resampling *r, double x, int64_t width, qy_resampling_tap *taps) {
    const double first = floor(x) - (double)width / 2 + 1;
    double total = 0;
    for (int64_t t = 0; t < width; t++) {
        const double at = first + (double)t;
        const bool excluded = r->attrs->exclude_outside && at != index_near(r, at);
        const double weight = excluded ? 0 : filter(r->attrs, (at - x) / stretch_of(r));
        taps[t] = (qy_resampling_tap){index_near(r, at), (float)weight};
        total += weight;
    }
    for (int64_t t = 0; t < width && total != 0; t++) taps[t].weight /= total;
}

void qy_resampling_taps(const qy_resampling *r, qy_resampling_tap *taps) {
    const qy_resize_attrs *a = r->attrs;
    const int64_t width = qy_resampling_width(r);
    for (int64_t i = 0; i < r->to; i++, taps += width) {
        const float x = coordinate_of(r, (float)i);
        if (a->coordinates == QY_TF_CROP_AND_RESIZE && !(x >= 0 && x <= (float)(r->from - 1)))
            taps[0] = (qy_resampling_tap){-1, 0};
        else if (a->mode == QY_RESIZE_NEAREST)
            taps[0] = (qy_resampling_tap){qy_resampling_nearest(r, i), 1};
        else
            weigh(r, x, width, taps);
    }
}
