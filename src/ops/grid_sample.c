// Reads a picture [N, C, H, W] at the points [N, H', W', 2] of a grid, each an x and a y from -1
// to 1.
#include <math.h>

#include "ops/infer.h"

static qy_status infer(qy_node *node, qy_error *err) {
    const qy_value *x = node->in[0], *grid = node->in[1];
    QY_TRY(qy_need_float(x, "the input", err));
    QY_TRY(qy_need_rank(x, "the input", 4, 4, err));
    QY_TRY(qy_need_rank(grid, "the grid", 4, 4, err));
    const int64_t *size = x->shape.dim, *points = grid->shape.dim;
    QY_TRY(qy_need_floats(grid, "the grid", QY_SHAPE(size[0], points[1], points[2], 2), err));
    if (size[2] == 0 || size[3] == 0) return qy_fail(err, QY_INVALID_MODEL, "the input is empty");
    return qy_set_result(node, QY_F32, QY_SHAPE(size[0], size[1], points[1], points[2]), err);
}

// The two neighbours along one axis. One that lies outside has no weight.
typedef struct {
    int64_t at[2];
    float weight[2], slope[2]; // the latter by the grid's coordinate
} taps;

static taps taps_for(const qy_grid_sample_attrs *a, float coordinate, int64_t size) {
    const float lo = a->align_corners ? 0 : -0.5F, span = (float)size - 1 - 2 * lo;
    float x = (coordinate + 1) / 2 * span, slope = span / 2;
    if (a->padding == QY_GRID_REFLECTION && span > 0) {
        const float folded = remainderf(x, 2 * span);
        slope *= copysignf(1, folded);
        x = fabsf(folded);
    }
    x += lo;
    const float margin = a->padding == QY_GRID_ZEROS ? 2 : 0;
    const float inside = fminf(fmaxf(x, -margin), (float)size - 1 + margin);
    if (inside != x || a->nearest) slope = 0;
    x = a->nearest ? nearbyintf(inside) : inside;
    taps t = {0};
    for (int i = 0; i < 2; i++) {
        const float at = floorf(x) + (float)i;
        if (at < 0 || at >= (float)size) continue;
        t.at[i] = (int64_t)at;
        t.weight[i] = 1 - fabsf(x - at);
        t.slope[i] = i ? slope : -slope;
    }
    return t;
}

static void visit(const qy_call *c, bool backward) {
    const int64_t *size = c->in[0].shape.dim, plane = size[2] * size[3];
    const int64_t points = c->out[0].shape.dim[2] * c->out[0].shape.dim[3];
    const float *x = c->in[0].data, *grid = c->in[1].data, *dy = c->out[0].grad;
    float *y = c->out[0].data, *dx = c->in[0].grad, *dgrid = c->in[1].grad;
    for (int64_t p = 0; p < size[0] * points; p++) {
        const taps across = taps_for(c->attrs, grid[2 * p], size[3]);
        const taps down = taps_for(c->attrs, grid[2 * p + 1], size[2]);
        for (int64_t channel = 0; channel < size[1]; channel++) {
            const int64_t picture = p / points * size[1] + channel;
            const int64_t to = picture * points + p % points;
            if (!backward) y[to] = 0;
            for (int corner = 0; corner < 4; corner++) {
                const int i = corner / 2, j = corner % 2;
                const int64_t from = picture * plane + down.at[i] * size[3] + across.at[j];
                const float weight = down.weight[i] * across.weight[j];
                if (!backward) y[to] += weight * x[from];
                if (backward && dx) dx[from] += weight * dy[to];
                if (!backward || !dgrid) continue;
                dgrid[2 * p] += down.weight[i] * across.slope[j] * x[from] * dy[to];
                dgrid[2 * p + 1] += down.slope[i] * across.weight[j] * x[from] * dy[to];
            }
        }
    }
}

static void eval(const qy_call *c) { visit(c, false); }
static void grad(const qy_call *c) { visit(c, true); }

const qy_op qy_op_grid_sample = {
    .name = "grid_sample",
    .min_in = 2,
    .max_in = 2,
    .attrs_size = sizeof(qy_grid_sample_attrs),
    .infer = infer,
    .eval = eval,
    .grad = grad,
};
