// A sparse tensor is a tree, with a level for each axis and then one for each axis of its blocks.
// A level has either every index, or a list of them for each node of the level above, as the rows
// of a CSR matrix have. The stored elements are the leaves, in order.
#include "formats/tflite/sparse.h"

#include <string.h>

#include "formats/tflite/schema.h"

typedef struct {
    qy_flat_table table;
    int64_t size, stride; // of its axis; the stride is in elements of the dense tensor
} level;

// Where each node of a level begins in the dense tensor.
typedef QY_LIST(int32_t) places;

typedef struct {
    qy_flat_vector items;
    qy_dtype dtype;
} numbers;

// A union: its tag is in `slot`, and its table in the next.
static numbers numbers_at(qy_flat_table table, int slot) {
    const int64_t tag = qy_flat_get(table, slot, 1, 0);
    const qy_dtype dtype = tag == 3 ? QY_U8 : tag == 2 ? QY_U16 : QY_I32;
    const qy_flat_table list = qy_flat_get_table(table, slot + 1);
    return (numbers){qy_flat_get_vector(list, 0, qy_stored_size(dtype)), dtype};
}

// -1 past the end.
static int64_t number(numbers list, int64_t at) {
    int64_t item = -1;
    if (at >= 0 && (size_t)at < list.items.count)
        qy_load_ints(list.dtype, list.items.data + at * qy_stored_size(list.dtype), 1, &item);
    return item;
}

// Returns their number, or 0 if they do not fit the shape.
static int find_levels(qy_flat_table sparsity, const qy_shape *shape, level *out) {
    const numbers order = {qy_flat_get_vector(sparsity, SPARSITY_ORDER, 4), QY_I32};
    const numbers blocked = {qy_flat_get_vector(sparsity, SPARSITY_BLOCK_MAP, 4), QY_I32};
    const qy_flat_vector tables = qy_flat_get_vector(sparsity, SPARSITY_LEVELS, 4);
    const int rank = shape->rank, count = (int)tables.count;
    if (blocked.items.count > (size_t)rank || tables.count != rank + blocked.items.count) return 0;
    qy_shape sizes = *shape, strides = *shape; // of what the levels seen so far leave
    for (int axis = 0; axis < rank; axis++)
        strides.dim[axis] = (int64_t)qy_shape_span(shape, axis + 1, rank);
    for (int i = count - 1; i >= 0; i--) {
        const qy_flat_table table = qy_flat_item(tables, (size_t)i);
        const int64_t axis = i < rank ? number(order, i) : number(blocked, number(order, i) - rank);
        if (axis < 0 || axis >= rank) return 0;
        const int64_t size = i < rank ? sizes.dim[axis] : qy_flat_get(table, LEVEL_SIZE, 4, 0);
        if (size < 1 || sizes.dim[axis] % size) return 0;
        out[i] = (level){table, size, strides.dim[axis]};
        sizes.dim[axis] /= size;
        strides.dim[axis] *= size;
    }
    return qy_shape_count(&sizes) == 1 ? count : 0;
}

static qy_status refuse(qy_error *err) {
    return qy_fail(err, QY_INVALID_MODEL, "it is sparse, and its indices do not fit it");
}

// No node has more children than the level's size, so there are never more than dense elements.
static qy_status descend(const level *l, const places *parents, qy_arena *arena, places *out,
                         qy_error *err) {
    const bool compressed = qy_flat_get(l->table, LEVEL_COMPRESSED, 1, 0);
    const numbers segments = numbers_at(l->table, LEVEL_SEGMENTS);
    const numbers indices = numbers_at(l->table, LEVEL_INDICES);
    for (int parent = 0; parent < parents->count; parent++) {
        const int64_t first = compressed ? number(segments, parent) : 0;
        const int64_t end = compressed ? number(segments, parent + 1) : l->size;
        if (first < 0 || end < first || end - first > l->size) return refuse(err);
        for (int64_t at = first; at < end; at++) {
            const int64_t index = compressed ? number(indices, at) : at;
            if (index < 0 || index >= l->size) return refuse(err);
            QY_PUSH(*out, arena, err, (int32_t)(parents->at[parent] + index * l->stride));
        }
    }
    return QY_OK;
}

qy_status qy_tfl_densify(qy_flat_table sparsity, qy_tfl_tensor *tensor, qy_arena *arena,
                         qy_error *err) {
    level levels[2 * QY_MAX_RANK] = {0};
    const int count = find_levels(sparsity, &tensor->shape, levels);
    if (count == 0 || tensor->packed) return refuse(err);
    places nodes = {0};
    QY_PUSH(nodes, arena, err, 0);
    for (int i = 0; i < count; i++) {
        places children = {0};
        QY_TRY(descend(&levels[i], &nodes, arena, &children, err));
        nodes = children;
    }
    const size_t size = qy_stored_size(tensor->dtype), all = qy_shape_count(&tensor->shape);
    if (tensor->data.size != (size_t)nodes.count * size) return refuse(err);
    uint8_t *dense;
    QY_NEW(dense, arena, all * size, err);
    for (int i = 0; i < nodes.count; i++)
        memcpy(dense + (size_t)nodes.at[i] * size, tensor->data.data + (size_t)i * size, size);
    tensor->data = (qy_bytes){dense, all * size};
    return QY_OK;
}
