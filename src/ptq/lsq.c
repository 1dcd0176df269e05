#include "ptq/lsq.h"

bool qy_range_can_learn(const qy_plan *plan, const qy_group *group) {
    return !group->fixed && group->format.bits < QY_WIDE_BITS && !qy_holds_fine_input(plan, group);
}

void qy_emit_range_update(qy_program *program, qy_kernel_id kernel, const qy_run *run,
                          const qy_plan *plan, const float *shares, float *moments,
                          const qy_update *update) {
    const size_t groups = plan->groups.count;
    const qy_slot slots[] = {
        qy_groups_slot(program, plan, QY_UPDATED),
        QY_MIRROR(program, qy_run_groups(run), groups, QY_WRITTEN),
        QY_MIRROR(program, shares, groups, QY_READ),
        QY_MIRROR(program, moments, 4 * groups, QY_UPDATED),
        QY_MIRROR(program, update, 1, QY_FED),
    };
    qy_emit(program, kernel, &groups, sizeof groups, slots, QY_COUNT(slots));
}
