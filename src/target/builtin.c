// The files of targets/, as they were when the library was built.
#include <string.h>
#include <strings.h>

#include "target/layers.h"

static const struct {
    const char *name;
    const unsigned char *text;
} files[] = {
#include "target_files.inc"
};

qy_bytes qy_builtin_file(const char *name) {
    for (size_t i = 0; i < QY_COUNT(files); i++)
        if (strcasecmp(files[i].name, name) == 0)
            return (qy_bytes){files[i].text, strlen((const char *)files[i].text)};
    return (qy_bytes){0};
}

// Files in subfolders are parts of targets, or the rules of formats.
const char *qy_target_name(int index) {
    for (size_t i = 0; i < QY_COUNT(files); i++)
        if (!strchr(files[i].name, '/') && index-- == 0) return files[i].name;
    return NULL;
}
