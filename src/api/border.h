// What public functions do on entry and on return: switch the locale, and sanitize the message.
#pragma once

#include <locale.h>

#include "base/error.h"

// Has this thread read and write numbers with a decimal point, whatever the program's locale says.
// Returns what to give `qy_leave_as`.
locale_t qy_enter(void);

// Every public function that can fail returns through one of these, so that its message is safe to
// print.
qy_status qy_leave(qy_status status, qy_error *err);
qy_status qy_leave_as(locale_t callers, qy_status status, qy_error *err);
