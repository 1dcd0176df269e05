// From a file's bytes to a qy_tfl_model.
#include <string.h>

#include "formats/tflite/schema.h"
#include "formats/tflite/sparse.h"

// Tables may share a vector, so a small file could ask for endless copies of it.
#define MAX_COPIES 8
// Tensors may share a buffer or be sparse, but not so that a small file fills the memory.
#define MAX_UNPACKING 256

typedef struct {
    qy_flat file;
    qy_flat_vector codes, buffers, subgraphs;
    const qy_tfl_model **parsed; // by subgraph, once it is finished
    int depth;
    size_t copied, densified, n_operators, n_tensors;
    qy_arena *arena;
    qy_tfl_model *model;
    qy_error *err;
} parser;

static qy_flat_vector vector_to_copy(parser *p, qy_flat_table table, int slot, size_t item_size) {
    qy_flat_vector vector = qy_flat_get_vector(table, slot, item_size);
    p->copied += vector.count * item_size;
    if (p->copied / MAX_COPIES > p->file.bytes.size) p->file.broken = true;
    if (p->file.broken) vector.count = 0;
    return vector;
}

static qy_status parse_string(parser *p, qy_flat_table table, int slot, const char **out) {
    const qy_flat_vector text = vector_to_copy(p, table, slot, 1);
    *out = qy_strndup(p->arena, (const char *)text.data, text.count);
    return *out ? QY_OK : qy_no_memory(p->err);
}

static qy_status parse_shape(parser *p, qy_flat_table table, int slot, qy_shape *out) {
    const qy_flat_vector sizes = qy_flat_get_vector(table, slot, 4);
    if (sizes.count > QY_MAX_RANK)
        return qy_fail(p->err, QY_OVER_LIMIT, "rank %zu is over the limit of %d", sizes.count,
                       QY_MAX_RANK);
    out->rank = (int)sizes.count;
    qy_load_ints(QY_I32, sizes.data, sizes.count, out->dim);
    return QY_OK;
}

static qy_status parse_indices(parser *p, qy_flat_table table, int slot, int lowest,
                               qy_tfl_indices *out) {
    const qy_flat_vector items = vector_to_copy(p, table, slot, 4);
    out->at = qy_duplicate(p->arena, items.data, items.count * 4);
    if (!out->at) return qy_no_memory(p->err);
    out->count = out->capacity = (int)items.count;
    for (int i = 0; i < out->count; i++)
        if (out->at[i] < lowest || out->at[i] >= p->model->tensors.count)
            return qy_fail(p->err, QY_INVALID_MODEL, "there is no tensor %d", out->at[i]);
    return QY_OK;
}

// A file of over 2 GB keeps its data behind the FlatBuffer.
static qy_bytes buffer_bytes(parser *p, size_t index) {
    const qy_flat_table buffer = qy_flat_item(p->buffers, index);
    const uint64_t offset = (uint64_t)qy_flat_get(buffer, BUFFER_OFFSET, 8, 0);
    const uint64_t size = (uint64_t)qy_flat_get(buffer, BUFFER_SIZE, 8, 0);
    const qy_flat_vector data = qy_flat_get_vector(buffer, BUFFER_DATA, 1);
    const qy_bytes all = p->file.bytes;
    if (offset <= 1) return (qy_bytes){data.data, data.count};
    if (offset > all.size || size > all.size - offset) p->file.broken = true;
    return p->file.broken ? (qy_bytes){0} : (qy_bytes){all.data + offset, size};
}

