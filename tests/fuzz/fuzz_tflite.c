// Any bytes are read or refused as TFLite. What is read is written again, and run if it is integer.
#include <string.h>

#include "formats/formats.h"
#include "fuzz/fuzzing.h"
#include "run/integer.h"

#define MOST_MACS 2000000 // a small file can ask for hours of work

static bool is_quick(const qy_graph *graph) {
    for (const qy_node *node = graph->first; node; node = node->next)
        if (node->op->macs && node->op->macs(node) > MOST_MACS) return false;
    return true;
}

static qy_status run(const qy_graph *graph, qy_error *err) {
    qy_integer_run *program;
    QY_TRY(qy_integer_create(graph, 1, 1, &program, err));
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_value *x = graph->inputs.at[i].value;
        float *reals = qy_integer_input(program, i);
        for (size_t k = 0; x->grid && k < qy_value_count(x); k++)
            reals[k] =
                (float)((int)(k % 7) - 3) * (float)(k % 5 ? 30 : 11000) * x->grid->qparams[0].scale;
    }
    const qy_status status = qy_integer_forward(program, NULL, err);
    qy_integer_destroy(program);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t budget = 16 << 20;
    const qy_allocator allocator = rationed(&budget);
    const qy_read_options options = {.path = "fuzz.tflite"};
    qy_error err;
    qy_graph *graph = NULL;
    qy_buffer file = qy_buffer_make(allocator);

    qy_status status = qy_read_model((qy_bytes){data, size}, &options, allocator, &graph, &err);
    if (status == QY_OK && graph->bit_exact && is_quick(graph))
        require(run(graph, &err) != QY_INTERNAL_ERROR, &err);
    if (status == QY_OK)
        status = qy_tflite_format.write(graph, &(qy_write_options){0}, &file, &err);
    require(status != QY_INTERNAL_ERROR, &err);

    qy_buffer_destroy(&file);
    qy_graph_destroy(graph);
    return 0;
}
