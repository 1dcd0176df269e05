// From a qy_tfl_model to a file's bytes. The constants' data comes last.
#include <string.h>

#include "formats/tflite/flat.h"
#include "formats/tflite/model.h"
#include "formats/tflite/schema.h"

#define BIT(slot) (1u << (slot))
#define UP_TO(slot) (BIT((slot) + 1) - 1)
#define AT(table, slot) ((table) + 4 * (size_t)(slot))

enum { MAX_KINDS = 256 };

// The operators in use, each with the highest version that it is used in.
typedef struct {
    const qy_tfl_kind *kinds[MAX_KINDS];
    int versions[MAX_KINDS];
    int count;
} operator_codes;

static int enter_code(operator_codes *codes, const qy_tfl_operator *op) {
    int index = 0;
    while (index < codes->count && codes->kinds[index] != op->kind) index++;
    codes->count = QY_MAX(codes->count, index + 1);
    codes->kinds[index] = op->kind;
    codes->versions[index] = QY_MAX(codes->versions[index], op->version);
    return index;
}

static void add_codes(qy_buffer *out, size_t from, const operator_codes *codes) {
    const size_t items = qy_flat_add_vector(out, from, NULL, (size_t)codes->count, 4);
    for (int i = 0; i < codes->count; i++) {
        const unsigned slots = UP_TO(CODE_WIDE) & ~BIT(CODE_CUSTOM);
        const size_t table = qy_flat_add_table(out, AT(items, i), slots);
        const int code = codes->kinds[i]->code;
        qy_flat_set(out, AT(table, CODE_NARROW), QY_MIN(code, FIRST_WIDE_OPERATOR));
        qy_flat_set(out, AT(table, CODE_VERSION), codes->versions[i]);
        qy_flat_set(out, AT(table, CODE_WIDE), code);
    }
}

static void add_shape(qy_buffer *out, size_t from, const qy_shape *shape) {
    const size_t items = qy_flat_add_vector(out, from, NULL, (size_t)shape->rank, 4);
    for (int i = 0; i < shape->rank; i++) qy_flat_set(out, AT(items, i), (int32_t)shape->dim[i]);
}

static void add_indices(qy_buffer *out, size_t from, const qy_tfl_indices *indices) {
    qy_flat_add_vector(out, from, indices->at, (size_t)indices->count, 4);
}

static void add_steps(qy_buffer *out, size_t from, const qy_tfl_tensor *tensor) {
    const size_t table = qy_flat_add_table(
        out, from, BIT(QUANTIZATION_SCALES) | BIT(QUANTIZATION_ZEROS) | BIT(QUANTIZATION_AXIS));
    const size_t n = tensor->n_steps;
    qy_flat_set(out, AT(table, QUANTIZATION_AXIS), n > 1 ? tensor->axis : 0);
    const size_t scales = qy_flat_add_vector(out, AT(table, QUANTIZATION_SCALES), NULL, n, 4);
    const size_t zeros = qy_flat_add_vector(out, AT(table, QUANTIZATION_ZEROS), NULL, n, 8);
    for (size_t i = 0; i < n && !out->failed; i++) {
        memcpy(out->data + scales + 4 * i, &tensor->steps[i].scale, 4);
        memcpy(out->data + zeros + 8 * i, &(int64_t){tensor->steps[i].zero}, 8);
    }
}

// The first tensor with the very same bytes as this constant: itself, unless it is tied.
static int owner_of(const qy_tfl_model *model, int index) {
    const qy_bytes own = model->tensors.at[index].data;
    int first = 0;
    while (model->tensors.at[first].data.data != own.data ||
           model->tensors.at[first].data.size != own.size)
        first++;
    return first;
}

// Buffer 0 is empty by convention. Each constant that owns its bytes has the next one.
static int buffer_of(const qy_tfl_model *model, int index, int *n_constants) {
    if (!model->tensors.at[index].data.size) return 0;
    const int owner = owner_of(model, index);
    if (owner == index) return ++*n_constants;
    int buffer = *n_constants;
    for (int i = owner + 1; i < index; i++)
        buffer -= model->tensors.at[i].data.size && owner_of(model, i) == i;
    return buffer;
}

static void add_tensor(qy_buffer *out, size_t from, const qy_tfl_tensor *tensor, int buffer) {
    const unsigned slots = UP_TO(tensor->n_steps ? TENSOR_QUANTIZATION : TENSOR_NAME) |
                           (tensor->is_state ? BIT(TENSOR_VARIABLE) : 0);
    const size_t table = qy_flat_add_table(out, from, slots);
    qy_flat_set(out, AT(table, TENSOR_TYPE),
                tensor->resource ? RESOURCE_TYPE : qy_tfl_type_code(tensor->dtype));
    qy_flat_set(out, AT(table, TENSOR_BUFFER), buffer);
    if (tensor->is_state) qy_flat_set(out, AT(table, TENSOR_VARIABLE), true);
    add_shape(out, AT(table, TENSOR_SHAPE), &tensor->shape);
    qy_flat_add_string(out, AT(table, TENSOR_NAME), tensor->name);
    if (tensor->n_steps) add_steps(out, AT(table, TENSOR_QUANTIZATION), tensor);
}

static void add_options(qy_buffer *out, size_t from, const qy_tfl_operator *op) {
    const qy_tfl_option *holds = op->kind->options->slots;
    unsigned slots = 0;
    for (int i = 0; i < QY_TFL_SLOTS; i++) slots |= holds[i] == QY_TFL_UNUSED ? 0 : BIT(i);
    const size_t table = qy_flat_add_table(out, from, slots);
    for (int i = 0; i < QY_TFL_SLOTS; i++) {
        if (holds[i] == QY_TFL_LIST)
            add_shape(out, AT(table, i), &op->list);
        else if (holds[i] == QY_TFL_TEXT)
            qy_flat_add_string(out, AT(table, i), op->text);
        else if (holds[i] != QY_TFL_UNUSED)
            qy_flat_set(out, AT(table, i), op->option[holds[i]]);
    }
}

