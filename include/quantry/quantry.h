// Quantry turns a trained float model into an integer model for an edge NPU.
//
// A *task* is one command with its options, under the names that the command line uses. Running it
// gives a *result*. A *training* takes a "qat" task through your own training loop.
//
//     qy_task_create("ptq", (qy_allocator){0}, &task, &err);
//     qy_task_set(task, "model", "net.onnx", &err);
//     qy_task_set(task, "data", "samples.npy", &err);
//     qy_task_set(task, "output", "net.q.onnx", &err);
//     qy_task_run(task, &result, &err);
//
// Functions that can fail return a status and leave a sentence in `err`. What `_create`, `_copy`,
// `_run` and `_convert` return is yours to `_destroy`, which accepts NULL. All else is borrowed.
// The library never prints or exits, and separate tasks may run on separate threads. Structures
// that it returns by pointer may gain members at their end.
#ifndef QUANTRY_H
#define QUANTRY_H

#include <stdbool.h>
#include <stdint.h>

#include "status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QY_API __attribute__((visibility("default")))

QY_API const char *qy_version(void); // "0.1.0"

// ---- Arrays ----

typedef enum {
    QY_FLOAT32 = 0,
    QY_FLOAT16 = 1,
    QY_BFLOAT16 = 2,
    QY_FLOAT64 = 3,
    QY_INT64 = 4,
    QY_INT32 = 5,
    QY_INT16 = 6,
    QY_INT8 = 7,
    QY_UINT64 = 8,
    QY_UINT32 = 9,
    QY_UINT16 = 10,
    QY_UINT8 = 11,
    QY_BOOLEAN = 12,
} qy_element_type;

// Dense and row-major, with the samples along the first axis.
typedef struct {
    const char *name; // of the model's input or output; NULL to match by position
    qy_element_type type;
    int rank;
    const int64_t *shape;
    const void *data;
} qy_ndarray;

// ---- Tasks ----

typedef struct qy_task qy_task;
typedef struct qy_result qy_result;

// `command` is "ptq", "qat", "eval", "run", "convert", "inspect" or "targets". The task, and all
// that comes of it, takes its memory from `allocator`.
QY_API qy_status qy_task_create(const char *command, qy_allocator allocator, qy_task **out,
                                qy_error *err);
QY_API void qy_task_destroy(qy_task *task);

// Sets "model", or any option of `quantry COMMAND --help`, named without its dashes. `value` is
// copied; it is NULL for a switch. Setting an option again replaces it, or adds if it `repeats`.
QY_API qy_status qy_task_set(qy_task *task, const char *option, const char *value, qy_error *err);

// Gives "model" or "against" as the bytes of a file, which must outlive the task.
QY_API qy_status qy_task_set_bytes(qy_task *task, const char *option, const void *bytes,
                                   size_t size, qy_error *err);

// Gives "data", "labels", "eval" or "eval-labels" as arrays, whose elements must outlive the task.
QY_API qy_status qy_task_set_arrays(qy_task *task, const char *option, const qy_ndarray *arrays,
                                    int count, qy_error *err);

typedef struct {
    const char *phase; // "calibrating", "training", "scoring"...
    int64_t done, total;
    double loss, learning_rate; // NAN outside training
} qy_progress_info;

// Called often, on the thread that runs the task. Returning false ends it with QY_INTERRUPTED,
// after training has saved its checkpoint.
typedef bool qy_progress_callback(void *context, const qy_progress_info *progress);
QY_API void qy_task_on_progress(qy_task *task, qy_progress_callback *callback, void *context);

// All scored samples, along the first axis of each array. The arrays last for the call.
typedef struct {
    const qy_ndarray *outputs; // QY_FLOAT32, without those that "state" feeds back
    int n_outputs;
    const qy_ndarray *labels; // QY_FLOAT32 or QY_INT64; without labels, the float model's outputs
    int n_labels;
} qy_metric_data;

// Sets `score`, which is higher for a better model. Called on the thread that runs the task, for
// the model and then for the float model. Returning false ends the task with QY_INTERRUPTED.
typedef bool qy_metric_callback(void *context, const qy_metric_data *data, double *score);
// Takes the place of the option "metric", under a name of your own, which is copied.
QY_API qy_status qy_task_set_metric(qy_task *task, const char *name, qy_metric_callback *callback,
                                    void *context, qy_error *err);

typedef enum { QY_SUM_FLOATS = 0, QY_SUM_DOUBLES = 1, QY_MAX_FLOATS = 2 } qy_reduction;

// Reduces `count` values in place over all processes, as MPI_Allreduce does, and must give each the
// same bits. Called on the thread that runs the task.
typedef void qy_reduce_callback(void *context, qy_reduction reduction, void *values, size_t count);

// Has `qy_task_run` share each batch of a "qat" task among `count` processes that run the same
// task. Rank 0 alone scores and writes; the others' results are empty. If one fails, end them all.
QY_API qy_status qy_task_set_ranks(qy_task *task, int rank, int count, qy_reduce_callback *reduce,
                                   void *context, qy_error *err);

// Does the work and writes the files that the options name. A failure leaves those as they were.
QY_API qy_status qy_task_run(const qy_task *task, qy_result **out, qy_error *err);

