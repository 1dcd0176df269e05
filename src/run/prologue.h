// Which nodes can open a fused pass.
#pragma once

#include "run/fused.h"

// Makes the node the prologue of `f`, or returns false and leaves `f` as it was.
bool qy_find_prologue(const qy_lowering *l, const qy_node *node, qy_fused *f);
