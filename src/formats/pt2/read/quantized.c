// What convert_pt2e leaves, as a frozen model. A quantize becomes a requantize, and the dequantize
// that undoes it is nothing; formats/clusters.h does the rest once all nodes are there.
#include <math.h>

#include "formats/clusters.h"
#include "formats/pt2/read/reader.h"

// Operators say their limits, so a format is the narrowest that holds them.
static qy_format read_format(pt2_reader *r, qy_dtype stored) {
    const qy_format whole =
        qy_format_make((int)qy_stored_size(stored) * 8, stored != QY_U8, false, false);
    qy_format format = {
        .bits = 2,
        .lo = (int32_t)pt2_int(r, "quant_min", whole.lo),
        .hi = (int32_t)pt2_int(r, "quant_max", whole.hi),
    };
    for (; format.bits < 32; format.bits += format.bits < 16 ? 1 : 16) {
        const qy_format widest = qy_format_make(format.bits, format.lo < 0, false, false);
        if (widest.lo <= format.lo && widest.hi >= format.hi) break;
    }
    return format;
}

static qy_value *numbers(pt2_reader *r, const char *name, const char *plural, qy_dtype dtype) {
    qy_value *value = pt2_optional(r, pt2_arg(r, name) ? name : plural);
    if (value && !qy_is_constant(value))
        return pt2_refuse(r->b, "quantizes dynamically; give Quantry the float model instead");
    return qy_cast(r->b, value, dtype);
}

// Gives a grid its `count` steps. It stays symmetric only if no zero point says otherwise.
static bool read_steps(pt2_reader *r, const qy_value *scales, const qy_value *zeros,
                       qy_grid *grid) {
    qy_qparams *steps = pt2_got(r->b, qy_alloc(r->scratch, grid->count, sizeof *steps));
    if (!steps || r->b->status != QY_OK) return false;
    for (size_t i = 0; i < grid->count; i++) {
        const int64_t zero = zeros ? ((const int64_t *)zeros->data)[i] : 0;
        steps[i] = (qy_qparams){((const float *)scales->data)[i], (int32_t)zero};
        grid->format.symmetric &= zero == 0;
    }
    grid->qparams = steps;
    return true;
}

// With its steps in the order of the arguments. Only a constant or a 16-bit tensor is taken to be
// symmetric by design rather than by chance.
static bool read_grid(pt2_reader *r, const qy_value *x, qy_dtype stored, qy_grid *grid) {
    const qy_value *scales = numbers(r, "scale", "scales", QY_F32);
    const qy_value *zeros = numbers(r, "zero_point", "zero_points", QY_I64);
    *grid = (qy_grid){read_format(r, stored), -1, .count = scales ? qy_value_count(scales) : 0};
    if (grid->count == 0 || (zeros && qy_value_count(zeros) != grid->count))
        (void)pt2_reject(r->b, "the scales and the zero points do not match");
    grid->format.symmetric = grid->format.lo < 0 && (qy_is_constant(x) || grid->format.bits == 16);
    if (!read_steps(r, scales, zeros, grid)) return false;
    if (pt2_arg(r, "axis")) grid->axis = pt2_axis(r, "axis", 0, x->shape.rank);
    grid->block = pt2_int(r, "group_size", 0);
    if (grid->block) grid->axis = x->shape.rank - 1;
    return r->b->status == QY_OK;
}

