// The order in which the rewrites of qy_simplify run.
#include "passes/passes.h"

#include "passes/spellings.h"

qy_status qy_simplify(qy_graph *graph, qy_error *err) {
    if (qy_graph_is_frozen(graph)) return QY_OK;
    // Joining comes late, since it would swallow the first or last step of a spelt-out operator.
    const qy_rewrite *const early[] = {
        qy_copy_rewrites,  qy_transpose_rewrites, qy_layer_rewrites, qy_activation_spellings,
        qy_norm_spellings, qy_affine_spellings,   qy_move_spellings, NULL};
    const qy_rewrite *const late[] = {qy_copy_rewrites,
                                      qy_transpose_rewrites,
                                      qy_layer_rewrites,
                                      qy_joining_rewrites,
                                      qy_hoisting_rewrites,
                                      qy_leftover_spellings,
                                      NULL};
    QY_TRY(qy_rewrite_graph(graph, early, err));
    return qy_rewrite_graph(graph, late, err);
}
