// The kernels for any CPU, in whatever vectors the compiler has by default.
#include "backend/cpu/kernels.h"

#define TABLE qy_kernels_portable
#define TABLE_NAME "portable"
#define LANES 4
#define REGISTERS 16
#include "backend/cpu/simd/plain.h"
#include "backend/cpu/simd/table.h"
