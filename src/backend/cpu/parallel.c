// The one OpenMP region of our own kernels.
#include "backend/cpu/parallel.h"

// Waking a thread costs about as much as a pass over this many elements.
enum { SMALL_JOB = 16384 };

// Gradients often sink into the denormals, which some CPUs handle a hundred times more slowly.
#if defined(__x86_64__)
#include <xmmintrin.h>
static const uint64_t flush_denormals = 0x8040; // MXCSR.FTZ and DAZ
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
static const uint64_t flush_denormals = 1 << 24; // FPCR.FZ
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
static const uint64_t flush_denormals = 0;
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
#endif

static void run_part(void (*work)(const void *, qy_part), const void *job, qy_part part) {
    const uint64_t callers = float_mode();
    set_float_mode(callers | flush_denormals);
    work(job, part);
    set_float_mode(callers);
}

int qy_parallel(int threads, size_t count, size_t cost, void (*work)(const void *job, qy_part part),
                const void *job) {
    if (threads == 1 || count < 2 || count * cost < SMALL_JOB) {
        run_part(work, job, (qy_part){0, count, 0});
        return 1;
    }
    const int parts = (int)QY_MIN((size_t)threads, count);
    // The team keeps its size even with fewer parts: libgomp ends the threads that a team leaves
    // out.
#pragma omp parallel for num_threads(threads) schedule(static, 1)
    for (int i = 0; i < parts; i++)
        run_part(work, job, (qy_part){count * i / parts, count * (i + 1) / parts, i});
    return parts;
}