// torchao's affine operators have a step for each block of any shape.
static qy_value *in_blocks(pt2_reader *r, const qy_grid *grid, pt2_loose_codes *loose) {
    const qy_shape *shape = &loose->shape;
    int64_t block[QY_MAX_RANK] = {0};
    pt2_ints(r, "block_size", block, shape->rank);
    int64_t stride[QY_MAX_RANK];
    size_t needed = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (block[axis] < 1 || shape->dim[axis] < 1 || shape->dim[axis] % block[axis] != 0)
            return pt2_reject(r->b, "the blocks do not tile the tensor");
        stride[axis] = (int64_t)needed;
        needed *= (size_t)(shape->dim[axis] / block[axis]);
    }
    if (needed != grid->count) return pt2_reject(r->b, "the scales do not match the blocks");
    loose->steps = pt2_got(r->b, qy_alloc(r->scratch, qy_shape_count(shape), sizeof *loose->steps));
    if (!loose->steps) return NULL;
    for (size_t i = 0; i < qy_shape_count(shape); i++) {
        int64_t at = 0, rest = (int64_t)i;
        for (int axis = shape->rank - 1; axis >= 0; rest /= shape->dim[axis--])
            at += rest % shape->dim[axis] / block[axis] * stride[axis];
        loose->steps[i] = grid->qparams[at];
    }
    if (needed == 1) return pt2_fit_grid(r->b, r->scratch, loose, -1, 0);
    for (int axis = 0; axis < shape->rank; axis++)
        if (block[axis] == 1 && (size_t)shape->dim[axis] == needed)
            return pt2_fit_grid(r->b, r->scratch, loose, axis, 0);
    int axis = 0;
    while (axis < shape->rank - 1 && block[axis] == 1) axis++;
    return pt2_fit_grid(r->b, r->scratch, loose, axis, block[axis]);
}

static qy_value *coded(pt2_reader *r, const qy_value *x, const qy_grid *grid, int32_t *codes) {
    pt2_loose_codes loose = {x->shape, grid->format, codes};
    qy_value *value = pt2_arg(r, "block_size") ? in_blocks(r, grid, &loose)
                                               : qy_coded_constant(r->b, x->shape, grid, codes);
    if (!value) return pt2_reject(r->b, "the scales do not fit the tensor");
    qy_set_name(r->b, value, x->name);
    return value;
}

static qy_value *quantize_constant(pt2_reader *r, const qy_value *x, const qy_grid *grid) {
    const size_t count = qy_value_count(x);
    int32_t *codes = pt2_got(r->b, qy_alloc(r->scratch, count, sizeof *codes));
    const qy_value *checked = codes ? coded(r, x, grid, codes) : NULL;
    if (!checked) return NULL;
    return qy_rounded_constant(r->b, x, checked->grid, NULL);
}

static pt2_tensor *quantize(pt2_reader *r, pt2_tensor *source) {
    qy_value *x = qy_cast(r->b, pt2_value(r, source), QY_F32);
    qy_grid grid;
    if (!x || !read_grid(r, x, r->dtype, &grid)) return NULL;
    pt2_tensor *codes = pt2_fresh(r, qy_is_constant(x) ? quantize_constant(r, x, &grid)
                                                       : qy_read_quantize(r->b, x, &grid, NULL));
    if (codes) codes->quantized = true;
    return codes;
}

static qy_value *dequantize_constant(pt2_reader *r, const qy_value *x, const qy_grid *grid) {
    const size_t count = qy_value_count(x);
    int32_t *codes = pt2_got(r->b, qy_alloc(r->scratch, count, sizeof *codes));
    if (!codes) return NULL;
    for (size_t i = 0; i < count; i++) {
        const int64_t code = x->codes ? qy_code(x, i) : ((const int64_t *)x->data)[i];
        if (code < grid->format.lo || code > grid->format.hi)
            return pt2_reject(r->b, "a stored integer is outside quant_min..quant_max");
        codes[i] = (int32_t)code;
    }
    return coded(r, x, grid, codes);
}

// Integers that are an input, or that were computed.
static qy_value *dequantize_integers(qy_builder *b, qy_value *x, const qy_grid *grid) {
    x = QY_NODE(b, sub, qy_cast(b, x, QY_F32), qy_scalar(b, (float)grid->qparams->zero));
    return qy_read_quantize(b, qy_times(b, x, grid->qparams->scale), grid, NULL);
}

