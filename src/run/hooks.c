// Lets calibration look at each layer as the pass reaches it.
#include "run/lowering.h"

// The slots are the layer's input and its product.
static qy_status run_tap(void *layer, void *const *data, const qy_context *context) {
    const qy_layer_hook *tap = &context->options.tap;
    if (tap->see) tap->see(tap->context, layer, data[0], data[1]);
    return QY_OK;
}

static const qy_task_kind tap_task = {"tap", run_tap};

void qy_emit_layer_hook(qy_lowering *l, const qy_node *layer, qy_memory_format layout) {
    if (layer->in[0]->source != QY_SAMPLED) return;
    QY_EMIT(l->program, &tap_task, (void *)layer, qy_fetch(l, layer->in[0], layout),
            qy_fetch(l, layer->out[0], layout));
}
