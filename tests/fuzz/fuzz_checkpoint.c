// The checkpoint readers, and loading into a small fit. The first byte says what the rest is: a
// whole file; or, since checksums would hide what lies behind them, a manifest to put in a zip, or
// a file of version 1 less its checksum.
#include <stdlib.h>
#include <zlib.h>

#include "base/zip.h"
#include "graph/builder.h"
#include "train/checkpoint_v1.h"
#include "train/identity.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void destroy_graph(void *graph) { qy_graph_destroy(graph); }
static void destroy_data(void *data) { qy_data_destroy(data); }
static void destroy_feed(void *feed) { qy_feed_destroy(feed); }
static void destroy_fit(void *fit) { qy_fit_destroy(fit); }

// One linear layer with one weight, and one sample.
static qy_status make_fit(qy_arena *arena, qy_fit **out, qy_error *err) {
    static const float one = 1;
    qy_graph *model;
    QY_TRY(qy_graph_create(arena->allocator, &model, err));
    QY_TRY(qy_arena_defer(arena, destroy_graph, model, err));
    qy_builder b = qy_builder_make(model, err);
    qy_value *x = qy_add_input(&b, &(qy_port){"x", .shape = QY_SHAPE(1, 1)});
    qy_value *y = QY_APPLY(&b, &qy_op_linear, NULL, x, qy_constant(&b, QY_F32, x->shape, &one));
    qy_add_output(&b, &(qy_port){"y", y, .shape.rank = -1});
    QY_TRY(qy_graph_tidy(model, err));
    qy_job job = {.model = model, .options = {.train = true, .checkpoint = ""}};
    qy_data *data;
    const qy_array samples = {.rank = 2, .dim = {1, 1}, .data = &one};
    QY_TRY(qy_data_wrap("data", &samples, 1, NULL, arena->allocator, &data, err));
    QY_TRY(qy_arena_defer(arena, destroy_data, data, err));
    QY_TRY(qy_feed_create(data, model, NULL, NULL, &job.feed, err));
    QY_TRY(qy_arena_defer(arena, destroy_feed, job.feed, err));
    QY_TRY(qy_rules_load(&(qy_rules_request){0}, arena, &job.rules, err));
    QY_TRY(qy_fit_create(&job, out, err));
    return qy_arena_defer(arena, destroy_fit, *out, err);
}

static qy_status load(qy_bytes file, qy_arena *arena, qy_error *err) {
    qy_checkpoint c;
    qy_fit *fit;
    QY_TRY(qy_checkpoint_read(file, arena, &c, err));
    QY_TRY(qy_identity_check(c.identity, c.identity, err));
    if (make_fit(arena, &fit, err) != QY_OK) abort();
    if (c.version_1.data) QY_TRY(qy_version_1_list(&c, fit, err));
    QY_TRY(qy_checkpoint_load(&c, "best/", &fit->fitted, err));
    return qy_checkpoint_load(&c, "", &fit->fitted, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    const qy_bytes rest = {data + 1, size - 1};
    const qy_zip_member members[] = {{"manifest.json", rest},
                                     {"range/x", {(const uint8_t *)"12345678", 8}}};
    const uint32_t crc = (uint32_t)crc32_z(0, rest.data, rest.size);
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_buffer file = qy_buffer_make(arena.allocator);
    qy_error err;
    if (data[0] == 'm')
        qy_zip_write(members, QY_COUNT(members), &file, &err);
    else
        qy_buffer_append(&file, rest.data, rest.size);
    if (data[0] == '1') qy_buffer_append(&file, &crc, sizeof crc);
    load(qy_buffer_bytes(&file), &arena, &err);
    qy_arena_destroy(&arena);
    qy_buffer_destroy(&file);
    return 0;
}
