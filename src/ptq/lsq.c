#include "ptq/lsq.h"

#include "passes/passes.h"

#define AVERAGING 0.01f

void qy_average_range(qy_group *group, const qy_group_trace *trace) {
    if (group->fixed || trace->lo > trace->hi) return;
    const float lo = fmaxf(trace->lo, group->floor), hi = fminf(trace->hi, group->ceiling);
    qy_group_set_range(group, isfinite(lo) ? group->lo + AVERAGING * (lo - group->lo) : group->lo,
                       isfinite(hi) ? group->hi + AVERAGING * (hi - group->hi) : group->hi);
}

bool qy_range_can_learn(const qy_fit *fit, const qy_group *group) {
    return !group->fixed && group->format.bits < QY_WIDE_BITS && group->lo < group->hi &&
           !qy_holds_fine_input(fit, group);
}

// With L levels, scale = (hi - lo) / L and zero = lowest - lo / scale. The chain rule through both
// leaves each end with the gradient of the values that it clips, and a share of the rounding
// errors.
void qy_learn_range(qy_group *group, const qy_group_trace *trace, qy_adam adam, float share,
                    float *moments) {
    if (group->format.symmetric) {
        const float up = qy_adam_direction(adam, (float)trace->scale_grad * group->qparams.scale,
                                           moments, moments + 1);
        qy_group_set_range(group, group->lo * (1 - share * up), group->hi * (1 - share * up));
        return;
    }
    const double scale = group->qparams.scale, width = (double)group->hi - group->lo;
    const double levels = (double)group->format.hi - group->format.lo;
    const double by_hi =
        (trace->scale_grad + trace->zero_grad * group->lo / (scale * scale)) / levels;
    const double by_lo = -by_hi - trace->zero_grad / scale;
    const float hi_up = qy_adam_direction(adam, (float)(by_hi * width), moments, moments + 1);
    const float lo_up = qy_adam_direction(adam, (float)(by_lo * width), moments + 2, moments + 3);
    const float stride = share * (float)width;
    qy_group_set_range(
        group, group->lo < 0 ? fminf(group->lo - stride * lo_up, group->lo / 2) : group->lo,
        group->hi > 0 ? fmaxf(group->hi - stride * hi_up, group->hi / 2) : group->hi);
}

void qy_learn_scales(qy_encoding *e, const float *grads, qy_adam adam, float share,
                     float *moments) {
    for (size_t i = 0; i < e->n_scales; i++)
        e->amax[i] *= 1 - share * qy_adam_direction(adam, grads[i] * e->scale[i], moments + 2 * i,
                                                    moments + 2 * i + 1);
}

void qy_follow_gains(qy_encoding *e, float *room) {
    if (!e->norm || e->period != e->channels) return;
    qy_fold_coefficients(e->layer, e->norm, room, room + e->channels);
    for (int64_t c = 0; c < e->channels; c++) {
        // A silenced channel's reach means nothing; it goes back to following its weights.
        const float ratio = fabsf(e->gain[c]) > QY_SILENT_GAIN ? fabsf(room[c] / e->gain[c]) : 0;
        for (int64_t block = 0; block < e->blocks; block++) e->amax[c * e->blocks + block] *= ratio;
    }
}
