// The kernel tables to test, and arrays to test them on.
#pragma once

#include "backend/cpu/kernels.h"
#include "base/random.h"

// Those that this CPU runs, and then one with AVX-512's widths on plain vectors, so that those are
// tested on any CPU. NULL past the last. QUANTRY_ISA leaves only one, which suits an emulator.
const qy_kernels *table_at(int index);

// These fail the test if memory runs out.
void *zeroed(qy_arena *arena, size_t count, size_t size);
float *normal_floats(qy_arena *arena, qy_random *random, size_t count);
// Filled with NaN, which shows wherever a kernel reads what it should first have written.
void *poisoned(qy_arena *arena, size_t size);

// Each element must be within `tolerance` times the largest wanted magnitude.
void assert_close(const char *what, const float *got, const float *want, size_t count,
                  double tolerance);
