// The tensors between blocks, for all the samples of a reconstruction: as the float model has them,
// and as the blocks quantized so far leave them.
#pragma once

#include "ptq/blocks.h"

typedef struct {
    qy_arena arena;
    qy_cached_input exact, noisy;
} qy_cached_value;

typedef struct {
    qy_fit *fit;
    // Blocks of one layer each, of which only the weights are rounded. The last is never advanced.
    bool by_layer;
    int wanted; // samples

    int count; // as many of them as fit in memory
    qy_blocks cut;
    int n_cached;        // the first blocks: those whose results it has room for
    qy_cached_value *of; // by value id
} qy_block_cache;

// Completes a cache whose first fields are set: cuts the graph and reads the inputs. `arena`
// releases everything.
qy_status qy_block_cache_open(qy_block_cache *out, qy_arena *arena, qy_error *err);

// Later tensors are smaller, and have fewer rows to learn from. So before a block, this takes in
// more samples if many more now fit.
qy_status qy_block_cache_grow(qy_block_cache *cache, int block, qy_error *err);

// Some values, exact or noisy, as a source of samples.
qy_status qy_block_cache_source(const qy_block_cache *cache, const qy_values *values, bool exact,
                                qy_arena *arena, qy_sample_source *out, qy_error *err);

// Fills in a block's results, exact or noisy.
qy_status qy_block_cache_advance(qy_block_cache *cache, const qy_block *block, bool exact,
                                 qy_error *err);
// Releases what nothing after the block reads.
void qy_block_cache_release(qy_block_cache *cache, const qy_block *block);
