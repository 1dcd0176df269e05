// The conventions of QDQ files that the reader and the writer share.
#include "formats/onnx/qdq.h"

// Only 16-bit activations are taken to be symmetric by design rather than by chance.
qy_format qy_onnx_implied_format(const qy_onnx_type *type, const qy_grid *grid,
                                 const qy_value *coded) {
    bool symmetric = type->is_signed && (coded || type->bits == 16);
    for (size_t i = 0; i < grid->count; i++) symmetric &= grid->qparams[i].zero == 0;
    const qy_format full = qy_format_make(type->bits, type->is_signed, symmetric, false);
    bool narrow = symmetric && coded && type->bits <= 16;
    for (size_t i = 0, count = narrow ? qy_value_count(coded) : 0; narrow && i < count; i++)
        narrow = qy_code(coded, i) != full.lo;
    return qy_format_make(type->bits, type->is_signed, symmetric, narrow);
}

bool qy_onnx_stays_on_grid(const qy_value *value, const qy_grid *grid) {
    const qy_node *node = value->producer;
    if (!node || !(node->op->traits & QY_SELECTS)) return false;
    for (int i = 0; i < node->n_in; i++)
        if (node->in[i] && qy_operand_role(node, i) == QY_ACTIVATION &&
            !qy_grid_equal(node->in[i]->grid, grid))
            return false;
    return true;
}

float qy_onnx_grid_end(const qy_grid *grid, int32_t code) {
    return (float)((int64_t)code - grid->qparams->zero) * grid->qparams->scale;
}
