// SplitMix64, and the distributions that are drawn from it.
#include "base/random.h"

#include <math.h>

qy_random qy_random_make(uint64_t seed, uint64_t stream) {
    qy_random mixer = {seed};
    mixer.state = qy_random_bits(&mixer) ^ stream;
    return (qy_random){qy_random_bits(&mixer)};
}

uint64_t qy_random_bits(qy_random *random) {
    uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

// The remainder's bias is below 2^-32 for any count of samples.
int64_t qy_random_below(qy_random *random, int64_t bound) {
    return (int64_t)(qy_random_bits(random) % (uint64_t)bound);
}

float qy_random_uniform(qy_random *random) {
    return (float)(qy_random_bits(random) >> 40) * 0x1p-24f;
}

float qy_random_normal(qy_random *random) {
    const float radius = sqrtf(-2 * logf(1 - qy_random_uniform(random)));
    return radius * cosf(2 * (float)M_PI * qy_random_uniform(random));
}

void qy_shuffle(qy_random *random, int64_t *items, int64_t count) {
    for (int64_t i = count - 1; i > 0; i--) {
        const int64_t other = qy_random_below(random, i + 1), item = items[i];
        items[i] = items[other];
        items[other] = item;
    }
}
