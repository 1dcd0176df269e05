// Lends the thread the C locale, cleans messages, and lets the program fork.
#include "api/border.h"

#include <omp.h>
#include <pthread.h>

#include "report/harmless.h"

// A forked child has none of OpenMP's threads, but GCC's runtime would wait for them for ever. So
// they are dismissed before a fork, and parent and child each start new ones when they need them.
static void dismiss_threads(void) { omp_pause_resource_all(omp_pause_soft); }
__attribute__((constructor)) static void expect_forks(void) {
    pthread_atfork(dismiss_threads, NULL, NULL);
}

locale_t qy_enter(void) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

qy_status qy_leave(qy_status status, qy_error *err) {
    if (status != QY_OK) qy_mend_lines(err->message);
    return status;
}

qy_status qy_leave_as(locale_t callers, qy_status status, qy_error *err) {
    if (callers) freelocale(uselocale(callers));
    return qy_leave(status, err);
}
