#include "ptq/undo.h"

#include <string.h>

enum { MOST_IN_MEMORY = 64 << 20, LARGE_SPAN = 1 << 20 };

static bool is_read_in(const qy_graph *graph, const qy_block *block, const void *data) {
    for (int id = block->first; id < block->end; id++)
        for (int i = 0; i < graph->nodes.at[id]->n_in; i++)
            if (graph->nodes.at[id]->in[i] && graph->nodes.at[id]->in[i]->data == data) return true;
    return false;
}

typedef enum { SAVE, COMPARE, RESTORE } action;

// Returns whether a comparison found a difference.
static bool visit(const qy_undo *undo, action what) {
    uint8_t *at = undo->bytes->data;
    bool differs = false;
    for (int i = 0; !differs && i < undo->kept.spans.count; i++) {
        const qy_span *span = &undo->kept.spans.at[i];
        if (what == SAVE) memcpy(at, span->data, span->size);
        if (what == COMPARE) differs = memcmp(at, span->data, span->size) != 0;
        if (what == RESTORE) memcpy(span->data, at, span->size);
        at += span->size;
        if (undo->bytes->kind == QY_IN_MEMORY || span->size < LARGE_SPAN) continue;
        qy_blob_page_out(undo->bytes, undo->bytes->data, undo->bytes->size);
        qy_graph_page_out(undo->fit->graph);
    }
    return differs;
}

qy_status qy_undo_open(const qy_fit *fit, const qy_block *block, qy_arena *arena, qy_undo *out,
                       qy_error *err) {
    *out = (qy_undo){fit};
    for (int i = 0; i < fit->fitted.spans.count; i++) {
        const qy_span *span = &fit->fitted.spans.at[i];
        if (!block || strcmp(span->kind, "param") != 0 || is_read_in(fit->graph, block, span->data))
            QY_TRY(qy_store_add(&out->kept, arena, *span, err));
    }
    const qy_blob_kind kind = out->kept.size > MOST_IN_MEMORY ? QY_IN_TEMPORARY_FILE : QY_IN_MEMORY;
    out->bytes = qy_blob_create(arena->allocator, out->kept.size + 1, kind);
    if (!out->bytes) return qy_no_memory(err);
    QY_TRY(qy_arena_defer(arena, qy_blob_release, out->bytes, err));
    visit(out, SAVE);
    return QY_OK;
}

bool qy_undo_differs(const qy_undo *undo) { return visit(undo, COMPARE); }
void qy_undo_apply(const qy_undo *undo) { visit(undo, RESTORE); }
