// Atomic writes, mapping and zip archives.
#include "support/check.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/zip.h"

typedef struct {
    qy_arena arena;
    char folder[32];
    const char *path, *link;
} place;

static qy_bytes bytes_of(const char *text) {
    return (qy_bytes){(const uint8_t *)text, strlen(text)};
}

static int set_up(void **state) {
    place *p = *state = qy_owner_create((qy_allocator){0}, sizeof *p);
    snprintf(p->folder, sizeof p->folder, "/tmp/quantry-XXXXXX");
    if (!mkdtemp(p->folder)) return -1;
    p->path = qy_sprintf(&p->arena, "%s/file", p->folder);
    p->link = qy_sprintf(&p->arena, "%s/link", p->folder);
    return 0;
}

// Fails if a test left a draft behind.
static int tear_down(void **state) {
    place *p = *state;
    unlink(p->path);
    unlink(p->link);
    const int status = rmdir(p->folder);
    qy_owner_destroy(p);
    return status;
}

static void put(const char *path, const char *text) {
    qy_error err;
    assert_ok(qy_file_write(path, bytes_of(text), (qy_allocator){0}, &err), &err);
}

static void assert_holds(place *p, const char *text) {
    qy_error err;
    qy_bytes got;
    assert_ok(qy_file_map(p->path, &p->arena, &got, &err), &err);
    assert_int_equal(got.size, strlen(text));
    assert_memory_equal(got.data, text, got.size);
}

static void an_abandoned_draft_changes_nothing(void **state) {
    place *p = *state;
    qy_error err;
    qy_draft *draft;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    put(p->path, "old");
    assert_ok(qy_draft_open(p->path, &arena, &draft, &err), &err);
    fputs("half of the new", draft->stream);
    assert_ok(qy_draft_finish(draft, &err), &err);
    qy_arena_destroy(&arena);
    assert_holds(p, "old");
}

static void writing_keeps_links_and_permissions(void **state) {
    place *p = *state;
    struct stat info;
    put(p->path, "old");
    assert_int_equal(chmod(p->path, 0600) | symlink(p->path, p->link), 0);
    put(p->link, "new");
    assert_holds(p, "new");
    assert_int_equal(stat(p->path, &info), 0);
    assert_int_equal(info.st_mode & 0777, 0600);
}

static void what_is_no_file_is_refused(void **state) {
    place *p = *state;
    qy_error err;
    qy_bytes got;
    assert_refused(qy_file_map(p->path, &p->arena, &got, &err), QY_INVALID_ARGUMENT, &err,
                   "cannot open");
    assert_refused(qy_file_map(p->folder, &p->arena, &got, &err), QY_INVALID_ARGUMENT, &err,
                   "folder");
    assert_int_equal(mkfifo(p->link, 0600), 0);
    assert_refused(qy_file_map(p->link, &p->arena, &got, &err), QY_INVALID_ARGUMENT, &err, "pipe");
    assert_refused(qy_file_write(p->link, bytes_of("x"), (qy_allocator){0}, &err),
                   QY_INVALID_ARGUMENT, &err, "regular");
}

static void an_archive_gives_back_its_members_or_says_it_is_damaged(void **state) {
    place *p = *state;
    qy_error err;
    const qy_zip_member members[] = {{"a/empty", bytes_of("")},
                                     {"a/text", bytes_of("some payload")}};
    qy_buffer file = qy_buffer_make((qy_allocator){0});
    assert_ok(qy_zip_write(members, 2, &file, &err), &err);
    const qy_bytes whole = {qy_duplicate(&p->arena, file.data, file.size), file.size};
    qy_buffer_destroy(&file);

    qy_zip *zip;
    qy_bytes got;
    assert_ok(qy_zip_open(whole, &p->arena, &zip, &err), &err);
    assert_int_equal(qy_zip_find(zip, "absent"), -1);
    assert_ok(qy_zip_read(zip, qy_zip_find(zip, "a/text"), &got, &err), &err);
    assert_memory_equal(got.data, "some payload", 12);

    for (size_t i = 0; i + 7 < whole.size; i++)
        if (memcmp(whole.data + i, "payload", 7) == 0) ((uint8_t *)whole.data)[i] = 'P';
    assert_refused(qy_zip_read(zip, 1, &got, &err), QY_INVALID_DATA, &err, "a/text");
    assert_refused(qy_zip_open((qy_bytes){whole.data, whole.size - 30}, &p->arena, &zip, &err),
                   QY_INVALID_DATA, &err, "cut");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(an_abandoned_draft_changes_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(writing_keeps_links_and_permissions, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_is_no_file_is_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_archive_gives_back_its_members_or_says_it_is_damaged,
                                        set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
