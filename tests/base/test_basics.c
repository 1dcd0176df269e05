// Arenas, maps, numbers and names.
#include "support/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/half.h"
#include "base/map.h"
#include "base/nearest.h"
#include "base/random.h"
#include "base/warnings.h"

static void *no_memory(void *context, size_t size) {
    (void)context, (void)size;
    return NULL;
}

static void note_turn(void *turns) { *(int *)turns = 10 * *(int *)turns + 1; }
static void note_other_turn(void *turns) { *(int *)turns = 10 * *(int *)turns + 2; }

static void an_arena_gives_zeroed_aligned_memory(void **state) {
    (void)state;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    for (size_t size = 1; size < 300000; size = 3 * size + 1) {
        const uint8_t *memory = qy_alloc(&arena, size, 1);
        assert_non_null(memory);
        assert_int_equal((uintptr_t)memory % (size >= 256 ? 64 : 16), 0);
        assert_int_equal(memory[0] | memory[size - 1], 0);
    }
    assert_non_null(qy_alloc(&arena, 0, 8));
    assert_null(qy_alloc(&arena, SIZE_MAX / 2, 4));
    qy_arena_destroy(&arena);
}

static void cleanups_run_newest_first_or_at_once(void **state) {
    (void)state;
    qy_error err;
    int turns = 0;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    assert_ok(qy_arena_defer(&arena, note_turn, &turns, &err), &err);
    assert_ok(qy_arena_defer(&arena, note_other_turn, &turns, &err), &err);
    qy_arena_destroy(&arena);
    assert_int_equal(turns, 21);

    qy_arena starved = qy_arena_make((qy_allocator){.allocate = no_memory});
    assert_refused(qy_arena_defer(&starved, note_turn, &turns, &err), QY_OUT_OF_MEMORY, &err,
                   "memory");
    assert_int_equal(turns, 211);
}

static void a_buffer_remembers_its_failure(void **state) {
    (void)state;
    qy_error err;
    qy_buffer text = qy_buffer_make((qy_allocator){0});
    for (int i = 0; i < 1000; i++) qy_buffer_printf(&text, "%03d", i);
    assert_string_equal(qy_buffer_text(&text) + 2994, "998999");
    qy_buffer_extend(&text, SIZE_MAX - 1);
    qy_buffer_printf(&text, "more");
    assert_int_equal(qy_buffer_status(&text, &err), QY_OUT_OF_MEMORY);
    qy_buffer_destroy(&text);
}

static void a_long_name_does_not_hide_the_cause(void **state) {
    (void)state;
    char name[4000] = {0};
    memset(name, 'n', sizeof name - 1);
    qy_error err;
    const qy_status status =
        qy_error_at(&err, qy_fail(&err, QY_INVALID_MODEL, "the cause"), "node '%s'", name);
    assert_refused(status, QY_INVALID_MODEL, &err, ": the cause");
}

static void claimed_names_are_unique(void **state) {
    (void)state;
    static const char *const rows[][2] = {{"x", "x"}, {"x_3", "x_3"}, {"x", "x_2"}, {"x", "x_4"}};
    qy_error err;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_map names = {0};
    const char *name = NULL;
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        assert_ok(qy_map_claim(&names, &arena, rows[i][0], &name, &err), &err);
        assert_string_equal(name, rows[i][1]);
    }
    for (int i = 0; i < 5000; i++) assert_ok(qy_map_claim(&names, &arena, "y", &name, &err), &err);
    assert_string_equal(name, "y_5000");
    assert_non_null(qy_map_get(&names, "y_1234"));
    assert_null(qy_map_get(&names, "z"));
    qy_arena_destroy(&arena);
}

static void halves_follow_ieee_754(void **state) {
    (void)state;
    static const struct {
        uint16_t bits;
        float want;
    } rows[] = {{0x3c00, 1},        {0xc000, -2},       {0x7bff, 65504},
                {0x0400, 0x1p-14f}, {0x0001, 0x1p-24f}, {0xfc00, -INFINITY}};
    for (size_t i = 0; i < QY_COUNT(rows); i++)
        assert_true(qy_from_half(rows[i].bits) == rows[i].want);
    assert_true(isnan(qy_from_half(0x7e00)));
    assert_true(qy_from_bfloat(0x4049) == 3.140625f);
}

// Java's SplittableRandom is the same generator; this is what it gives first for a seed of 0.
static void random_numbers_are_splitmix64(void **state) {
    (void)state;
    assert_true(qy_random_bits(&(qy_random){0}) == UINT64_C(0xe220a8397b1dcdaf));
    int64_t items[100], sum = 0, moved = 0;
    for (int i = 0; i < 100; i++) items[i] = i;
    qy_random random = qy_random_make(1, 2);
    qy_shuffle(&random, items, 100);
    for (int i = 0; i < 100; i++) {
        sum += items[i] * items[i];
        moved += items[i] != i;
    }
    assert_int_equal(sum, 99 * 100 * 199 / 6);
    assert_true(moved > 90);
}

static void a_slip_finds_its_name(void **state) {
    (void)state;
    static const char *const names[] = {"ptq", "qat", "eval", "convert"};
    static const char *const rows[][2] = {{"qta", "qat"}, {"EVAL", "eval"}, {"conver", "convert"}};
    for (size_t i = 0; i < QY_COUNT(rows); i++) {
        qy_nearest nearest = {.typed = rows[i][0]};
        for (size_t k = 0; k < QY_COUNT(names); k++) qy_nearest_offer(&nearest, names[k]);
        assert_string_equal(nearest.best, rows[i][1]);
    }
}

static void warnings_neither_repeat_nor_flood(void **state) {
    (void)state;
    qy_error err;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_warnings warnings = {&arena};
    for (int i = 0; i < 6; i++) assert_ok(qy_warn(&warnings, &err, "number %d", i % 2), &err);
    assert_int_equal(warnings.lines.count, 2);
    for (int i = 0; i < 500; i++) assert_ok(qy_warn(&warnings, &err, "number %d", i), &err);
    assert_int_equal(warnings.lines.count, 101);
    qy_arena_destroy(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_arena_gives_zeroed_aligned_memory),
        cmocka_unit_test(cleanups_run_newest_first_or_at_once),
        cmocka_unit_test(a_buffer_remembers_its_failure),
        cmocka_unit_test(a_long_name_does_not_hide_the_cause),
        cmocka_unit_test(claimed_names_are_unique),
        cmocka_unit_test(halves_follow_ieee_754),
        cmocka_unit_test(random_numbers_are_splitmix64),
        cmocka_unit_test(a_slip_finds_its_name),
        cmocka_unit_test(warnings_neither_repeat_nor_flood),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
