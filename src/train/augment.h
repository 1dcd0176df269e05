// Flips and shifts of the pictures in a batch.
#pragma once

#include "base/random.h"
#include "ptq/fit.h"

typedef struct {
    const qy_fit *fit;
    float *original; // room for one sample's picture; NULL if nothing is asked for
} qy_augmenter;

// Refuses a model without pictures, and labels that would have to move with them.
qy_status qy_augmenter_create(const qy_fit *fit, qy_arena *arena, qy_augmenter *out, qy_error *err);

// Changes sample `position` in the run's inputs. All its pictures move alike.
void qy_augment(const qy_augmenter *augmenter, qy_run *run, int position, qy_random random);
