// Makes the tables of docs/operators.md from the code, and checks that the page has them.
// With --write, it puts them there instead.
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/formats.h"
#include "ops/ops.h"
#include "support/check.h"

#define PAGE "docs/operators.md"
#define MARK "<!-- The rest is made by `build/tests/formats_operator_page --write`. -->\n"
#define WIDTH 100

static const struct {
    const char *title;
    const qy_file_format *format;
} formats[] = {
    {"ONNX", &qy_onnx_format}, {"PyTorch", &qy_pt2_format}, {"TFLite", &qy_tflite_format}};

static int by_name(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void list_format(qy_buffer *page, const char *title, const qy_file_format *format) {
    const char *names[1024];
    const qy_op *op = NULL;
    size_t count = 0;
    while (count < QY_COUNT(names) && (names[count] = format->operator_at(count, &op))) count++;
    assert_true(count < QY_COUNT(names));
    qsort(names, count, sizeof *names, by_name);

    qy_buffer_printf(page, "\n## %s\n\n", title);
    size_t line = page->size;
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && strcmp(names[i], names[i - 1]) == 0) continue;
        const bool fits = page->size - line + strlen(names[i]) + 5 <= WIDTH;
        if (i > 0) qy_buffer_printf(page, fits ? ", " : ",\n");
        if (!fits) line = page->size;
        qy_buffer_printf(page, "`%s`", names[i]);
    }
    qy_buffer_printf(page, "\n");
}

static void list_sources(qy_buffer *page, const qy_file_format *format, const qy_op *wanted) {
    const qy_op *op = NULL;
    const char *name, *separator = " ";
    for (size_t i = 0; (name = format->operator_at(i, &op)); i++) {
        if (op != wanted) continue;
        qy_buffer_printf(page, "%s%s", separator, name);
        separator = ", ";
    }
}

static void list_operators(qy_buffer *page) {
    qy_buffer_printf(page, "\n## Quantry's operators\n\n");
    qy_buffer_printf(page, "| Operator | Gradient | In ONNX |\n|---|---|---|\n");
    for (const qy_op *const *op = qy_ops; *op; op++) {
        qy_buffer_printf(page, "| `%s` | %s |", (*op)->name, (*op)->grad ? "yes" : "no");
        list_sources(page, &qy_onnx_format, *op);
        qy_buffer_printf(page, " |\n");
    }
}

// Returns whether the page was current.
static bool renew(bool write) {
    qy_error err;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_bytes file;
    assert_ok(qy_file_map(PAGE, &arena, &file, &err), &err);
    const char *old = qy_strndup(&arena, (const char *)file.data, file.size);
    const char *mark = strstr(old, MARK);
    assert_non_null(mark);

    qy_buffer page = qy_buffer_make(arena.allocator);
    qy_buffer_append(&page, old, (size_t)(mark - old) + strlen(MARK));
    for (size_t i = 0; i < QY_COUNT(formats); i++)
        list_format(&page, formats[i].title, formats[i].format);
    list_operators(&page);
    if (write) assert_ok(qy_file_write(PAGE, qy_buffer_bytes(&page), arena.allocator, &err), &err);
    const bool current = strcmp(old, qy_buffer_text(&page)) == 0;
    qy_buffer_destroy(&page);
    qy_arena_destroy(&arena);
    return current;
}

static void the_page_is_current(void **state) {
    (void)state;
    if (!renew(false)) fail_msg(PAGE " is stale; run this program with --write");
}

static void onnx_can_write_every_operator(void **state) {
    (void)state;
    for (const qy_op *const *wanted = qy_ops; *wanted; wanted++) {
        const qy_op *op = NULL;
        size_t i = 0;
        while (op != *wanted && qy_onnx_format.operator_at(i, &op)) i++;
        const bool is_spelt = *wanted == &qy_op_requantize || *wanted == &qy_op_dynamic_quantize;
        if (op != *wanted && !is_spelt) fail_msg("%s", (*wanted)->name);
    }
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--write") == 0) renew(true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_page_is_current),
        cmocka_unit_test(onnx_can_write_every_operator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
