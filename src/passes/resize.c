#include "passes/resize.h"

#include <math.h>

#include "ops/resample.h"

static qy_resampling along(const qy_node *resize, int axis) {
    return (qy_resampling){resize->attrs, axis, resize->in[0]->shape.dim[axis],
                           resize->out[0]->shape.dim[axis]};
}

qy_nearest_rule qy_nearest_rule_for(const qy_node *resize, qy_resize_coordinates coordinates) {
    qy_nearest_rule rule = {.offset = coordinates == QY_HALF_PIXEL ? 0.5f : 0,
                            .rounds = coordinates == QY_ALIGN_CORNERS};
    for (int axis = 0; axis < resize->in[0]->shape.rank; axis++) {
        const qy_resampling r = along(resize, axis);
        const int ends = rule.rounds && r.to > 1;
        rule.ratio[axis] = (float)(r.from - ends) / (float)QY_MAX(r.to - ends, 1);
    }
    return rule;
}

static int32_t pick(const qy_nearest_rule *rule, const qy_resampling *r, int64_t i) {
    const float place = ((float)i + rule->offset) * rule->ratio[r->axis];
    return (int32_t)fmin(rule->rounds ? roundf(place) : floorf(place), (double)(r->from - 1));
}

bool qy_resize_follows(const qy_node *resize, const qy_nearest_rule *rule) {
    for (int axis = 0; axis < resize->in[0]->shape.rank; axis++) {
        const qy_resampling r = along(resize, axis);
        const bool stays = qy_resampling_is_identity(&r);
        for (int64_t i = 0; i < r.to; i++)
            if (pick(rule, &r, i) != (stays ? i : qy_resampling_nearest(&r, i))) return false;
    }
    return true;
}

static qy_value *resample(qy_builder *b, qy_value *x, const qy_resampling *r,
                          const qy_nearest_rule *rule) {
    const int64_t width = qy_resampling_width(r);
    qy_value *indices = qy_constant(b, QY_I64, QY_SHAPE(r->to, width), NULL);
    qy_value *weights = qy_constant(b, QY_F32, QY_SHAPE(r->to, width), NULL);
    if (!x || !indices || !weights) return NULL;
    qy_resampling_tap *taps = qy_builder_alloc(b, qy_value_count(indices), sizeof *taps);
    if (!taps) return NULL;
    qy_resampling_taps(r, taps);
    for (size_t i = 0; i < qy_value_count(indices); i++) {
        if (taps[i].index < 0)
            return qy_builder_fail(b, QY_UNSUPPORTED, "only ONNX has a resize that extrapolates");
        ((int64_t *)indices->data)[i] = rule ? pick(rule, r, (int64_t)i) : taps[i].index;
        ((float *)weights->data)[i] = taps[i].weight;
    }
    if (width > 1) return qy_weighted_gather(b, x, r->axis, indices, weights);
    return qy_on_grid(b, qy_gather(b, x, r->axis, qy_squeeze(b, indices, 1U << 1)), x->grid);
}

qy_value *qy_resize_by_gathers(qy_builder *b, const qy_node *resize, const qy_nearest_rule *rule) {
    qy_value *y = resize->in[0];
    for (int axis = 0; axis < resize->in[0]->shape.rank; axis++) {
        const qy_resampling r = along(resize, axis);
        if (!qy_resampling_is_identity(&r)) y = resample(b, y, &r, rule);
    }
    return y;
}
