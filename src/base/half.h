// The two 16-bit float formats that files store.
#pragma once

#include <stdint.h>

float qy_from_half(uint16_t bits);
float qy_from_bfloat(uint16_t bits);
