// Resizing and cropping, to the pixel as Pillow's bilinear filter and torchvision's Resize and
// CenterCrop do them: a triangle that widens when shrinking, along the rows and then down the
// columns, in fixed point with a rounding after each. Only pixels that the crop keeps are computed.
#include <math.h>

#include "data/picture.h"

enum { FRACTION_BITS = 22 };

// Along one axis, `from` pixels become `to`, of which `kept` stay.
typedef struct {
    int64_t from, to, kept;
} framing;

// Output pixel i blends input pixels from first[i] on, by `taps` weights of its own.
typedef struct {
    int count, taps;
    int *first;
    int32_t *weights;
} filter;

static double triangle(double x) { return fmax(0, 1 - fabs(x)); }

static qy_status make_filter(framing f, qy_arena *arena, filter *out, qy_error *err) {
    const double step = (double)f.from / (double)f.to, reach = fmax(step, 1);
    const double offset = nearbyint((double)(f.to - f.kept) / 2);
    const int taps = (int)fmin((double)f.from, ceil(2 * reach) + 1);
    *out = (filter){.count = (int)f.kept, .taps = taps};
    QY_NEW(out->first, arena, f.kept, err);
    QY_NEW(out->weights, arena, f.kept * taps, err);
    for (int i = 0; i < out->count; i++) {
        const double centre = (offset + i + 0.5) * step - 0.5;
        const int first = (int)QY_CLAMP(floor(centre - reach) + 1, 0, (double)(f.from - taps));
        double total = 0;
        for (int t = 0; t < taps; t++) total += triangle((first + t - centre) / reach);
        for (int t = 0; t < taps; t++) {
            const double weight = triangle((first + t - centre) / reach) / total;
            out->weights[(size_t)i * taps + t] = (int32_t)lround(weight * (1 << FRACTION_BITS));
        }
        out->first[i] = first;
    }
    return QY_OK;
}

// Filters one line of pixels, each of which is a run of `inner` bytes.
static void blend(const filter *f, const uint8_t *from, size_t inner, uint8_t *to) {
    for (int i = 0; i < f->count; i++, to += inner) {
        const int32_t *weights = f->weights + (size_t)i * f->taps;
        const uint8_t *source = from + f->first[i] * inner;
        for (size_t k = 0; k < inner; k++) {
            int32_t sum = 1 << (FRACTION_BITS - 1);
            for (int t = 0; t < f->taps; t++) sum += weights[t] * source[t * inner + k];
            to[k] = (uint8_t)QY_MIN(sum >> FRACTION_BITS, 255);
        }
    }
}

static qy_status resample(qy_picture *picture, framing down, framing across, qy_arena *arena,
                          qy_error *err) {
    filter vertical, horizontal;
    QY_TRY(make_filter(down, arena, &vertical, err));
    QY_TRY(make_filter(across, arena, &horizontal, err));
    const size_t channels = picture->channels, line = across.kept * channels;
    uint8_t *narrowed, *pixels;
    QY_NEW(narrowed, arena, down.from * line, err);
    QY_NEW(pixels, arena, down.kept * line, err);
    for (int y = vertical.first[0]; y < vertical.first[down.kept - 1] + vertical.taps; y++)
        blend(&horizontal, picture->pixels + y * across.from * channels, channels,
              narrowed + y * line);
    blend(&vertical, narrowed, line, pixels);
    *picture = (qy_picture){(int)down.kept, (int)across.kept, picture->channels, pixels};
    return QY_OK;
}

static framing frame_axis(const qy_picture *picture, const qy_preprocess *p, int axis) {
    framing f = {.from = axis == 0 ? picture->height : picture->width};
    f.to = f.from;
    if (p->resize[0] > 0 && p->resize[1] > 0)
        f.to = p->resize[axis];
    else if (p->resize[0] > 0)
        f.to = f.from * p->resize[0] / QY_MIN(picture->height, picture->width);
    const int crop = p->crop[axis] > 0 ? p->crop[axis] : p->crop[0];
    f.kept = crop > 0 ? crop : f.to;
    return f;
}

qy_status qy_picture_reframe(qy_picture *picture, const qy_preprocess *preprocess, qy_arena *arena,
                             qy_error *err) {
    if (preprocess->resize[0] <= 0 && preprocess->crop[0] <= 0) return QY_OK;
    const framing down = frame_axis(picture, preprocess, 0);
    const framing across = frame_axis(picture, preprocess, 1);
    if (down.kept > down.to || across.kept > across.to)
        return qy_fail(err, QY_INVALID_DATA,
                       "at %" PRId64 "x%" PRId64 " it is smaller than the crop; give a larger "
                       "--resize",
                       down.to, across.to);
    if (across.kept > QY_MAX_PIXELS / QY_MAX(down.kept, down.from))
        return qy_fail(err, QY_OVER_LIMIT, "resizing it takes more than %d pixels", QY_MAX_PIXELS);
    return resample(picture, down, across, arena, err);
}