static pt2_tensor *dequantize(pt2_reader *r, pt2_tensor *source) {
    qy_value *x = source->quantized ? source->value : pt2_value(r, source);
    qy_dtype stored = QY_I8;
    qy_grid grid;
    (void)pt2_dtype_of(pt2_at(source->declared, "dtype"), &stored);
    if (!x || !read_grid(r, x, stored, &grid)) return NULL;
    if (!source->quantized && qy_is_float(x->dtype)) return pt2_reject(r->b, "its input is float");
    if (qy_is_constant(x)) return pt2_fresh(r, dequantize_constant(r, x, &grid));
    if (!source->quantized) return pt2_fresh(r, dequantize_integers(r->b, x, &grid));
    if (qy_grid_equal(x->grid, &grid)) return pt2_fresh(r, x);
    return pt2_refuse(r->b, "dequantizes with another scale or zero point than was quantized with");
}

// By the token, three calls make one operator. The rows' maxima stand in for the scales and zero
// points, only to show which tensor those belong to.
static qy_value *choose_by_token(pt2_reader *r, qy_value *x) {
    if (x->shape.rank == 0) return pt2_reject(r->b, "its input has no axes");
    qy_value *steps = qy_reduce(r->b, &qy_op_reduce_max, x, 1U << (x->shape.rank - 1), true);
    pt2_give(r, 1, pt2_fresh(r, steps));
    return steps;
}

static bool has_own_steps(pt2_reader *r, const qy_value *x) {
    const qy_value *scales = pt2_required(r, "scales");
    const qy_node *chooser = scales ? qy_producer_if(scales, &qy_op_reduce_max) : NULL;
    if (chooser && chooser->in[0] == x && pt2_required(r, "zero_points") == scales &&
        pt2_int(r, "quant_min", 0) == INT8_MIN && pt2_int(r, "quant_max", 0) == INT8_MAX)
        return true;
    return pt2_refuse(r->b, "only int8 between each token's own extremes is implemented");
}

static pt2_tensor *quantize_by_token(pt2_reader *r, pt2_tensor *source) {
    qy_value *x = pt2_value(r, source);
    if (!x || !has_own_steps(r, x)) return NULL;
    pt2_tensor *codes = pt2_fresh(r, QY_NODE(r->b, dynamic_quantize, x));
    if (codes) codes->quantized = true;
    return codes;
}

// The constant that a lookup at these indices took `rows` from, or NULL.
static const qy_value *table_of(const qy_value *rows, const qy_value *indices) {
    const qy_node *lookup = rows ? qy_producer_if(rows, &qy_op_gather) : NULL;
    if (!lookup || ((const qy_axis_attrs *)lookup->attrs)->axis != 0) return NULL;
    const qy_value *table = lookup->in[0];
    return lookup->in[1] == indices && qy_is_constant(table) && table->shape.rank == 2 ? table
                                                                                       : NULL;
}

// Codes, scales and zero points that are looked up alike come from one quantized table.
static qy_value *dequantize_rows(pt2_reader *r, const qy_value *rows, qy_dtype stored) {
    qy_value *indices = rows->producer->in[1];
    const qy_value *codes = table_of(rows, indices);
    const qy_value *scales = table_of(pt2_required(r, "scales"), indices);
    const qy_value *zeros = table_of(pt2_required(r, "zero_points"), indices);
    const size_t count = codes ? (size_t)codes->shape.dim[0] : 0;
    if (!codes || !scales || !zeros || qy_is_float(codes->dtype) || scales->dtype != QY_F32 ||
        !scales->data || zeros->dtype != QY_I64 || !zeros->data ||
        qy_value_count(scales) != count || qy_value_count(zeros) != count)
        return pt2_refuse(r->b, "its scales and zero points are not those of a table's rows");
    qy_grid grid = {read_format(r, stored), .count = count};
    grid.format.symmetric = grid.format.lo < 0;
    if (!read_steps(r, scales, zeros, &grid)) return NULL;
    return qy_gather(r->b, dequantize_constant(r, codes, &grid), 0, indices);
}

