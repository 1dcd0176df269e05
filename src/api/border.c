// Lends the thread the C locale, and cleans messages.
#include "api/border.h"

#include "report/harmless.h"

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
