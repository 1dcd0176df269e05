// Where the elements of constants lie.
//
// A small constant lies in its graph's arena, and a large one in a blob, which copies of the graph
// share. A graph takes up to ALLOWANCE bytes of memory for blobs. Past that, floats stay mapped
// from the model's file if they can be used as they lie, and all else goes into temporary files.
// Each new blob first pages out the mapped ones, so a walk that rewrites every weight holds one at
// a time.
#include <string.h>

#include "graph/node.h"

enum {
    SMALL = 8 << 10,
    WORTH_A_FILE = 256 << 10,
    ALLOWANCE = 64 << 20,
    STRETCH = 1 << 20, // elements that are copied between two pagings out
};

static size_t element_size(const qy_value *value) {
    return value->codes ? qy_stored_size(value->code_type) : qy_element_size(value->dtype);
}

static const uint8_t *elements(const qy_value *value) {
    return value->codes ? value->codes : value->data;
}

static size_t size_of(const qy_value *value) { return qy_value_count(value) * element_size(value); }

void qy_page_out(const qy_value *value) {
    qy_blob_page_out(value->blob, elements(value), size_of(value));
}

void qy_graph_page_out(const qy_graph *graph) {
    for (int i = 0; i < graph->files.count; i++)
        qy_blob_page_out(graph->files.at[i], graph->files.at[i]->data, graph->files.at[i]->size);
    for (int i = 0; i < graph->holders.count; i++) qy_page_out(graph->holders.at[i]);
}

qy_status qy_graph_add_file(qy_graph *graph, qy_blob *file, qy_error *err) {
    if (!file) return QY_OK;
    QY_TRY(qy_arena_defer(&graph->arena, qy_blob_release, qy_blob_hold(file), err));
    QY_PUSH(graph->files, &graph->arena, err, file);
    return QY_OK;
}

static qy_status hold(qy_graph *graph, qy_value *value, qy_blob *blob, qy_error *err) {
    if (!value->blob) QY_PUSH(graph->holders, &graph->arena, err, value);
    qy_blob *old = value->blob;
    value->blob = qy_blob_hold(blob);
    qy_blob_release(old);
    return QY_OK;
}

void qy_release_blobs(qy_graph *graph, bool all) {
    int kept = 0;
    for (int i = 0; i < graph->holders.count; i++) {
        qy_value *value = graph->holders.at[i];
        if (!all && (value->uses || value->n_ports)) {
            graph->holders.at[kept++] = value;
            continue;
        }
        qy_blob_release(value->blob);
        value->blob = NULL;
        value->codes = value->data = NULL;
    }
    graph->holders.count = kept;
}

static bool is_over_allowance(const qy_graph *graph, size_t size) {
    return size >= WORTH_A_FILE && graph->allocated + size > ALLOWANCE;
}

static void *allocate(qy_builder *b, qy_value *value, size_t size, bool in_memory) {
    qy_graph *graph = b->graph;
    if (b->status != QY_OK) return NULL;
    if (size <= SMALL && !value->blob) return qy_builder_alloc(b, size, 1);
    if (size >= WORTH_A_FILE) qy_graph_page_out(graph);
    in_memory |= !is_over_allowance(graph, size);
    qy_blob *blob = qy_blob_create(graph->arena.allocator, size,
                                   in_memory ? QY_IN_MEMORY : QY_IN_TEMPORARY_FILE);
    qy_builder_note(b, blob ? hold(graph, value, blob, b->err) : qy_no_memory(b->err));
    qy_blob_release(blob);
    if (in_memory) graph->allocated += size;
    return b->status == QY_OK ? value->blob->data : NULL;
}

void *qy_allocate_elements(qy_builder *b, qy_value *value, size_t size) {
    return allocate(b, value, qy_value_count(value) * size, false);
}

// Readers.

static qy_blob *file_with(const qy_graph *graph, const void *stored) {
    for (int i = graph->files.count - 1; i >= 0; i--)
        if ((uintptr_t)stored - (uintptr_t)graph->files.at[i]->data < graph->files.at[i]->size)
            return graph->files.at[i];
    return NULL;
}

qy_value *qy_stored_constant(qy_builder *b, qy_dtype dtype, qy_shape shape, const void *stored) {
    qy_value *value = qy_new_constant(b, dtype, shape);
    if (!value) return NULL;
    const size_t count = qy_value_count(value), size = qy_stored_size(dtype);
    qy_blob *file = count * size > SMALL ? file_with(b->graph, stored) : NULL;
    if (file && dtype == QY_F32 && (uintptr_t)stored % size == 0 &&
        is_over_allowance(b->graph, count * size)) {
        value->data = (void *)stored;
        return qy_builder_note(b, hold(b->graph, value, file, b->err)) ? value : NULL;
    }
    value->data = qy_allocate_elements(b, value, qy_element_size(dtype));
    for (size_t i = 0; value->data && i < count; i += STRETCH) {
        const size_t n = QY_MIN(STRETCH, count - i);
        const uint8_t *from = (const uint8_t *)stored + i * size;
        if (qy_is_float(dtype))
            qy_load_floats(dtype, from, n, (float *)value->data + i);
        else
            qy_load_ints(dtype, from, n, (int64_t *)value->data + i);
        qy_blob_page_out(file, from, n * size);
    }
    return value->data ? value : NULL;
}

// Copies.

qy_value *qy_float_copy(qy_builder *b, const qy_value *from) {
    qy_value *value = qy_constant(b, QY_F32, from->shape, NULL);
    for (size_t i = 0, count = qy_value_count(from); value && i < count; i += STRETCH) {
        qy_read_reals(from, i, QY_MIN(STRETCH, count - i), (float *)value->data + i);
        qy_page_out(from);
    }
    return value;
}

