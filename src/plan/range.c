// From a group's range to its step.
#include <math.h>

#include "plan/draft.h"

// What stands for an infinite end of a range: the largest half-precision float, as on devices.
#define ENDLESS 65504.0F

static float bounded(float x) { return fabsf(x) < 1e30F ? x : copysignf(ENDLESS, x); }

// Rounding the zero point can leave the lowest code up to half a step above `lo`. At a floor, that
// error would fall on every value beyond it, and all in one direction.
static qy_qparams step_reaching_lo(const qy_format *format, float lo, float hi) {
    const qy_qparams step = qy_choose_qparams(format, lo, hi);
    const int32_t below = step.zero - format->lo, above = format->hi - step.zero;
    const float slack = step.scale / 64;
    if (format->symmetric || below < 8 || -(float)below * step.scale <= lo + slack) return step;
    return qy_choose_qparams(format, lo, -lo / (float)below * (float)above);
}

static void assign(qy_group *group, float lo, float hi) {
    group->lo = lo;
    group->hi = hi;
    group->qparams = lo == group->floor ? step_reaching_lo(&group->format, lo, hi)
                                        : qy_choose_qparams(&group->format, lo, hi);
}

static void lead_followers(const qy_group *leader) {
    for (qy_group *group = leader->followers; group; group = group->next_follower) {
        const qy_lead lead = group->lead;
        if (lead.is_mask)
            assign(group, leader->lo - leader->hi - lead.below, lead.above);
        else
            assign(group, leader->lo - lead.below, leader->hi + lead.above);
    }
}

// fminf and fmaxf pass over a NaN.
void qy_group_fix_range(qy_group *group, float lo, float hi) {
    lo = fminf(fmaxf(fminf(lo, 0), group->floor), group->must_reach_lo);
    hi = fmaxf(fminf(fmaxf(hi, 0), group->ceiling), group->must_reach_hi);
    assign(group, bounded(lo), bounded(hi));
    lead_followers(group);
}

void qy_group_fix_qparams(qy_group *group, qy_qparams step) {
    group->qparams = step;
    group->lo = (float)(group->format.lo - step.zero) * step.scale;
    group->hi = (float)(group->format.hi - step.zero) * step.scale;
    lead_followers(group);
}

void qy_group_set_range(qy_group *group, float lo, float hi) {
    if (!group->fixed) qy_group_fix_range(group, lo, hi);
}
