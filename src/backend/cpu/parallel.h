// Splits a range of work over OpenMP threads, always in the same way for the same thread count, so
// that sums gathered part by part are reproducible.
#pragma once

#include "base/size.h"

// The threads that a kernel may use, and memory that holds anything and lasts one call.
typedef struct {
    int threads;
    void *scratch;
} qy_team;

typedef struct {
    size_t begin, end;
    int index; // below the thread count
} qy_part;

// Calls `work` on parts of [0, count), with denormals flushed to zero, and returns how many parts
// there were. `cost` is roughly the elements that one item touches; a small job is one part.
int qy_parallel(int threads, size_t count, size_t cost, void (*work)(const void *job, qy_part part),
                const void *job);

// Rounds up to whole cache lines, which keeps threads' shares of a buffer apart.
static inline size_t qy_whole_lines(size_t size) { return (size + 63) & ~(size_t)63; }
