// Malformed sequences are those of RFC 3629, sections 3 and 4.
#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "report/harmless.h"
#include "support/check.h"

static void only_the_harmful_bytes_change(void **state) {
    (void)state;
    static const struct {
        const char *why, *text, *for_json, *for_terminal;
    } rows[] = {
        {"each length is valid", "a\u00e9\u4e2d\U0001F600", "a\u00e9\u4e2d\U0001F600",
         "a\u00e9\u4e2d\U0001F600"},
        {"escape, line end and delete", "\033[m\n\177", "\033[m\n\177", "?[m??"},
        {"the one-character escape", "\302\233m", "\302\233m", "??m"},
        {"a right-to-left override", "\342\200\256x\342\200\254", "\342\200\256x\342\200\254",
         "???x???"},
        {"a lone continuation", "a\200z", "a?z", "a?z"},
        {"cut short by the end", "a\342\202", "a??", "a??"},
        {"an overlong slash", "\300\257", "??", "??"},
        {"a surrogate", "\355\240\200", "???", "???"},
        {"past U+10FFFF", "\364\220\200\200", "????", "????"},
        {"bytes that never occur", "\376\377", "??", "??"},
    };
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        char json[32], terminal[32];
        snprintf(json, sizeof json, "%s", rows[i].text);
        snprintf(terminal, sizeof terminal, "%s", rows[i].text);
        qy_mend_utf8(json);
        qy_mend_line(terminal);
        if (strcmp(json, rows[i].for_json) != 0 || strcmp(terminal, rows[i].for_terminal) != 0)
            fail_msg("%s", rows[i].why);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_harmful_bytes_change)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
