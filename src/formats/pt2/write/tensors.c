// Values as tensors of the program: stored constants, and the way to and from integer codes.
#include <string.h>

#include "formats/pt2/write/writer.h"

// QNN's quantizer carries unsigned 16-bit codes in int32, and its backend expects that.
static qy_dtype container_of(const qy_format *format) {
    if (format->lo >= 0) return format->hi <= UINT8_MAX ? QY_U8 : QY_I32;
    if (format->lo >= INT8_MIN && format->hi <= INT8_MAX) return QY_I8;
    return format->lo >= INT16_MIN && format->hi <= INT16_MAX ? QY_I16 : QY_I32;
}

static pt2_type static_type(qy_dtype dtype, const qy_shape *shape) {
    pt2_type type = {dtype, shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) type.dim[axis].size = shape->dim[axis];
    return type;
}

static qy_status add_member(pt2_writer *w, const char *path, qy_bytes bytes) {
    const char *name = qy_sprintf(w->scratch, "archive/data/weights/%s", path);
    if (!name) return qy_no_memory(w->b->err);
    QY_PUSH(w->members, w->scratch, w->b->err, (qy_zip_member){name, bytes});
    return QY_OK;
}

// Tied weights are two buffers on one file, as torch saves them. One buffer would not do: QNN's
// backend keeps one grid for each.
static const char *path_with(const pt2_writer *w, qy_bytes payload) {
    for (int i = 0; payload.size && i < w->members.count; i++) {
        const qy_zip_member *member = &w->members.at[i];
        if (member->bytes.data == payload.data && member->bytes.size == payload.size)
            return strrchr(member->name, '/') + 1;
    }
    return NULL;
}

// Adds a buffer, whose bytes must last, and returns its placeholder.
static const char *store(pt2_writer *w, const char *wanted, qy_dtype dtype, const qy_shape *shape,
                         const void *bytes) {
    const size_t index = json_object_size(w->catalogue);
    const qy_bytes payload = {bytes, qy_shape_count(shape) * qy_stored_size(dtype)};
    const char *tied = path_with(w, payload);
    const char *path = tied ? tied : pt2_got(w->b, qy_sprintf(w->scratch, "weight_%zu", index));
    const char *buffer = pt2_got(w->b, qy_sprintf(w->scratch, "_%s%zu", wanted, index));
    const char *lifted = pt2_got(w->b, qy_sprintf(w->scratch, "b__%s%zu", wanted, index));
    if (w->b->status != QY_OK) return "";
    const char *name = pt2_claim(w, lifted);
    const pt2_type type = static_type(dtype, shape);
    pt2_append(w, pt2_at(w->graph, "inputs"), pt2_declare(w, name, &type));
    pt2_append(w, w->input_specs,
               json_pack("{s:{s:{s:s}, s:s, s:b}}", "buffer", "arg", "name", name, "buffer_name",
                         buffer, "persistent", true));
    pt2_put(w, w->catalogue, buffer,
            json_pack("{s:s, s:b, s:b, s:o}", "path_name", path, "is_param", false, "use_pickle",
                      false, "tensor_meta", pt2_type_record(w, &type)));
    if (w->b->status == QY_OK && !tied) w->b->status = add_member(w, path, payload);
    return name;
}

