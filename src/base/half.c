// Widens IEEE half precision and bfloat16.
#include "base/half.h"

#include <math.h>
#include <string.h>

static float from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

float qy_from_half(uint16_t bits) {
    const uint32_t exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = from_bits((exponent + 127 - 15) << 23 | fraction << 13);
    if (exponent == 0) magnitude = (float)fraction * 0x1p-24f;
    if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

float qy_from_bfloat(uint16_t bits) { return from_bits((uint32_t)bits << 16); }
