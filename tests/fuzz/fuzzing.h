// What the fuzzers of model files share.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void *allocate_within(void *budget, size_t size) {
    size_t *left = budget;
    if (size > *left || size > (1 << 18)) return NULL;
    *left -= size;
    return malloc(size);
}

static inline void release_within(void *budget, void *memory) {
    (void)budget;
    free(memory);
}

// A few bytes can ask for gigabytes, within the limits. With this, those runs end early instead.
static inline qy_allocator rationed(size_t *budget) {
    return (qy_allocator){allocate_within, release_within, budget};
}

static inline void require(bool holds, const qy_error *err) {
    if (holds) return;
    fprintf(stderr, "%s\n", err->message);
    abort();
}