// ---- Results, which do not need their task ----

QY_API void qy_result_destroy(qy_result *result);

// A number by its JSON key: "accuracy", "float_accuracy", "sqnr_db", "steps", "metric.value"...
// NAN if there is none.
QY_API double qy_result_figure(const qy_result *result, const char *key);

typedef struct {
    const char *name, *op;
    const char *reason; // why it is on the CPU; on the NPU, a caveat or ""
    int partition;      // of the NPU, from 0; -1 on the CPU
    int64_t macs;       // multiply-accumulates for one sample
} qy_node_info;

// By index from 0, until NULL is returned.
QY_API const char *qy_result_warning(const qy_result *result, int index);
QY_API const qy_node_info *qy_result_node(const qy_result *result, int index);

typedef enum { QY_AS_TEXT = 0, QY_AS_JSON = 1, QY_AS_HTML = 2 } qy_rendering;

// The text, like the bytes below, lasts until either function is next called on this result.
QY_API qy_status qy_result_render(qy_result *result, qy_rendering as, const char **text,
                                  qy_error *err);

// The model of a "ptq", "qat" or "convert" task, in the format of a file of that name. A format
// that the task's "output" or "format" options did not announce may need to requantize, and says
// so in a new warning.
QY_API qy_status qy_result_export(qy_result *result, const char *file_name, const void **bytes,
                                  size_t *size, qy_error *err);
QY_API qy_status qy_result_save(qy_result *result, const char *path, qy_error *err);
// Writes the HTML page, atomically like every other file.
QY_API qy_status qy_result_save_report(qy_result *result, const char *path, qy_error *err);

// ---- Training on a loss of your own ----

typedef struct qy_training qy_training;

// Calibrates on the data of a "qat" task. The task must outlive the training and its copies and
// stay as it is; together they serve one thread at a time. Its "steps", if set, give the learning
// rate its warm-up and decay.
QY_API qy_status qy_training_create(qy_task *task, qy_training **out, qy_error *err);
// Weights, ranges, statistics and optimizer. The copy's next call is not `qy_training_backward`.
QY_API qy_status qy_training_copy(const qy_training *training, qy_training **out, qy_error *err);
QY_API void qy_training_destroy(qy_training *training);

// Runs a batch, preprocessed like the task's data, through the simulated integer model. The
// outputs, QY_FLOAT32 or QY_INT64, last until the next forward pass.
QY_API qy_status qy_training_forward(qy_training *training, const qy_ndarray *inputs, int n_inputs,
                                     const qy_ndarray **outputs, int *n_outputs, qy_error *err);
// Takes the loss's gradient by each output of that pass, in its shape; NULL stands for zeros.
QY_API qy_status qy_training_backward(qy_training *training, const float *const *gradients,
                                      qy_error *err);
// Updates the weights and the ranges.
QY_API qy_status qy_training_step(qy_training *training, qy_error *err);

// The same two passes for arrays in the memory of the task's "device". The host does not read them,
// so see to it that they are complete and finite. The inputs must be QY_FLOAT32 or QY_INT64 as the
// model has them, in whole samples that need no preprocessing; others give QY_UNSUPPORTED. The
// outputs come without `data`.
QY_API qy_status qy_training_forward_on_device(qy_training *training, const qy_ndarray *inputs,
                                               int n_inputs, const qy_ndarray **outputs,
                                               int *n_outputs, qy_error *err);
QY_API qy_status qy_training_backward_on_device(qy_training *training,
                                                const float *const *gradients, qy_error *err);
// Right after either forward pass, copies an output to the memory of the host or of the device.
QY_API qy_status qy_training_read_output(qy_training *training, int index, void *to, qy_error *err);

// Stop the ranges, or BatchNorm's statistics, from following the data; or let them again.
QY_API void qy_training_freeze_ranges(qy_training *training, bool frozen);
QY_API void qy_training_freeze_batch_norm(qy_training *training, bool frozen);

// Ends as `qy_task_run` does, with the model as it now stands. Training can go on afterwards.
QY_API qy_status qy_training_convert(qy_training *training, qy_result **out, qy_error *err);

// ---- What there is to choose from, for help texts and bindings ----

typedef struct {
    const char *name;
    const char *operand; // the option that the command line gives without its name
    const char *usage;   // what follows the command's name
    const char *summary;
    const char *example; // of what follows the command's name
} qy_command_info;

typedef struct {
    const char *name;
    const char *value;   // "N", "FILE", or the choices as "fast|normal|best"; NULL for a switch
    const char *section; // a heading that neighbouring options share
    const char *help;
    bool repeats;
    bool is_path;
} qy_option_info;

// By index from 0, until NULL is returned. A NULL `command` lists the options of all.
QY_API const qy_command_info *qy_command_at(int index);
QY_API const qy_option_info *qy_option_at(const char *command, int index);
QY_API const char *qy_target_at(int index);

// By name. The message of a failure has the nearest valid one.
QY_API qy_status qy_command_find(const char *name, const qy_command_info **out, qy_error *err);
QY_API qy_status qy_option_find(const char *command, const char *name, const qy_option_info **out,
                                qy_error *err);

#ifdef __cplusplus
}
#endif

#endif
