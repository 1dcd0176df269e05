// Signatures tell which tensors of two exports of one model are the same, whatever their names,
// their numbers of tokens, their masks and their caches.
#pragma once

#include "ptq/fit.h"

typedef struct {
    uint64_t hash;
    bool learned; // it stems from a layer or an embedding table
} qy_signature;

// By value id. The fit's parameters must have origins.
qy_status qy_sign_tensors(const qy_fit *fit, qy_arena *arena, qy_signature **out, qy_error *err);
