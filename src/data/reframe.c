// Resizing and cropping, to the pixel as Pillow's bilinear filter and torchvision's Resize and
// CenterCrop do them: a triangle that widens when shrinking, along the rows and then down the
// columns, in fixed point with a rounding after each. Only pixels that the crop keeps are computed.
// A letterbox is resized in the same way, and lies in the middle of a grey frame, as in YOLOv5.
#include <math.h>
#include <string.h>

#include "data/picture.h"

enum { FRACTION_BITS = 22, LETTERBOX_GREY = 114 };

// Output pixel i blends input pixels from first[i] on, by `taps` weights of its own.
typedef struct {
    int count, taps;
    int *first;
    int32_t *weights;
} filter;

static double triangle(double x) { return fmax(0, 1 - fabs(x)); }

static qy_status make_filter(qy_frame f, qy_arena *arena, filter *out, qy_error *err) {
    const double step = (double)f.from / (double)f.to, reach = fmax(step, 1);
    const double offset = (double)QY_MAX(-f.shift, 0);
    const int taps = (int)fmin((double)f.from, ceil(2 * reach) + 1);
    *out = (filter){.count = (int)QY_MIN(f.kept, f.to), .taps = taps};
    QY_NEW(out->first, arena, out->count, err);
    QY_NEW(out->weights, arena, (size_t)out->count * taps, err);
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

// Filters one line of pixels, each of which is a run of `inner` levels. Its results lie `pitch`
// apart.
static inline void blend_at_depth(const filter *f, const uint8_t *from, size_t inner, uint8_t *to,
                                  size_t pitch, int depth) {
    for (int i = 0; i < f->count; i++, to += pitch * depth) {
        const int32_t *weights = f->weights + (size_t)i * f->taps;
        const uint8_t *source = from + f->first[i] * inner * depth;
        for (size_t k = 0; k < inner; k++) {
            int64_t sum = 1 << (FRACTION_BITS - 1);
            for (int t = 0; t < f->taps; t++)
                sum += (int64_t)weights[t] * qy_level(source, t * inner + k, depth);
            qy_set_level(to, k, depth,
                         (uint32_t)QY_MIN(sum >> FRACTION_BITS, (1 << 8 * depth) - 1));
        }
    }
}

static void blend(const filter *f, const uint8_t *from, size_t inner, uint8_t *to, size_t pitch,
                  int depth) {
    if (depth == 1)
        blend_at_depth(f, from, inner, to, pitch, 1);
    else
        blend_at_depth(f, from, inner, to, pitch, 2);
}

static qy_status resample(qy_picture *picture, qy_frame down, qy_frame across, qy_arena *arena,
                          qy_error *err) {
    filter vertical, horizontal;
    QY_TRY(make_filter(down, arena, &vertical, err));
    QY_TRY(make_filter(across, arena, &horizontal, err));
    const int depth = picture->depth;
    const size_t channels = picture->channels, line = horizontal.count * channels;
    const size_t pitch = across.kept * channels, bytes = down.kept * pitch * depth;
    uint8_t *narrowed, *pixels;
    QY_NEW(narrowed, arena, down.from * line * depth, err);
    QY_NEW(pixels, arena, bytes, err);
    if (down.kept > down.to || across.kept > across.to) memset(pixels, LETTERBOX_GREY, bytes);
    for (int y = vertical.first[0]; y < vertical.first[vertical.count - 1] + vertical.taps; y++)
        blend(&horizontal, picture->pixels + y * across.from * channels * depth, channels,
              narrowed + y * line * depth, channels, depth);
    const size_t corner = QY_MAX(down.shift, 0) * pitch + QY_MAX(across.shift, 0) * channels;
    blend(&vertical, narrowed, line, pixels + corner * depth, pitch, depth);
    picture->height = (int)down.kept;
    picture->width = (int)across.kept;
    picture->pixels = pixels;
    return QY_OK;
}

qy_frame qy_picture_frame(const qy_picture *picture, const qy_preprocess *p, const int64_t size[2],
                          int axis) {
    qy_frame f = {.from = axis == 0 ? picture->height : picture->width};
    if (p->letterbox) {
        const double gain =
            fmin((double)size[0] / picture->height, (double)size[1] / picture->width);
        f.to = (int64_t)fmax(nearbyint((double)f.from * gain), 1);
        f.kept = size[axis];
        f.shift = (f.kept - f.to) / 2;
        return f;
    }
    f.to = f.from;
    if (p->resize[0] > 0 && p->resize[1] > 0)
        f.to = p->resize[axis];
    else if (p->resize[0] > 0)
        f.to = f.from * p->resize[0] / QY_MIN(picture->height, picture->width);
    const int crop = p->crop[axis] > 0 ? p->crop[axis] : p->crop[0];
    f.kept = crop > 0 ? crop : f.to;
    f.shift = -(int64_t)nearbyint((double)(f.to - f.kept) / 2);
    return f;
}

qy_status qy_picture_reframe(qy_picture *picture, const qy_preprocess *preprocess,
                             const int64_t size[2], qy_arena *arena, qy_error *err) {
    if (preprocess->resize[0] <= 0 && preprocess->crop[0] <= 0 && !preprocess->letterbox)
        return QY_OK;
    const qy_frame down = qy_picture_frame(picture, preprocess, size, 0);
    const qy_frame across = qy_picture_frame(picture, preprocess, size, 1);
    if (!preprocess->letterbox && (down.kept > down.to || across.kept > across.to))
        return qy_fail(err, QY_INVALID_DATA,
                       "at %" PRId64 "x%" PRId64 " it is smaller than the crop; give a larger "
                       "--resize",
                       down.to, across.to);
    if (across.kept > QY_MAX_PIXELS / QY_MAX(down.kept, down.from))
        return qy_fail(err, QY_OVER_LIMIT, "resizing it takes more than %d pixels", QY_MAX_PIXELS);
    return resample(picture, down, across, arena, err);
}
