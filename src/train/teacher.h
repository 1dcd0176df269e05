// The float model's results on a batch, for distillation. It keeps those that it will be asked for
// again, as long as they fit a budget.
#pragma once

#include "ptq/fit.h"

typedef struct {
    const qy_graph *model;
    const qy_judged *results;
    qy_run *run;
    qy_cached_input *inputs; // the student's
    qy_batches chunks;       // of those
    float **outputs;         // by result: [batch][its elements]
    float **kept;            // by result: [samples][its elements]; NULL if nothing is kept
    bool *is_kept;           // by sample
} qy_teacher;

// `results` are values of the job's float model, and are borrowed.
qy_status qy_teacher_open(const qy_fit *fit, const qy_judged *results, int batch, qy_arena *arena,
                          qy_teacher *out, qy_error *err);

// Fills `outputs` for what stands in the student's inputs. `samples` names them, or is NULL if they
// were augmented.
qy_status qy_teacher_run(qy_teacher *teacher, qy_run *student, const int64_t *samples, int count,
                         qy_error *err);