static pt2_tensor *dequantize_by_token(pt2_reader *r, pt2_tensor *codes) {
    const qy_value *rows = codes->quantized ? NULL : pt2_value(r, codes);
    if (rows && qy_producer_if(rows, &qy_op_gather)) {
        qy_dtype stored = QY_I8;
        (void)pt2_dtype_of(pt2_at(codes->declared, "dtype"), &stored);
        return pt2_fresh(r, dequantize_rows(r, rows, stored));
    }
    const qy_node *rounding = codes->quantized && codes->value
                                  ? qy_producer_if(codes->value, &qy_op_dynamic_quantize)
                                  : NULL;
    if (!rounding) return pt2_refuse(r->b, "its input was not quantized by the token");
    return has_own_steps(r, rounding->in[0]) ? pt2_fresh(r, codes->value) : NULL;
}

const pt2_row pt2_quantized_rows[] = {
    {"quantized_decomposed.choose_qparams_per_token_asymmetric", choose_by_token},
    {"quantized_decomposed.quantize_per_token", .view = quantize_by_token},
    {"quantized_decomposed.dequantize_per_token", .view = dequantize_by_token},
    {"quantized_decomposed.quantize_per_tensor", .view = quantize},
    {"quantized_decomposed.quantize_per_channel", .view = quantize},
    {"quantized_decomposed.quantize_per_channel_group", .view = quantize},
    {"torchao.quantize_affine", .view = quantize},
    {"quantized_decomposed.dequantize_per_tensor", .view = dequantize},
    {"quantized_decomposed.dequantize_per_channel", .view = dequantize},
    {"quantized_decomposed.dequantize_per_channel_group", .view = dequantize},
    {"torchao.dequantize_affine", .view = dequantize},
    {0},
};

// A float bias on an integer layer is one that the backend rounds when it lowers the model.
static qy_status round_bias(qy_graph *graph, qy_node *layer, qy_arena *scratch, qy_error *err) {
    const qy_value *x = layer->in[0], *weight = layer->in[1], *bias = layer->in[2];
    if (!x->grid || !weight->codes || !qy_is_constant(bias) || bias->grid) return QY_OK;
    const qy_grid *scales = weight->grid;
    if (scales->count > 1 && (scales->axis != 0 || scales->block > 0)) return QY_OK;
    qy_qparams *steps;
    int32_t *codes;
    QY_NEW(steps, scratch, scales->count, err);
    QY_NEW(codes, scratch, qy_value_count(bias), err);
    for (size_t i = 0; i < scales->count; i++)
        steps[i].scale = x->grid->qparams->scale * scales->qparams[i].scale;
    for (size_t i = 0; i < qy_value_count(bias); i++) {
        const float scale = steps[scales->count > 1 ? i : 0].scale;
        const double code =
            isnormal(scale) ? rint(((const float *)bias->data)[i] / (double)scale) : NAN;
        if (!(fabs(code) <= INT32_MAX)) return QY_OK;
        codes[i] = (int32_t)code;
    }
    const qy_grid grid = {qy_format_make(32, true, true, true), scales->axis, 0, scales->count,
                          steps};
    qy_builder b = qy_builder_make(graph, err);
    qy_value *rounded = qy_coded_constant(&b, bias->shape, &grid, codes);
    qy_set_name(&b, rounded, bias->name);
    if (b.status == QY_OK) qy_set_operand(layer, 2, rounded);
    return b.status;
}

qy_status pt2_settle_grids(qy_graph *graph, qy_arena *scratch, qy_error *err) {
    QY_TRY(qy_gather_clusters(graph, err));
    for (qy_node *node = graph->first; node; node = node->next)
        if (qy_operand_role(node, 2) == QY_BIAS && qy_operand_role(node, 1) == QY_WEIGHT)
            QY_TRY(round_bias(graph, node, scratch, err));
    return qy_graph_tidy(graph, err);
}
