// The order in which the rewrites of qy_simplify run.
#include "passes/passes.h"

#include "passes/patterns.h"

qy_status qy_simplify(qy_graph *graph, qy_error *err) {
    if (qy_graph_is_frozen(graph)) return QY_OK;
    // Joining comes late, since it would swallow the first or last step of a decomposed operator.
    const qy_rewrite *const early[] = {
        qy_copy_rewrites, qy_transpose_rewrites, qy_layer_rewrites, qy_activation_patterns,
        qy_norm_patterns, qy_affine_patterns,    qy_move_patterns,  NULL};
    const qy_rewrite *const late[] = {qy_copy_rewrites,
                                      qy_transpose_rewrites,
                                      qy_layer_rewrites,
                                      qy_joining_rewrites,
                                      qy_hoisting_rewrites,
                                      qy_leftover_patterns,
                                      NULL};
    QY_TRY(qy_rewrite_graph(graph, early, err));
    return qy_rewrite_graph(graph, late, err);
}
