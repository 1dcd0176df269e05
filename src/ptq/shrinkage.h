// A Hessian of thousands of rows, taken from a few hundred samples, is mostly chance, and rounding
// that trusts it can be worse than the nearest. This shrinks it toward simpler estimates, which few
// samples do determine, as far as the samples that it held back ask for.
#pragma once

#include "observe/hessian.h"

// For a finished Hessian, before the layer's weight is moved. It leaves H positive definite, and
// scales C by the share of its corrections that holds on those samples.
qy_status qy_shrink_hessian(const qy_hessian *m, qy_arena *scratch, qy_error *err);
