#include "support/check.h"

#include <string.h>

void assert_refused(qy_status got, qy_status want, const qy_error *err, const char *words) {
    if (got == QY_OK) fail_msg("succeeded, but should have failed with \"%s\"", words);
    if (got != want || !strstr(err->message, words))
        fail_msg("got %d \"%s\", wanted %d with \"%s\"", got, err->message, want, words);
}
