// The kernels with the widths that they have under AVX-512, for a CPU that lacks it.
#define TABLE wide_kernels
#define TABLE_NAME "wide"
#define LANES 16
#define REGISTERS 32
#include "backend/cpu/simd/plain.h"
#include "backend/cpu/simd/table.h"
