// What to try about the nodes that a target leaves to the CPU.
#include <string.h>

#include "ops/ops.h"
#include "report/report.h"

typedef struct {
    const qy_node_row *first;
    int count;
} strays;

// A requantize is on the CPU only for its neighbour's sake.
static bool is_stray(const qy_node_row *row) {
    return row->info.partition < 0 && !row->folded && !row->carried && !row->on_shapes &&
           strcmp(row->info.op, qy_op_requantize.name) != 0;
}

static void add(strays *kind, const qy_node_row *row) {
    if (kind->count++ == 0) kind->first = row;
}

// Sorts them into those between two stretches of the NPU's work, and those after all of it.
static qy_status find_strays(const qy_report *report, qy_arena *scratch, strays *between,
                             strays *after, qy_error *err) {
    const qy_node_row *rows = report->nodes.at;
    bool *follows_npu, *precedes_npu;
    QY_NEW(follows_npu, scratch, report->nodes.count, err);
    QY_NEW(precedes_npu, scratch, report->nodes.count, err);
    for (int i = report->nodes.count - 1; i >= 0; i--)
        for (int k = 0; k < rows[i].from.count; k++)
            precedes_npu[rows[i].from.at[k]] |= precedes_npu[i] || rows[i].info.partition >= 0;
    for (int i = 0; i < report->nodes.count; i++) {
        for (int k = 0; k < rows[i].from.count; k++) {
            const int source = rows[i].from.at[k];
            follows_npu[i] |= follows_npu[source] || rows[source].info.partition >= 0;
        }
        if (follows_npu[i] && is_stray(&rows[i])) add(precedes_npu[i] ? between : after, &rows[i]);
    }
    return QY_OK;
}

static qy_status advise(qy_report *report, const strays *kind, const char *where, const char *mend,
                        qy_error *err) {
    if (kind->count == 0) return QY_OK;
    const qy_node_info *node = &kind->first->info;
    const char *line =
        kind->count == 1 ? qy_sprintf(report->arena, "'%s' (%s) runs on the CPU %s; %s", node->name,
                                      node->op, where, mend)
                         : qy_sprintf(report->arena, "'%s' (%s) and %d more run on the CPU %s; %s",
                                      node->name, node->op, kind->count - 1, where, mend);
    if (!line) return qy_no_memory(err);
    QY_PUSH(report->diagnosis.advice, report->arena, err, line);
    return QY_OK;
}

qy_status qy_advise_on_placement(qy_report *report, qy_arena *scratch, qy_error *err) {
    if (strcmp(report->host, "CPU") != 0) return QY_OK; // a fallback shares the device's memory
    strays between = {0}, after = {0};
    QY_TRY(find_strays(report, scratch, &between, &after, err));
    QY_TRY(advise(report, &between, "in the middle of the NPU's work",
                  "every crossing copies tensors, so change the model there to what the target has",
                  err));
    return advise(report, &after, "after the NPU's work",
                  "if that is post-processing, --outputs ends the model before it", err);
}
