// A copy of a fit's state, to go back to if a method makes things worse.
#pragma once

#include "ptq/blocks.h"

typedef struct {
    const qy_fit *fit;
    qy_store kept;
    qy_blob *bytes; // in a temporary file if there are many
} qy_undo;

// With a block, the parameters that none of its nodes reads are left out.
qy_status qy_undo_open(const qy_fit *fit, const qy_block *block, qy_arena *arena, qy_undo *out,
                       qy_error *err);
bool qy_undo_differs(const qy_undo *undo); // from the fit
void qy_undo_apply(const qy_undo *undo);