static qy_status parse_steps(parser *p, qy_flat_table table, qy_tfl_tensor *tensor) {
    const qy_flat_vector scales = vector_to_copy(p, table, QUANTIZATION_SCALES, 4);
    const qy_flat_vector zeros = vector_to_copy(p, table, QUANTIZATION_ZEROS, 8);
    if (qy_flat_get(table, QUANTIZATION_DETAILS, 1, 0))
        tensor->trouble = "is quantized in blocks, or in a way of its own";
    if (scales.count == 0 || qy_is_float(tensor->dtype)) return QY_OK;
    if (zeros.count != scales.count && zeros.count != 1)
        return qy_fail(p->err, QY_INVALID_MODEL, "it has %zu scales and %zu zero points",
                       scales.count, zeros.count);
    qy_qparams *steps;
    QY_NEW(steps, p->arena, scales.count, p->err);
    for (size_t i = 0; i < scales.count; i++) {
        int64_t zero;
        qy_load_floats(QY_F32, scales.data + 4 * i, 1, &steps[i].scale);
        qy_load_ints(QY_I64, zeros.data + 8 * (i % zeros.count), 1, &zero);
        steps[i].zero = (int32_t)QY_CLAMP(zero, INT32_MIN, INT32_MAX);
    }
    tensor->steps = steps;
    tensor->n_steps = scales.count == 1 && steps[0].scale == 0 ? 0 : scales.count;
    tensor->axis = (int)qy_flat_get(table, QUANTIZATION_AXIS, 4, 0);
    return QY_OK;
}

static const char *find_trouble(qy_flat_table table, qy_tfl_tensor *tensor) {
    const int type = (int)qy_flat_get(table, TENSOR_TYPE, 1, 0);
    tensor->packed = type == INT4_TYPE;
    if (tensor->packed) tensor->dtype = QY_I8;
    if (type == RESOURCE_TYPE) return "is a variable that a loop uses, or no VAR_HANDLE gives";
    if (!tensor->packed && !qy_tfl_type_of(type, &tensor->dtype))
        return "has an element type that Quantry does not read";
    if (qy_flat_get(table, TENSOR_EXTERNAL, 4, 0)) return "is stored in another file";
    tensor->is_state = qy_flat_get(table, TENSOR_VARIABLE, 1, 0);
    return NULL;
}

qy_status qy_tfl_check_unpacking(size_t elements, size_t file_size, qy_error *err) {
    if (elements / MAX_UNPACKING <= file_size) return QY_OK;
    return qy_fail(err, QY_OVER_LIMIT, "the constants unpack to over %d times the file's size",
                   MAX_UNPACKING);
}

static qy_status parse_tensor(parser *p, qy_flat_table table, qy_tfl_tensor *tensor) {
    qy_shape signature;
    QY_TRY(parse_shape(p, table, TENSOR_SHAPE, &tensor->shape));
    QY_TRY(parse_shape(p, table, TENSOR_SIGNATURE, &signature));
    QY_TRY(qy_shape_check(&tensor->shape, p->err));
    for (int i = 0; i < signature.rank; i++) tensor->dynamic |= (signature.dim[i] < 0) << i;
    tensor->trouble = find_trouble(table, tensor);
    QY_TRY(parse_steps(p, qy_flat_get_table(table, TENSOR_QUANTIZATION), tensor));

    const uint32_t buffer = (uint32_t)qy_flat_get(table, TENSOR_BUFFER, 4, 0);
    if (buffer) tensor->data = buffer_bytes(p, buffer);
    const size_t count = qy_shape_count(&tensor->shape);
    const qy_flat_table sparsity = qy_flat_get_table(table, TENSOR_SPARSITY);
    if (sparsity.at && !tensor->trouble) {
        p->densified += count;
        QY_TRY(qy_tfl_check_unpacking(p->densified, p->file.bytes.size, p->err));
        return qy_tfl_densify(sparsity, tensor, p->arena, p->err);
    }
    const size_t size = tensor->packed ? (count + 1) / 2 : count * qy_stored_size(tensor->dtype);
    if (tensor->data.size && tensor->data.size != size && !tensor->trouble)
        return qy_fail(p->err, QY_INVALID_MODEL, "shape %s takes %zu bytes, and it has %zu",
                       qy_shape_text(&tensor->shape).text, size, tensor->data.size);
    return QY_OK;
}

static qy_status parse_called(parser *p, int32_t index, const qy_tfl_model **out);

