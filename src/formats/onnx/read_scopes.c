// Recovers the module that a node came from, where one of PyTorch's two exporters left a trace.
#include <string.h>

#include "formats/onnx/reader.h"

// Moves `scope` to its child of this path, which is made on first sight.
static qy_status descend(qy_onnx_reader *r, const char *path, const char *type,
                         const qy_scope **scope) {
    qy_arena *arena = &r->b.graph->arena;
    qy_scope *child = qy_map_get(&r->scopes, path);
    if (!child) {
        QY_NEW(child, arena, 1, r->b.err);
        *child = (qy_scope){qy_strdup(arena, path), qy_strdup(arena, type), *scope};
        if (!child->path || !child->type) return qy_no_memory(r->b.err);
        QY_TRY(qy_map_put(&r->scopes, r->pb.arena, child->path, child, r->b.err));
    }
    *scope = child;
    return QY_OK;
}

// Copies the next quoted item of a Python list, and moves `list` past it.
static bool next_item(const char **list, char *item, size_t size) {
    const char *open = strchr(*list, '\'');
    const char *close = open ? strchr(open + 1, '\'') : NULL;
    if (!close || (size_t)(close - open) > size) return false;
    memcpy(item, open + 1, (size_t)(close - open - 1));
    item[close - open - 1] = '\0';
    *list = close + 1;
    return true;
}

// "['', 'features', 'features.0', 'conv2d']" beside a list of classes. The last is the operator.
static qy_status scope_from_lists(qy_onnx_reader *r, const char *paths, const char *types,
                                  const qy_scope **out) {
    char path[512], type[512];
    for (int depth = 0; depth < QY_MAX_NESTING; depth++) {
        if (!next_item(&paths, path, sizeof path) || !next_item(&types, type, sizeof type)) break;
        if (*path && strchr(paths, '\'')) QY_TRY(descend(r, path, type, out));
    }
    return QY_OK;
}

// "/features/features.3/body/Conv" lies in features.3.body: a numbered child repeats its parent.
static qy_status scope_from_name(qy_onnx_reader *r, const char *name, const qy_scope **out) {
    char path[512];
    size_t length = 0, parent_length = 0;
    const char *parent = name;
    for (const char *part = name + 1, *end; (end = strchr(part, '/')); part = end + 1) {
        const size_t size = (size_t)(end - part);
        const bool repeats =
            length > 0 && strncmp(part, parent, parent_length) == 0 && part[parent_length] == '.';
        const size_t skipped = repeats ? parent_length + 1 : 0;
        if (size == 0 || length + 1 + size >= sizeof path) break;
        if (length > 0) path[length++] = '.';
        memcpy(path + length, part + skipped, size - skipped);
        length += size - skipped;
        path[length] = '\0';
        QY_TRY(descend(r, path, "", out));
        parent = part;
        parent_length = size;
    }
    return QY_OK;
}

qy_status qy_onnx_scope(qy_onnx_reader *r, const pb_node *node, const qy_scope **out) {
    *out = NULL;
    const char *paths =
        qy_pb_lookup(node->metadata_props, node->n_metadata_props, "pkg.torch.onnx.name_scopes");
    const char *types = qy_pb_lookup(node->metadata_props, node->n_metadata_props,
                                     "pkg.torch.onnx.class_hierarchy");
    if (paths && types) return scope_from_lists(r, paths, types, out);
    return node->name[0] == '/' ? scope_from_name(r, node->name, out) : QY_OK;
}
