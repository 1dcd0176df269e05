// The tensors between blocks, for all the samples of a reconstruction: as the float model has them,
// and as the blocks quantized so far leave them.
#pragma once

#include "ptq/blocks.h"

typedef struct {
    qy_arena arena;
    uint8_t *exact, *noisy; // [samples][the value's bytes]
} qy_stream;

typedef struct {
    qy_fit *fit;
    qy_blocks cut;
    qy_stream *of; // by value id
    int count;     // of samples: as many of the calibration samples as fit in memory
} qy_streams;

// Cuts the graph and reads the inputs. `arena` releases everything.
qy_status qy_streams_open(qy_fit *fit, qy_arena *arena, qy_streams *out, qy_error *err);

// Fills the exact or the noisy streams of a block's results.
qy_status qy_streams_advance(qy_streams *streams, const qy_block *block, bool exact, qy_error *err);
// Releases what nothing after the block reads.
void qy_streams_release(qy_streams *streams, const qy_block *block);
