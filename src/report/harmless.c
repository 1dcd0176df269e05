// Decodes UTF-8 as RFC 3629 defines it, to overwrite what is malformed or not allowed.
#include "report/harmless.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// The length of the character at `text`, or 0 if it is malformed.
static int decode(const unsigned char *text, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = 0;
    while (text[0] << length & 0x80) length++;
    *code = text[0] & 0x7Fu >> length;
    if (length == 0) return 1;
    if (length == 1 || length > 4) return 0;
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        *code = *code << 6 | (text[i] & 0x3Fu);
    }
    const bool surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < least[length] || *code > 0x10FFFF || surrogate ? 0 : length;
}

static void mend(char *text, bool (*allowed)(uint32_t code)) {
    while (*text) {
        uint32_t code;
        const int length = decode((const unsigned char *)text, &code);
        if (length == 0) *text++ = '?';
        if (length > 0 && !allowed(code)) memset(text, '?', (size_t)length);
        text += length;
    }
}

static bool anything(uint32_t code) {
    (void)code;
    return true;
}

static bool printable(uint32_t code) {
    const bool control = code < 0x20 || (code >= 0x7F && code <= 0x9F);
    const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
    return !control && !reorders;
}

static bool printable_or_line_end(uint32_t code) { return code == '\n' || printable(code); }

void qy_mend_utf8(char *text) { mend(text, anything); }
void qy_mend_line(char *text) { mend(text, printable); }
void qy_mend_lines(char *text) { mend(text, printable_or_line_end); }
