// Seeded random numbers (SplitMix64), the same on every machine.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t state;
} qy_random;

// Each `stream` of a seed is a sequence of its own, so a step or an epoch can derive its numbers
// from its index and need no saved state.
qy_random qy_random_make(uint64_t seed, uint64_t stream);
uint64_t qy_random_bits(qy_random *random);
int64_t qy_random_below(qy_random *random, int64_t bound);
float qy_random_uniform(qy_random *random); // in [0, 1)
float qy_random_normal(qy_random *random);
void qy_shuffle(qy_random *random, int64_t *items, int64_t count);
