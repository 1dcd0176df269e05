#include "ptq/undo.h"

#include <string.h>

enum { MOST_IN_MEMORY = 64 << 20, LARGE_SPAN = 1 << 20, PIECE = 16 << 20 };

static bool is_read_in(const qy_graph *graph, const qy_block *block, const void *data) {
    for (int id = block->first; id < block->end; id++)
        for (int i = 0; i < graph->nodes.at[id]->n_in; i++)
            if (graph->nodes.at[id]->in[i] && graph->nodes.at[id]->in[i]->data == data) return true;
    return false;
}

typedef enum { SAVE, COMPARE, RESTORE } action;

// These two return whether a comparison found a difference.

static bool visit_piece(const qy_undo *undo, action what, uint8_t *kept, uint8_t *own,
                        size_t size) {
    if (what == SAVE) memcpy(kept, own, size);
    if (what == RESTORE) memcpy(own, kept, size);
    const bool differs = what == COMPARE && memcmp(kept, own, size) != 0;
    if (undo->bytes->kind != QY_IN_MEMORY && size >= LARGE_SPAN) {
        qy_blob_page_out(undo->bytes, undo->bytes->data, undo->bytes->size);
        qy_graph_page_out(undo->fit->graph);
    }
    return differs;
}

static bool visit(const qy_undo *undo, action what) {
    uint8_t *kept = undo->bytes->data;
    for (int i = 0; i < undo->kept.spans.count; i++) {
        const qy_span *span = &undo->kept.spans.at[i];
        for (size_t at = 0; at < span->size; at += PIECE)
            if (visit_piece(undo, what, kept + at, (uint8_t *)span->data + at,
                            QY_MIN(span->size - at, PIECE)))
                return true;
        kept += span->size;
    }
    return false;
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
