// Block-wise reconstruction (BRECQ: Li et al., 2021). Block after block learns its rounding, biases
// and ranges, so that from what the quantized blocks before it give, it gives what the float model
// does. Samples that it does not learn from decide whether each block is kept.
#pragma once

#include "ptq/fit.h"

qy_status qy_brecq(qy_fit *fit, qy_arena *scratch, qy_error *err);
