// Checkpoints of release 0.1. They are read by giving their arrays the keys that they lack.
#pragma once

#include "ptq/fit.h"
#include "train/checkpoint.h"

bool qy_is_version_1(qy_bytes bytes);

// Checks the file, and gives `out`, which has its arena, the identity and that release's rewrites.
qy_status qy_version_1_open(qy_bytes bytes, qy_checkpoint *out, qy_error *err);

// Lists the arrays, for a fit whose model had those rewrites alone. Refuses the file if it is of
// another model or other data.
qy_status qy_version_1_list(qy_checkpoint *checkpoint, qy_fit *fit, qy_error *err);
