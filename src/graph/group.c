#include "graph/group.h"

#include <math.h>

// What stands for an infinite end of a range: the largest half-precision float, as on devices.
#define ENDLESS 65504.0F

QY_PORTABLE static float bounded(float x) { return fabsf(x) < 1e30F ? x : copysignf(ENDLESS, x); }

// Rounding the zero point can leave the lowest code up to half a step above `lo`. At a floor, that
// error would fall on every value beyond it, and all in one direction.
QY_PORTABLE static qy_qparams qparams_reaching_lo(const qy_format *format, float lo, float hi) {
    const qy_qparams qparams = qy_choose_qparams(format, lo, hi);
    const int32_t below = qparams.zero - format->lo, above = format->hi - qparams.zero;
    const float slack = qparams.scale / 64;
    if (format->symmetric || below < 8 || -(float)below * qparams.scale <= lo + slack)
        return qparams;
    return qy_choose_qparams(format, lo, -lo / (float)below * (float)above);
}

QY_PORTABLE static void assign(qy_group *group, float lo, float hi) {
    group->lo = lo;
    group->hi = hi;
    group->qparams = lo == group->floor ? qparams_reaching_lo(&group->format, lo, hi)
                                        : qy_choose_qparams(&group->format, lo, hi);
}

QY_PORTABLE static void lead_followers(qy_group *leader) {
    qy_group *group = leader;
    for (int offset = leader->first_follower; offset; offset = group->next_follower) {
        group += offset;
        const qy_lead lead = group->lead;
        if (lead.is_mask)
            assign(group, leader->lo - leader->hi - lead.below, lead.above);
        else
            assign(group, leader->lo - lead.below, leader->hi + lead.above);
    }
}

// fminf and fmaxf pass over a NaN.
QY_PORTABLE void qy_group_fix_range(qy_group *group, float lo, float hi) {
    lo = fminf(fmaxf(fminf(lo, 0), group->floor), group->must_reach_lo);
    hi = fmaxf(fminf(fmaxf(hi, 0), group->ceiling), group->must_reach_hi);
    assign(group, bounded(lo), bounded(hi));
    lead_followers(group);
}

void qy_group_fix_qparams(qy_group *group, qy_qparams qparams) {
    group->qparams = qparams;
    group->lo = (float)(group->format.lo - qparams.zero) * qparams.scale;
    group->hi = (float)(group->format.hi - qparams.zero) * qparams.scale;
    lead_followers(group);
}

QY_PORTABLE void qy_group_set_range(qy_group *group, float lo, float hi) {
    if (!group->fixed) qy_group_fix_range(group, lo, hi);
}

QY_PORTABLE void qy_group_cover(qy_group *group, qy_range range) {
    group->floor = range.lo;
    group->ceiling = range.hi;
    group->must_reach_lo = QY_MIN(range.lo, 0);
    group->must_reach_hi = QY_MAX(range.hi, 0);
    qy_group_fix_range(group, range.lo, range.hi);
}
