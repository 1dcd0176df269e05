// Any bytes are read or refused as .pt2. What is read is written, and that file is read in turn.
//
// Checksums and JSON's syntax would stop nearly every mutation of a real archive. So an input that
// is a JSON object is packed here: it is the program, with its catalogue of weights under "config".
// It is mutated as a tree, and every weight has the same bytes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "base/zip.h"
#include "formats/pt2/pt2.h"
#include "formats/pt2/schema.h"
#include "fuzz/fuzzing.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static void read_and_write(qy_bytes bytes) {
    size_t left = 16 << 20;
    const qy_allocator allocator = rationed(&left);
    const qy_read_options options = {.path = "model.pt2"};
    qy_error err;
    qy_graph *graph = NULL, *again = NULL;
    qy_buffer file = qy_buffer_make(allocator);
    qy_status status = qy_read_model(bytes, &options, allocator, &graph, &err);
    if (status == QY_OK) status = qy_pt2_format.write(graph, &(qy_write_options){0}, &file, &err);
    if (status == QY_OK)
        status = qy_read_model(qy_buffer_bytes(&file), &options, allocator, &again, &err);
    require(status != QY_INTERNAL_ERROR, &err);
    qy_graph_destroy(again);
    qy_buffer_destroy(&file);
    qy_graph_destroy(graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const qy_bytes input = {data, size};
    if (size == 0 || data[0] != '{') {
        read_and_write(input);
        return 0;
    }
    uint8_t positive[1024];
    memset(positive, 0x3f, sizeof positive);
    static const uint8_t zeros[1024];
    const qy_zip_member members[] = {
        {"a/models/model.json", input},
        {"a/data/weights/model_weights_config.json", input},
        {"a/data/constants/model_constants_config.json", {(const uint8_t *)"{}", 2}},
        {"a/data/weights/positive", {positive, sizeof positive}},
        {"a/data/weights/zeros", {zeros, sizeof zeros}},
    };
    qy_error err;
    qy_buffer archive = qy_buffer_make((qy_allocator){0});
    if (qy_zip_write(members, QY_COUNT(members), &archive, &err) == QY_OK)
        read_and_write(qy_buffer_bytes(&archive));
    qy_buffer_destroy(&archive);
    return 0;
}

// An item of an array, or a member of an object.
typedef struct {
    json_t *parent, *value;
    const char *key;
    size_t index;
    int64_t seen;
} place;

// Picks evenly among all places in a tree, or among those with the key `wanted`.
static void pick(json_t *parent, const char *wanted, qy_random *random, place *chosen) {
    void *member = json_object_iter(parent);
    for (size_t i = 0; member || i < json_array_size(parent); i++) {
        const char *key = member ? json_object_iter_key(member) : NULL;
        json_t *value = member ? json_object_iter_value(member) : json_array_get(parent, i);
        const bool eligible = !wanted || (key && strcmp(key, wanted) == 0);
        if (eligible && qy_random_below(random, ++chosen->seen) == 0)
            *chosen = (place){parent, value, key, i, chosen->seen};
        pick(value, wanted, random, chosen);
        member = member ? json_object_iter_next(parent, member) : NULL;
    }
}

static json_t *some_operator(qy_random *random) {
    const qy_op *op;
    const char *name = NULL;
    while (!name) name = pt2_operator_at((size_t)qy_random_below(random, 1000), &op);
    return json_sprintf("torch.ops.aten.%s%s.default", name, qy_random_below(random, 8) ? "" : "_");
}

// Another number or operator, or else a copy of what has the same key elsewhere.
static json_t *replacement(json_t *root, const place *at, qy_random *random) {
    static const int64_t edges[] = {INT64_MIN, INT32_MIN, -9, 9, 64, 1 << 30, INT32_MAX, INT64_MAX};
    const bool usual = qy_random_below(random, 4) > 0;
    if (json_is_integer(at->value))
        return json_integer(usual ? qy_random_below(random, 8) - 3
                                  : edges[qy_random_below(random, QY_COUNT(edges))]);
    if (json_is_boolean(at->value)) return json_boolean(json_is_false(at->value));
    if (at->key && strcmp(at->key, "target") == 0) return some_operator(random);
    place other = {0};
    pick(at->key ? root : at->parent, usual ? at->key : NULL, random, &other);
    return json_deep_copy(other.value);
}

static void mutate(json_t *root, qy_random *random) {
    static const char *const likely_keys[] = {NULL, NULL, "target", "arg", "as_int", "sizes"};
    place at = {0};
    json_t *inputs = pt2_at(root, "graph_module.graph.nodes");
    pick(qy_random_below(random, 3) ? root : inputs,
         likely_keys[qy_random_below(random, QY_COUNT(likely_keys))], random, &at);
    if (!at.parent) return;
    const int64_t action = qy_random_below(random, 8);
    if (at.key && action == 0)
        json_object_del(at.parent, at.key);
    else if (at.key)
        json_object_set_new(at.parent, at.key, replacement(root, &at, random));
    else if (action == 0)
        json_array_remove(at.parent, at.index);
    else if (action == 1)
        json_array_append_new(at.parent, json_deep_copy(at.value));
    else
        json_array_set_new(at.parent, at.index, replacement(root, &at, random));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    qy_random random = qy_random_make(seed, 0);
    json_t *root = json_loadb((const char *)data, size, 0, NULL);
    if (!root) return LLVMFuzzerMutate(data, size, room);
    for (int64_t left = qy_random_below(&random, 2); left >= 0; left--) mutate(root, &random);
    const size_t written = json_dumpb(root, (char *)data, room, JSON_COMPACT);
    json_decref(root);
    return QY_MIN(written, room);
}
