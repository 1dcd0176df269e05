// The clock of the programs in this folder.
#pragma once

#include <time.h>

// With one thread it is that thread's own time, which other work on the machine disturbs least.
static inline double seconds_now(int threads) {
    struct timespec time;
    clock_gettime(threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}
