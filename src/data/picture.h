// JPEG and PNG pictures, decoded, resized and cropped to the pixels that Pillow gives.
#pragma once

#include "data/data.h"

typedef struct {
    int height, width, channels;
    uint8_t *pixels; // [height][width][channels], of `depth` bytes each
    int depth, file_depth;
} qy_picture;

// `channels` is 1 for grey, 3 for RGB or 4 for RGBA, whatever the file holds. A 16-bit file is
// scaled to 8 bits unless it is to `keep_depth`.
qy_status qy_picture_load(const char *path, int channels, bool keep_depth, qy_arena *arena,
                          qy_picture *out, qy_error *err);

// Along one axis, `from` pixels become `to`, which start at `shift` in the `kept` ones of the
// result. The shift is negative for a crop.
typedef struct {
    int64_t from, to, shift, kept;
} qy_frame;

// Axis 0 is the height. `size` is the height and width of a letterbox.
qy_frame qy_picture_frame(const qy_picture *picture, const qy_preprocess *preprocess,
                          const int64_t size[2], int axis);

// Resizes, and then crops or pads, as far as `preprocess` asks for any of that.
qy_status qy_picture_reframe(qy_picture *picture, const qy_preprocess *preprocess,
                             const int64_t size[2], qy_arena *arena, qy_error *err);

static inline uint32_t qy_level(const uint8_t *pixels, size_t index, int depth) {
    return depth == 1 ? pixels[index] : ((const uint16_t *)pixels)[index];
}

static inline void qy_set_level(uint8_t *pixels, size_t index, int depth, uint32_t level) {
    if (depth == 1)
        pixels[index] = (uint8_t)level;
    else
        ((uint16_t *)pixels)[index] = (uint16_t)level;
}
