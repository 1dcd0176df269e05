// The table of all operators.
#include "ops/ops.h"

#include <string.h>

const qy_op *const qy_ops[] = {
#define QY_OP(name) &qy_op_##name,
#include "ops/list.h"
#undef QY_OP
    NULL,
};

const qy_op *qy_op_named(const char *name) {
    for (const qy_op *const *op = qy_ops; *op; op++)
        if (strcmp((*op)->name, name) == 0) return *op;
    return NULL;
}
