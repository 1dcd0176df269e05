// JPEG and PNG pictures, decoded, resized and cropped to the pixels that Pillow gives.
#pragma once

#include "data/data.h"

typedef struct {
    int height, width, channels;
    uint8_t *pixels; // [height][width][channels]
} qy_picture;

// `channels` is 1 for grey, 3 for RGB or 4 for RGBA, whatever the file holds.
qy_status qy_picture_load(const char *path, int channels, qy_arena *arena, qy_picture *out,
                          qy_error *err);

// Resizes and then crops, as far as `preprocess` asks for either.
qy_status qy_picture_reframe(qy_picture *picture, const qy_preprocess *preprocess, qy_arena *arena,
                             qy_error *err);