static void set_elements(qy_value *value, void *at) {
    if (value->codes)
        value->codes = at;
    else
        value->data = at;
}

void qy_share_elements(qy_builder *b, qy_value *value, const qy_value *from) {
    const size_t size = size_of(from);
    void *at = from->blob ? (void *)elements(from) : qy_builder_alloc(b, size, 1);
    if (b->status != QY_OK) return;
    value->codes = from->codes;
    value->code_type = from->code_type;
    set_elements(value, at);
    if (from->blob)
        qy_builder_note(b, hold(b->graph, value, from->blob, b->err));
    else if (size)
        memcpy(at, elements(from), size);
    if (value->codes) qy_decode_vector(b, value);
}

qy_value *qy_constant_view(qy_builder *b, const qy_value *from, qy_shape shape,
                           const qy_grid *grid) {
    qy_value *value = qy_new_constant(b, from->dtype, shape);
    qy_set_grid(b, value, grid);
    qy_set_name(b, value, from->name);
    qy_share_elements(b, value, from);
    return b->status == QY_OK ? value : NULL;
}

qy_status qy_graph_own_constants(qy_graph *graph, bool in_memory, qy_error *err) {
    qy_builder b = qy_builder_make(graph, err);
    for (int i = 0; i < graph->holders.count && b.status == QY_OK; i++) {
        qy_value *value = graph->holders.at[i];
        const qy_blob_kind worst = in_memory ? QY_IN_MEMORY : QY_IN_TEMPORARY_FILE;
        if (value->blob->holders == 1 && value->blob->kind <= worst) continue;
        const qy_value old = *value;
        const size_t size = size_of(value);
        qy_blob_hold(old.blob);
        uint8_t *to = allocate(&b, value, size, in_memory);
        for (size_t at = 0; to && at < size; at += STRETCH) {
            memcpy(to + at, elements(&old) + at, QY_MIN(STRETCH, size - at));
            qy_page_out(&old);
        }
        if (to) set_elements(value, to);
        qy_blob_release(old.blob);
    }
    return b.status;
}

// Transposing.

// Reads `from` in order and writes TILE runs side by side, so that both stay in the cache, and so
// that what has been read can be paged out.
static void permute(const qy_value *from, size_t size, const qy_perm *perm, uint8_t *to) {
    enum { TILE = 16 };
    const int rank = QY_MAX(perm->rank, 2), added = rank - perm->rank;
    const qy_shape shape = qy_shape_lifted(&from->shape, rank);
    const qy_shape result = qy_shape_permute(&from->shape, perm);
    size_t stride[QY_MAX_RANK] = {0};
    for (int i = 0; i < perm->rank; i++)
        stride[added + perm->axis[i]] = qy_shape_span(&result, i + 1, perm->rank) * size;
    const size_t length = (size_t)shape.dim[rank - 1], rows = qy_shape_span(&shape, 0, rank - 1);
    for (size_t first = 0, paged = 0; first < rows; first += TILE) {
        const size_t n = QY_MIN(TILE, rows - first);
        const uint8_t *tile = elements(from) + first * length * size;
        uint8_t *starts[TILE];
        for (size_t r = 0; r < n; r++) {
            starts[r] = to;
            for (size_t axis = (size_t)rank - 1, rest = first + r; axis-- > 0;
                 rest /= (size_t)shape.dim[axis])
                starts[r] += rest % (size_t)shape.dim[axis] * stride[axis];
        }
        for (size_t i = 0; i < length; i++) {
            for (size_t r = 0; r < n; r++) {
                uint8_t *at = starts[r] + i * stride[rank - 1];
                if (size == 1)
                    *at = tile[r * length + i];
                else if (size == 4)
                    memcpy(at, tile + (r * length + i) * 4, 4);
                else
                    memcpy(at, tile + (r * length + i) * size, size);
            }
        }
        if ((first - paged) * length < STRETCH) continue;
        qy_page_out(from);
        paged = first;
    }
}

qy_value *qy_transposed_constant(qy_builder *b, const qy_value *from, const qy_perm *perm) {
    if (b->status != QY_OK || !qy_builder_note(b, qy_perm_check(perm, &from->shape, b->err)))
        return NULL;
    qy_value *value = qy_new_constant(b, from->dtype, qy_shape_permute(&from->shape, perm));
    qy_grid grid = from->grid ? *from->grid : (qy_grid){0};
    if (grid.count > 1 && grid.block > 0) {
        const qy_value steps = {.shape = qy_grid_qparams_shape(&grid, &from->shape),
                                .data = (void *)grid.qparams};
        uint8_t *moved = qy_builder_alloc(b, grid.count, sizeof *grid.qparams);
        if (moved) permute(&steps, sizeof *grid.qparams, perm, moved);
        grid.qparams = (const qy_qparams *)moved;
    }
    if (grid.count > 1) grid.axis = qy_perm_inverse(perm).axis[grid.axis];
    qy_set_grid(b, value, from->grid ? &grid : NULL);
    qy_set_name(b, value, from->name);
    uint8_t *to = value ? qy_allocate_elements(b, value, element_size(from)) : NULL;
    if (!to) return NULL;
    permute(from, element_size(from), perm, to);
    value->codes = from->codes;
    value->code_type = from->code_type;
    set_elements(value, to);
    if (value->codes) qy_decode_vector(b, value);
    return b->status == QY_OK ? value : NULL;
}
