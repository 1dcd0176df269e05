#include "train/augment.h"

#include <string.h>

static bool is_picture(const qy_value *value) {
    return value->shape.rank == 4 && value->dtype == QY_F32;
}

qy_status qy_augmenter_create(const qy_fit *fit, qy_arena *arena, qy_augmenter *out,
                              qy_error *err) {
    const qy_job *job = &fit->job;
    *out = (qy_augmenter){fit};
    if (!job->options.flip && !job->options.shift) return QY_OK;
    size_t largest = 0;
    for (int i = 0; i < fit->graph->inputs.count; i++) {
        const qy_value *input = fit->graph->inputs.at[i].value;
        if (is_picture(input)) largest = QY_MAX(largest, qy_value_count(input));
    }
    if (largest == 0 || job->n_feedback)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "--flip and --shift need float pictures (inputs of rank 4) and no --state; "
                       "leave them out");
    const qy_class_layout *classes = job->labels ? qy_labels_classes(job->labels) : NULL;
    const bool per_picture =
        classes && classes->outer * classes->inner == qy_feed_rows_per_sample(job->feed);
    if (job->labels && job->options.loss != QY_LOSS_DISTILL && !per_picture)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "--flip and --shift would move pictures away from their labels; leave them "
                       "out, or use --loss distill");
    QY_NEW(out->original, arena, largest, err);
    return QY_OK;
}

// What a shift uncovers repeats the edge, since black need not be 0 after preprocessing.
static void move_picture(const qy_shape *shape, const float *from, float *to, bool flip,
                         int64_t down, int64_t right) {
    const int rows_axis = shape->dim[3] <= 4 && shape->dim[1] > 4 ? 1 : 2; // channels last or first
    const int64_t height = shape->dim[rows_axis], width = shape->dim[rows_axis + 1];
    const size_t planes = qy_shape_span(shape, 0, rows_axis),
                 pixel = qy_shape_span(shape, rows_axis + 2, 4);
    for (size_t plane = 0; plane < planes; plane++, from += (size_t)(height * width) * pixel) {
        for (int64_t y = 0; y < height; y++) {
            for (int64_t x = 0; x < width; x++) {
                const int64_t row = QY_CLAMP(y - down, 0, height - 1);
                const int64_t column = QY_CLAMP((flip ? width - 1 - x : x) - right, 0, width - 1);
                for (size_t c = 0; c < pixel; c++)
                    *to++ = from[(size_t)(row * width + column) * pixel + c];
            }
        }
    }
}

void qy_augment(const qy_augmenter *augmenter, qy_run *run, int position, qy_random random) {
    const qy_graph *graph = augmenter->fit->graph;
    const qy_fit_options *options = &augmenter->fit->job.options;
    const bool flip = options->flip && qy_random_below(&random, 2);
    const int64_t reach = options->shift;
    const int64_t down = qy_random_below(&random, 2 * reach + 1) - reach;
    const int64_t right = qy_random_below(&random, 2 * reach + 1) - reach;
    for (int i = 0; i < graph->inputs.count; i++) {
        const qy_value *input = graph->inputs.at[i].value;
        if (!is_picture(input)) continue;
        float *picture = (float *)qy_run_input(run, i) + (size_t)position * qy_value_count(input);
        memcpy(augmenter->original, picture, qy_sample_size(input));
        move_picture(&input->shape, augmenter->original, picture, flip, down, right);
    }
}
