// Any bytes are read or refused as ONNX. What is read is written, and that file is read in turn.
#include <stdio.h>
#include <stdlib.h>

#include "formats/formats.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// A few bytes can ask for gigabytes of constants, within the limits. Those runs end early instead.
static void *allocate(void *context, size_t size) {
    size_t *left = context;
    if (size > *left || size > (1 << 17)) return NULL;
    *left -= size;
    return malloc(size);
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static void require(bool holds, const qy_error *err) {
    if (holds) return;
    fprintf(stderr, "%s\n", err->message);
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t left = 16 << 20;
    const qy_allocator allocator = {allocate, release, &left};
    const qy_read_options options = {0};
    qy_error err;
    qy_graph *graph = NULL, *again = NULL;
    qy_buffer file = qy_buffer_make(allocator);

    qy_status status = qy_read_model((qy_bytes){data, size}, &options, allocator, &graph, &err);
    if (status == QY_OK) status = qy_onnx_format.write(graph, &(qy_write_options){0}, &file, &err);
    if (status == QY_OK)
        status = qy_read_model(qy_buffer_bytes(&file), &options, allocator, &again, &err);
    require(status != QY_INTERNAL_ERROR, &err);

    qy_graph_destroy(again);
    qy_buffer_destroy(&file);
    qy_graph_destroy(graph);
    return 0;
}