static qy_status parse_options(parser *p, qy_flat_table table, qy_tfl_operator *op) {
    const qy_tfl_options *layout = op->kind->options;
    qy_flat_table options = qy_flat_get_table(table, OPERATOR_OPTIONS);
    const int tag = (int)qy_flat_get(table, OPERATOR_TAG, 1, 0);
    if (tag != layout->tag) options.at = 0;
    for (int slot = 0; slot < QY_TFL_SLOTS; slot++) {
        const qy_tfl_option option = layout->slots[slot];
        const bool starts_at_1 = option == QY_TFL_DILATION_W || option == QY_TFL_DILATION_H ||
                                 (option == QY_TFL_POWER_OF_TWO && options.at);
        const size_t size = option < QY_TFL_VALID ? 4 : 1;
        if (option == QY_TFL_LIST)
            QY_TRY(parse_shape(p, options, slot, &op->list));
        else if (option == QY_TFL_TEXT)
            QY_TRY(parse_string(p, options, slot, &op->text));
        else if (option != QY_TFL_UNUSED)
            op->option[option] = (int32_t)qy_flat_get(options, slot, size, starts_at_1);
        if (option == QY_TFL_CONDITION) QY_TRY(parse_called(p, op->option[option], &op->condition));
        if (option == QY_TFL_BODY) QY_TRY(parse_called(p, op->option[option], &op->body));
    }
    return QY_OK;
}

// The options of a custom operator that Quantry knows are a C struct of 32-bit integers.
static void parse_custom(qy_flat_table table, qy_tfl_operator *op) {
    const qy_tfl_kind *kind = qy_tfl_kind_named(op->name);
    if (!kind || kind->code != CUSTOM_OPERATOR) return;
    op->kind = kind;
    const qy_flat_vector bytes = qy_flat_get_vector(table, OPERATOR_CUSTOM_OPTIONS, 1);
    for (size_t slot = 0; slot < QY_MIN(bytes.count / 4, QY_TFL_SLOTS); slot++)
        memcpy(&op->option[kind->options->slots[slot]], bytes.data + 4 * slot, 4);
    op->option[QY_TFL_VALID] = op->option[QY_TFL_VALID] != 1; // in C, SAME is 1
}

static qy_status parse_operator(parser *p, qy_flat_table table, qy_tfl_operator *op) {
    QY_TRY(parse_indices(p, table, OPERATOR_INPUTS, -1, &op->in));
    QY_TRY(parse_indices(p, table, OPERATOR_OUTPUTS, 0, &op->out));
    QY_TRY(parse_indices(p, table, OPERATOR_INTERMEDIATES, 0, &op->intermediates));
    const qy_flat_table entry =
        qy_flat_item(p->codes, (uint32_t)qy_flat_get(table, OPERATOR_CODE, 4, 0));
    const int64_t narrow = qy_flat_get(entry, CODE_NARROW, 1, 0);
    const int64_t wide = qy_flat_get(entry, CODE_WIDE, 4, 0);
    const int code = (int)QY_MAX(narrow, wide);
    if (code == CUSTOM_OPERATOR) {
        QY_TRY(parse_string(p, entry, CODE_CUSTOM, &op->name));
        parse_custom(table, op);
        return QY_OK;
    }

    op->kind = qy_tfl_kind_coded(code);
    op->name = qy_tfl_builtin_name(code);
    if (!op->name) op->name = qy_sprintf(p->arena, "builtin operator %d", code);
    if (!op->name) return qy_no_memory(p->err);
    return op->kind ? parse_options(p, table, op) : QY_OK;
}

