// WAV and FLAC files, as floats from -1 to 1. Nothing is resampled.
#pragma once

#include "data/series.h"

#define QY_MAX_FRAMES (1 << 28) // of a file, times its channels

// Gives the series the rate, type and shape of its first file.
qy_status qy_sound_describe(const qy_preprocess *preprocess, qy_arena *scratch, qy_series *series,
                            qy_error *err);

// Reads a file of the series, which must be like the first.
qy_status qy_sound_read(const qy_series *series, const char *path, const qy_preprocess *preprocess,
                        qy_arena *scratch, float *into, qy_error *err);