static void add_operator(qy_buffer *out, size_t from, const qy_tfl_operator *op, int code) {
    const int tag = op->kind->options->tag;
    const size_t table =
        qy_flat_add_table(out, from,
                          UP_TO(tag ? OPERATOR_OPTIONS : OPERATOR_OUTPUTS) |
                              (op->intermediates.count ? BIT(OPERATOR_INTERMEDIATES) : 0));
    qy_flat_set(out, AT(table, OPERATOR_CODE), code);
    add_indices(out, AT(table, OPERATOR_INPUTS), &op->in);
    add_indices(out, AT(table, OPERATOR_OUTPUTS), &op->out);
    if (op->intermediates.count)
        add_indices(out, AT(table, OPERATOR_INTERMEDIATES), &op->intermediates);
    if (!tag) return;
    qy_flat_set(out, AT(table, OPERATOR_TAG), tag);
    add_options(out, AT(table, OPERATOR_OPTIONS), op);
}

static void add_subgraph(qy_buffer *out, size_t from, const qy_tfl_model *model, const char *name,
                         operator_codes *codes, int *n_constants) {
    const size_t table = qy_flat_add_table(out, from, UP_TO(SUBGRAPH_NAME));
    qy_flat_add_string(out, AT(table, SUBGRAPH_NAME), name);
    add_indices(out, AT(table, SUBGRAPH_INPUTS), &model->inputs);
    add_indices(out, AT(table, SUBGRAPH_OUTPUTS), &model->outputs);
    const size_t tensors =
        qy_flat_add_vector(out, AT(table, SUBGRAPH_TENSORS), NULL, (size_t)model->tensors.count, 4);
    for (int i = 0; i < model->tensors.count; i++)
        add_tensor(out, AT(tensors, i), &model->tensors.at[i], buffer_of(model, i, n_constants));
    const size_t operators = qy_flat_add_vector(out, AT(table, SUBGRAPH_OPERATORS), NULL,
                                                (size_t)model->operators.count, 4);
    for (int i = 0; i < model->operators.count; i++) {
        const qy_tfl_operator *op = &model->operators.at[i];
        add_operator(out, AT(operators, i), op, enter_code(codes, op));
    }
}

static void add_entries(qy_buffer *out, size_t from, const qy_tfl_model *model,
                        const qy_tfl_indices *ports) {
    const size_t items = qy_flat_add_vector(out, from, NULL, (size_t)ports->count, 4);
    for (int i = 0; i < ports->count; i++) {
        const size_t table = qy_flat_add_table(out, AT(items, i), UP_TO(ENTRY_TENSOR));
        qy_flat_set(out, AT(table, ENTRY_TENSOR), ports->at[i]);
        qy_flat_add_string(out, AT(table, ENTRY_NAME), model->tensors.at[ports->at[i]].name);
    }
}

static void add_signature(qy_buffer *out, size_t from, const qy_tfl_model *model) {
    const size_t table = qy_flat_add_table(out, from, UP_TO(SIGNATURE_KEY));
    add_entries(out, AT(table, SIGNATURE_INPUTS), model, &model->inputs);
    add_entries(out, AT(table, SIGNATURE_OUTPUTS), model, &model->outputs);
    qy_flat_add_string(out, AT(table, SIGNATURE_KEY), "serving_default");
}

static void add_buffers(qy_buffer *out, size_t from, const qy_tfl_model *model, int n_constants) {
    size_t item = qy_flat_add_vector(out, from, NULL, (size_t)n_constants + 1, 4);
    qy_flat_add_table(out, item, 0);
    for (; model; model = model->setup) {
        for (int i = 0; i < model->tensors.count; i++) {
            const qy_bytes data = model->tensors.at[i].data;
            if (!data.size || owner_of(model, i) != i) continue;
            item = AT(item, 1);
            const size_t table = qy_flat_add_table(out, item, BIT(BUFFER_DATA));
            qy_flat_add_vector(out, AT(table, BUFFER_DATA), data.data, data.size, 1);
        }
    }
}

qy_status qy_tfl_serialize(const qy_tfl_model *model, qy_buffer *out, qy_error *err) {
    const size_t root = qy_flat_add_table(out, qy_flat_begin(out, QY_TFL_IDENTIFIER),
                                          UP_TO(MODEL_BUFFERS) | BIT(MODEL_SIGNATURES));
    operator_codes codes = {0};
    qy_flat_set(out, AT(root, MODEL_VERSION), SCHEMA_VERSION);
    qy_flat_add_string(out, AT(root, MODEL_DESCRIPTION), "Quantry");
    add_signature(out, qy_flat_add_vector(out, AT(root, MODEL_SIGNATURES), NULL, 1, 4), model);
    const size_t subgraphs =
        qy_flat_add_vector(out, AT(root, MODEL_SUBGRAPHS), NULL, model->setup ? 2 : 1, 4);
    int n_constants = 0;
    add_subgraph(out, subgraphs, model, "main", &codes, &n_constants);
    if (model->setup)
        add_subgraph(out, AT(subgraphs, 1), model->setup, "setup", &codes, &n_constants);
    add_codes(out, AT(root, MODEL_CODES), &codes);
    add_buffers(out, AT(root, MODEL_BUFFERS), model, n_constants);
    if (out->size > INT32_MAX)
        return qy_fail(err, QY_OVER_LIMIT, "the model is over TFLite's limit of 2 GB");
    return qy_buffer_status(out, err);
}