static qy_status parse_subgraph(parser *p, qy_flat_table table) {
    qy_tfl_model *model = p->model;
    const qy_flat_vector tensors = qy_flat_get_vector(table, SUBGRAPH_TENSORS, 4);
    const qy_flat_vector operators = qy_flat_get_vector(table, SUBGRAPH_OPERATORS, 4);
    p->n_operators += operators.count;
    p->n_tensors += tensors.count;
    if (p->n_operators > QY_MAX_NODES || p->n_tensors > 4 * QY_MAX_NODES)
        return qy_fail(p->err, QY_OVER_LIMIT, "the graph is over the limit of %d nodes",
                       QY_MAX_NODES);
    for (size_t i = 0; i < tensors.count && !p->file.broken; i++) {
        qy_tfl_tensor tensor = {0};
        const qy_flat_table item = qy_flat_item(tensors, i);
        QY_TRY(parse_string(p, item, TENSOR_NAME, &tensor.name));
        if (!*tensor.name) tensor.name = qy_sprintf(p->arena, "tensor_%zu", i);
        if (!tensor.name) return qy_no_memory(p->err);
        QY_TRY_AT(parse_tensor(p, item, &tensor), p->err, "tensor '%s'", tensor.name);
        QY_PUSH(model->tensors, p->arena, p->err, tensor);
    }
    for (size_t i = 0; i < operators.count && !p->file.broken; i++) {
        qy_tfl_operator op = {0};
        QY_TRY_AT(parse_operator(p, qy_flat_item(operators, i), &op), p->err, "operator %zu", i);
        QY_PUSH(model->operators, p->arena, p->err, op);
    }
    QY_TRY_AT(parse_indices(p, table, SUBGRAPH_INPUTS, 0, &model->inputs), p->err, "inputs");
    QY_TRY_AT(parse_indices(p, table, SUBGRAPH_OUTPUTS, 0, &model->outputs), p->err, "outputs");
    return QY_OK;
}

// A subgraph that calls itself is never finished, and so passes the limit on nesting.
static qy_status parse_called(parser *p, int32_t index, const qy_tfl_model **out) {
    if (index < 1 || (size_t)index >= p->subgraphs.count)
        return qy_fail(p->err, QY_INVALID_MODEL, "it cannot call subgraph %d", index);
    if (p->depth == QY_MAX_NESTING)
        return qy_fail(p->err, QY_OVER_LIMIT, "subgraphs nest over %d deep", QY_MAX_NESTING);
    if (!p->parsed[index]) {
        qy_tfl_model *const caller = p->model;
        QY_NEW(p->model, p->arena, 1, p->err);
        p->depth++;
        QY_TRY(parse_subgraph(p, qy_flat_item(p->subgraphs, (size_t)index)));
        p->depth--;
        p->parsed[index] = p->model;
        p->model = caller;
    }
    *out = p->parsed[index];
    return QY_OK;
}

static qy_status parse_model(parser *p) {
    const qy_flat_table root = qy_flat_root(&p->file);
    const int64_t version = qy_flat_get(root, MODEL_VERSION, 4, 0);
    if (version != SCHEMA_VERSION)
        return qy_fail(p->err, QY_UNSUPPORTED, "its schema has version %" PRId64 ", not %d",
                       version, SCHEMA_VERSION);
    p->codes = qy_flat_get_vector(root, MODEL_CODES, 4);
    p->buffers = qy_flat_get_vector(root, MODEL_BUFFERS, 4);
    // These too tell of a cut, wherever in the file they lie.
    for (size_t i = 0; i < p->buffers.count; i++) buffer_bytes(p, i);
    qy_flat_get_vector(root, MODEL_DESCRIPTION, 1);
    p->subgraphs = qy_flat_get_vector(root, MODEL_SUBGRAPHS, 4);
    QY_NEW(p->parsed, p->arena, p->subgraphs.count, p->err);
    return parse_subgraph(p, qy_flat_item(p->subgraphs, 0));
}

qy_status qy_tfl_parse(qy_bytes bytes, qy_arena *arena, qy_tfl_model *out, qy_error *err) {
    *out = (qy_tfl_model){0};
    parser p = {.file = {bytes}, .arena = arena, .model = out, .err = err};
    const qy_status status = parse_model(&p);
    if (!p.file.broken) return status;
    return qy_fail(err, QY_INVALID_MODEL,
                   "this TFLite file is cut short or damaged; copy or convert it again");
}
