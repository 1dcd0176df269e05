// Block-wise reconstruction (BRECQ: Li et al., 2021). Block after block learns its rounding, biases
// and ranges, so that from what the quantized blocks before it give, it gives what the float model
// does. Samples that it does not learn from decide whether each block, and the whole, is kept.
#pragma once

#include "fit/gauge.h"

// The gauge's samples are the last of calibration, and so are those that are held out.
qy_status qy_reconstruct(qy_fit *fit, qy_gauge *gauge, qy_arena *scratch, qy_error *err);
