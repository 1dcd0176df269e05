// Quantization-aware training on a loss of one's own, through Quantry's C API.
//
//     cc train.c $(pkg-config --cflags --libs quantry) -o train
//     ./train float.onnx quantized.onnx
//
// The model takes 8 numbers and gives 1. It is trained, with 4-bit weights, to give their mean.
#include <stdio.h>
#include <stdlib.h>

#include <quantry/quantry.h>

enum { FEATURES = 8, SAMPLES = 512, BATCH = 32, STEPS = 400 };

static qy_error err;

static void check(qy_status status) {
    if (status == QY_OK) return;
    fprintf(stderr, "train: %s\n", err.message);
    exit(EXIT_FAILURE);
}

// The mean squared error of a batch, and its gradient by each output.
static float loss_of(const float *inputs, const float *outputs, float *gradient) {
    float loss = 0;
    for (int i = 0; i < BATCH; i++) {
        float miss = outputs[i];
        for (int j = 0; j < FEATURES; j++) miss -= inputs[i * FEATURES + j] / FEATURES;
        loss += miss * miss / BATCH;
        gradient[i] = 2 * miss / BATCH;
    }
    return loss;
}

static float train_on(qy_training *training, const float *batch) {
    const qy_ndarray input = {
        .type = QY_FLOAT32, .rank = 2, .shape = (int64_t[]){BATCH, FEATURES}, .data = batch};
    const qy_ndarray *outputs;
    int n_outputs;
    check(qy_training_forward(training, &input, 1, &outputs, &n_outputs, &err));
    if (n_outputs != 1 || outputs->type != QY_FLOAT32 || outputs->rank != 2 ||
        outputs->shape[1] != 1) {
        fprintf(stderr, "train: the model must give one number for each sample\n");
        exit(EXIT_FAILURE);
    }
    float gradient[BATCH];
    const float loss = loss_of(batch, outputs->data, gradient);
    check(qy_training_backward(training, (const float *[]){gradient}, &err));
    check(qy_training_step(training, &err));
    return loss;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: train FLOAT_MODEL OUTPUT\n");
        return EXIT_FAILURE;
    }
    static float samples[SAMPLES * FEATURES];
    for (int i = 0; i < SAMPLES * FEATURES; i++) samples[i] = 2.0f * rand() / (float)RAND_MAX - 1;
    const qy_ndarray data = {
        .type = QY_FLOAT32, .rank = 2, .shape = (int64_t[]){SAMPLES, FEATURES}, .data = samples};
    char steps[16];
    snprintf(steps, sizeof steps, "%d", STEPS);

    qy_task *task;
    check(qy_task_create("qat", (qy_allocator){0}, &task, &err));
    check(qy_task_set(task, "model", argv[1], &err));
    check(qy_task_set(task, "output", argv[2], &err));
    check(qy_task_set(task, "bits", "w4a8", &err));
    check(qy_task_set(task, "optimizer", "adamw", &err));
    check(qy_task_set(task, "lr", "0.01", &err));
    check(qy_task_set(task, "ranges", "ema", &err));
    check(qy_task_set(task, "steps", steps, &err));
    check(qy_task_set_arrays(task, "data", &data, 1, &err));

    qy_training *training;
    check(qy_training_create(task, &training, &err));
    for (int step = 0; step < STEPS; step++) {
        if (step == STEPS * 9 / 10) qy_training_freeze_ranges(training, true);
        const float loss = train_on(training, &samples[step * BATCH % SAMPLES * FEATURES]);
        if (step % 100 == 0) printf("step %d: loss %.5f\n", step, loss);
    }

    qy_result *result;
    check(qy_training_convert(training, &result, &err));
    printf("wrote %s, with %.0f bytes of weights\n", argv[2],
           qy_result_figure(result, "weight_bytes"));
    qy_result_destroy(result);
    qy_training_destroy(training);
    qy_task_destroy(task);
    return EXIT_SUCCESS;
}
