// The kernels for any CPU, in whatever vectors the compiler has by default.
#include "kernels/kernels.h"

#define TABLE qy_kernels_portable
#define TABLE_NAME "portable"
#define LANES 4
#define REGISTERS 16
#include "kernels/simd/plain.h"
#include "kernels/simd/table.h"