// Narrows integers, which take `size` bytes each, to the low bytes that `dtype` has.
static const char *store_integers(pt2_writer *w, const char *wanted, qy_dtype dtype,
                                  const qy_shape *shape, const void *integers, size_t size) {
    const size_t count = qy_shape_count(shape), stored = qy_stored_size(dtype);
    uint8_t *bytes = pt2_got(w->b, qy_alloc(w->scratch, count, stored));
    for (size_t i = 0; bytes && i < count; i++)
        memcpy(bytes + i * stored, (const uint8_t *)integers + i * size, stored);
    return store(w, wanted, dtype, shape, bytes);
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

// torchao's blocks must tile the tensor, so a ragged last one makes them all smaller.
static int64_t tiling_block(const qy_value *value) {
    return common_divisor(value->shape.dim[value->grid->axis], value->grid->block);
}

// Steps by channel are a vector, or else a column.
static void store_steps(pt2_writer *w, const qy_value *value, bool as_column, pt2_slot *slot) {
    const qy_grid *grid = value->grid;
    qy_shape shape = grid->block ? value->shape : QY_SHAPE((int64_t)grid->count, 1);
    if (!grid->block && !as_column) shape.rank = 1;
    const size_t block = grid->block ? (size_t)tiling_block(value) : 1;
    const size_t inner = qy_shape_span(&value->shape, grid->axis + 1, value->shape.rank);
    if (grid->block) shape.dim[grid->axis] /= (int64_t)block;
    const size_t count = qy_shape_count(&shape);
    float *scales = pt2_got(w->b, qy_alloc(w->scratch, count, sizeof *scales));
    int64_t *zeros = pt2_got(w->b, qy_alloc(w->scratch, count, sizeof *zeros));
    if (!scales || !zeros) return;
    for (size_t i = 0; i < count; i++) {
        const size_t element = i / inner * block * inner + i % inner;
        const qy_qparams step =
            grid->block ? qy_grid_qparams(grid, &value->shape, element) : grid->qparams[i];
        scales[i] = step.scale;
        zeros[i] = step.zero;
    }
    // Arm's backend takes a bias's zero points in int32 only.
    const qy_dtype wide = container_of(&grid->format) == QY_I32 ? QY_I32 : QY_I64;
    slot->scales = store(w, "scale_", QY_F32, &shape, scales);
    slot->zeros = store_integers(w, "zero_point_", grid->block ? container_of(&grid->format) : wide,
                                 &shape, zeros, sizeof *zeros);
}

static const char *store_codes(pt2_writer *w, const qy_value *value) {
    const qy_dtype type = container_of(&value->grid->format);
    const qy_value *table = qy_table_with_codes(w->b->graph, value);
    const void *codes = qy_codes_of_size(table ? table : value, qy_stored_size(type), w->scratch);
    return store(w, "frozen_param", type, &value->shape, pt2_got(w->b, (void *)codes));
}

static void store_constant(pt2_writer *w, const qy_value *value, pt2_slot *slot) {
    if (value->grid && !value->codes) // computed from sizes that turned out static
        value = qy_rounded_constant(w->b, value, value->grid, NULL);
    if (!value) return;
    if (value->grid) {
        slot->tensor = store_codes(w, value);
        if (value->grid->count > 1) store_steps(w, value, false, slot);
    } else if (qy_is_float(value->dtype)) {
        slot->tensor = store(w, "param_constant", QY_F32, &value->shape, value->data);
    } else {
        slot->tensor = store_integers(w, "tensor_constant", value->dtype, &value->shape,
                                      value->data, sizeof(int64_t));
    }
}

static const char *per_tensor(pt2_writer *w, const char *signature, const char *name,
                              const pt2_type *type, const char *tensor, const qy_grid *grid) {
    return pt2_call(w, signature, name, type,
                    PT2_ARGS(pt2_tensor_arg(tensor), pt2_float_arg(grid->qparams->scale),
                             pt2_int_arg(grid->qparams->zero), pt2_int_arg(grid->format.lo),
                             pt2_int_arg(grid->format.hi),
                             pt2_dtype_arg(container_of(&grid->format))));
}

static const char *dequantize(pt2_writer *w, const qy_value *value, const pt2_slot *slot,
                              const char *name) {
    const qy_grid *grid = value->grid;
    const pt2_type type = pt2_type_of(w, value);
    if (grid->count == 1)
        return per_tensor(w,
                          "quantized_decomposed.dequantize_per_tensor.default(input, scale, "
                          "zero_point, quant_min, quant_max, dtype)",
                          name, &type, slot->tensor, grid);
    json_t *codes = pt2_tensor_arg(slot->tensor),
           *dtype = pt2_dtype_arg(container_of(&grid->format));
    json_t *scales = pt2_tensor_arg(slot->scales), *zeros = pt2_tensor_arg(slot->zeros);
    json_t *lo = pt2_int_arg(grid->format.lo), *hi = pt2_int_arg(grid->format.hi);
    if (grid->block == 0)
        return pt2_call(w,
                        "quantized_decomposed.dequantize_per_channel.default(input, scales, "
                        "zero_points, axis, quant_min, quant_max, dtype)",
                        name, &type,
                        PT2_ARGS(codes, scales, zeros, pt2_int_arg(grid->axis), lo, hi, dtype));
    int64_t block[QY_MAX_RANK];
    for (int axis = 0; axis < type.rank; axis++)
        block[axis] = axis == grid->axis ? tiling_block(value) : 1;
    return pt2_call(w,
                    "torchao.dequantize_affine.default(input, block_size, scale, zero_point, "
                    "input_dtype, quant_min, quant_max)",
                    name, &type,
                    PT2_ARGS(codes, pt2_ints_arg(block, type.rank), scales, zeros, dtype, lo, hi));
}

// Constants that were made while printing have no id, and one reader.
const char *pt2_tensor_for(pt2_writer *w, const qy_value *value, const char *name) {
    pt2_slot passing = {0}, *slot = value->id < 0 ? &passing : &w->slots[value->id];
    if (!slot->tensor && pt2_is_known(w, value)) store_constant(w, value, slot);
    if (!slot->tensor && slot->scalars) slot->tensor = pt2_tensor_of_scalars(w, value);
    if (w->b->status != QY_OK) return "";
    return value->grid ? dequantize(w, value, slot, name) : slot->tensor;
}

json_t *pt2_operand(pt2_writer *w, const qy_value *value) {
    return pt2_tensor_arg(value ? pt2_tensor_for(w, value, NULL) : NULL);
}

static json_t *rows_of(pt2_writer *w, const char *table, const pt2_type *type) {
    return pt2_tensor_arg(pt2_call(w, "aten.embedding.default(weight, indices)", NULL, type,
                                   PT2_ARGS(pt2_tensor_arg(table), pt2_in(w, 1))));
}

const char *pt2_look_up_codes(pt2_writer *w, const qy_node *gather) {
    const qy_value *table = gather->in[0];
    const qy_grid *grid = table->grid;
    pt2_slot steps = {0};
    store_steps(w, table, true, &steps);
    if (w->b->status != QY_OK) return "";
    pt2_type type = pt2_type_of(w, gather->out[0]);
    const qy_dtype stored = type.dtype = container_of(&grid->format);
    json_t *codes = rows_of(w, store_codes(w, table), &type);
    type.dim[type.rank - 1] = (pt2_dim){.size = 1};
    type.dtype = QY_F32;
    json_t *their_scales = rows_of(w, steps.scales, &type);
    type.dtype = QY_I64;
    json_t *their_zeros = rows_of(w, steps.zeros, &type);
    return pt2_result(w,
                      "quantized_decomposed.dequantize_per_token.default(input, scales, "
                      "zero_points, quant_min, quant_max, dtype, output_dtype)",
                      PT2_ARGS(codes, their_scales, their_zeros, pt2_int_arg(grid->format.lo),
                               pt2_int_arg(grid->format.hi), pt2_dtype_arg(stored),
                               pt2_dtype_arg(QY_F32)));
}

void pt2_set_tensor(pt2_writer *w, const qy_value *value, const char *tensor) {
    if (value->grid) {
        pt2_type type = pt2_type_of(w, value);
        type.dtype = container_of(&value->grid->format);
        tensor = per_tensor(w,
                            "quantized_decomposed.quantize_per_tensor.default(input, scale, "
                            "zero_point, quant_min, quant_max, dtype)",
                            NULL, &type, tensor, value->grid);
    }
    w->slots[value->id].tensor = tensor;
}

const char *pt2_convert(pt2_writer *w, const char *tensor, const char *name, const pt2_type *type) {
    return pt2_call(w, "aten.to.dtype(self, dtype)", name, type,
                    PT2_ARGS(pt2_tensor_arg(tensor), pt2_dtype_arg(type->dtype)));
}
