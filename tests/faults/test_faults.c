// Every command, through the public API, with each allocation failing in turn, and on a disk that
// fills up. A run must end in the right status or else in the same file as an untroubled
// one; give back all memory and descriptors; and leave nothing half written.
#include <dirent.h>
#include <png.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/map.h"
#include "base/random.h"
#include "data/npz_writer.h"
#include "formats/formats.h"
#include "ops/ops.h"
#include "quantry/quantry.h"
#include "support/check.h"

#define OLD_CONTENT "an earlier result"

typedef struct {
    const char *command;
    const char *output;  // made in the folder "out"
    const char *options; // parted by spaces, each as name=value
} job;

// Later jobs read what earlier ones wrote, from the folder above "out".
static const job jobs[] = {
    {"ptq", "q.onnx", "model=float.onnx data=x.npz samples=4"},
    {"qat", "trained.onnx", "model=float.onnx data=x.csv steps=2 batch=2 effort=fast"},
    {"run", "scores.npz", "model=q.onnx data=list.txt"},
    {"eval", "report.html", "model=q.onnx against=float.onnx data=x.csv.gz"},
    {"convert", "q.pt2", "model=q.onnx"},
    {"convert", "q.tflite", "model=q.onnx"},
    {"convert", "from_pt2.onnx", "model=q.pt2"},
    {"run", "exact.npz", "model=q.tflite data=pictures resize=2"},
    {"convert", "folded.onnx", "model=float.onnx"},
};

static qy_error err;
static char folder[] = "/tmp/quantry-faults-XXXXXX";

static qy_value *noise(qy_builder *b, qy_random *random, qy_shape shape) {
    qy_value *value = qy_constant(b, QY_F32, shape, NULL);
    assert_non_null(value);
    for (size_t i = 0; i < qy_value_count(value); i++)
        ((float *)value->data)[i] = 0.1f + qy_random_uniform(random);
    return value;
}

// conv, BatchNorm, ReLU, flatten and linear, from [batch, 1, 2, 2] to two classes.
static void build_model(qy_builder *b) {
    qy_random r = qy_random_make(1, 0);
    const qy_window_attrs window = qy_window_make(2);
    const qy_norm_attrs norm = {.epsilon = 1e-5f, .momentum = 0.1f};
    qy_value *state[4];
    for (int i = 0; i < 4; i++) state[i] = noise(b, &r, QY_SHAPE(2));
    qy_value *y = qy_add_input(
        b, &(qy_port){.name = "x", .shape = QY_SHAPE(-1, 1, 2, 2), .symbols = {"batch"}});
    y = QY_APPLY(b, &qy_op_conv, &window, y, noise(b, &r, QY_SHAPE(2, 1, 2, 2)));
    y = QY_APPLY(b, &qy_op_batch_norm, &norm, y, state[0], state[1], state[2], state[3]);
    y = QY_APPLY(b, &qy_op_flatten, &(qy_axis_attrs){1}, QY_APPLY(b, &qy_op_relu, NULL, y));
    y = QY_APPLY(b, &qy_op_linear, NULL, y, noise(b, &r, QY_SHAPE(2, 2)));
    qy_add_output(
        b, &(qy_port){.name = "y", .value = y, .shape = QY_SHAPE(-1, 2), .symbols = {"batch"}});
}

static void save(const char *path, const void *bytes, size_t size) {
    unlink(path);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

static void save_model(void) {
    qy_graph *graph;
    assert_ok(qy_graph_create((qy_allocator){0}, &graph, &err), &err);
    qy_builder b = qy_builder_make(graph, &err);
    build_model(&b);
    assert_ok(b.status, &err);
    assert_ok(qy_graph_tidy(graph, &err), &err);
    qy_buffer bytes = qy_buffer_make((qy_allocator){0});
    assert_ok(qy_onnx_format.write(graph, &(qy_write_options){.path = "float.onnx"}, &bytes, &err),
              &err);
    save("float.onnx", bytes.data, bytes.size);
    qy_buffer_destroy(&bytes);
    qy_graph_destroy(graph);
}

static void save_samples(void) {
    static const char table[] = "a,b,c,d,label\n1,0,2,1,on\n0,3,1,1,off\n2,2,0,1,on\n1,1,1,4,off\n";
    static const float x[] = {1, 0, 2, 1, 0, 3, 1, 1, 2, 2, 0, 1, 1, 1, 1, 4};
    save("x.csv", table, strlen(table));
    gzFile packed = gzopen("x.csv.gz", "wb");
    assert_true(gzputs(packed, table) > 0 && gzclose(packed) == Z_OK);
    save("x.raw", x, 4 * sizeof *x);
    save("list.txt", "x:=x.raw", strlen("x:=x.raw"));
    png_image grey = {.version = PNG_IMAGE_VERSION, .width = 3, .height = 3};
    assert_true(
        png_image_write_to_file(&grey, "pictures/0.png", 0, (uint8_t[9]){1, 2, 3}, 0, NULL));

    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_npz_writer *writer;
    const qy_array array = {"x", QY_F32, 4, {4, 1, 2, 2}};
    assert_ok(qy_npz_begin("x.npz", &array, 1, &arena, &writer, &err), &err);
    assert_ok(qy_npz_append(writer, 0, x, QY_COUNT(x), &err), &err);
    assert_ok(qy_npz_commit(writer, &err), &err);
    qy_arena_destroy(&arena);
}

// Counts a folder's entries, and removes them if asked to.
static int sweep(const char *path, bool remove_them) {
    DIR *listing = opendir(path);
    assert_non_null(listing);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        if (remove_them) unlinkat(dirfd(listing), entry->d_name, 0);
        count++;
    }
    closedir(listing);
    return count;
}

static int set_up(void **state) {
    (void)state;
    if (!mkdtemp(folder) || chdir(folder) != 0) return -1;
    if (mkdir("out", 0700) != 0 || mkdir("pictures", 0700) != 0) return -1;
    save_model();
    save_samples();
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    sweep("out", true);
    sweep("pictures", true);
    rmdir("out");
    rmdir("pictures");
    sweep(".", true);
    return rmdir(folder);
}

// What goes wrong in a run, and what the run took.
typedef struct {
    long failing_request; // from 1; 0 for none
    rlim_t disk;          // bytes that a file may have; 0 for any number
    long requests, blocks;
} trouble;

static void *allocate(void *context, size_t size) {
    trouble *t = context;
    if (++t->requests == t->failing_request) return NULL;
    t->blocks++;
    return malloc(size);
}

static void release(void *context, void *memory) {
    ((trouble *)context)->blocks--;
    free(memory);
}

static qy_status set_options(qy_task *task, const job *j, const char *output) {
    char options[256], *rest;
    snprintf(options, sizeof options, "%s threads=1 %s=%s", j->options,
             qy_has_extension(output, ".html") ? "report" : "output", output);
    for (char *name = strtok_r(options, "=", &rest); name; name = strtok_r(NULL, "=", &rest))
        QY_TRY(qy_task_set(task, name, strtok_r(NULL, " ", &rest), &err));
    return QY_OK;
}

static qy_status attempt(const job *j, const char *output, trouble *t) {
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    if (t->disk > 0) setrlimit(RLIMIT_FSIZE, &(struct rlimit){t->disk, usual.rlim_max});
    qy_task *task = NULL;
    qy_result *result = NULL;
    qy_status status =
        qy_task_create(j->command, (qy_allocator){allocate, release, t}, &task, &err);
    if (status == QY_OK) status = set_options(task, j, output);
    if (status == QY_OK) status = qy_task_run(task, &result, &err);
    qy_result_destroy(result);
    qy_task_destroy(task);
    setrlimit(RLIMIT_FSIZE, &usual);
    return status;
}

typedef struct {
    uint64_t hash;
    size_t size;
} fingerprint;

static fingerprint fingerprint_of(const char *path) {
    qy_arena arena = qy_arena_make((qy_allocator){0});
    qy_bytes bytes;
    qy_error cause;
    assert_ok(qy_file_map(path, &arena, &bytes, &cause), &cause);
    const fingerprint print = {qy_hash(QY_HASH_SEED, bytes.data, bytes.size), bytes.size};
    qy_arena_destroy(&arena);
    return print;
}

// Returns what is wrong with how the job ends, or NULL.
static const char *fault_of(const job *j, trouble t, qy_status expected, fingerprint good) {
    char output[64];
    snprintf(output, sizeof output, "out/%s", j->output);
    save(output, OLD_CONTENT, strlen(OLD_CONTENT));
    const fingerprint old = fingerprint_of(output);
    const int descriptors = sweep("/dev/fd", false);
    err.message[0] = '\0';

    const qy_status status = attempt(j, output, &t);
    const fingerprint now = fingerprint_of(output);
    if (sweep("out", true) != 1) return "leaves a file behind";
    if (t.blocks != 0) return "leaks memory";
    if (sweep("/dev/fd", false) != descriptors) return "leaks a descriptor";
    if (status == QY_OK) return now.hash == good.hash ? NULL : "succeeds with another result";
    if (status != expected) return "ends in the wrong status";
    return now.hash == old.hash ? NULL : "fails, but has replaced the output";
}

// Leaves the job's output for later jobs.
static trouble run_untroubled(const job *j, fingerprint *good) {
    char output[64];
    snprintf(output, sizeof output, "out/%s", j->output);
    trouble t = {0};
    assert_ok(attempt(j, output, &t), &err);
    *good = fingerprint_of(output);
    assert_int_equal(rename(output, j->output), 0);
    return t;
}

static void each_allocation_fails_in_turn(void **state) {
    (void)state;
    int faults = 0;
    for (const job *j = jobs; j < jobs + QY_COUNT(jobs); j++) {
        fingerprint good;
        const long requests = run_untroubled(j, &good).requests;
        print_message("%s to %s: %ld allocations\n", j->command, j->output, requests);
        for (long n = 1; n <= requests; n++) {
            const char *fault = fault_of(j, (trouble){n}, QY_OUT_OF_MEMORY, good);
            if (fault) print_error("allocation %ld: %s: %s\n", n, fault, err.message);
            faults += fault != NULL;
        }
    }
    assert_int_equal(faults, 0);
}

static void the_disk_fills(void **state) {
    (void)state;
    signal(SIGXFSZ, SIG_IGN);
    for (const job *j = jobs; j < jobs + QY_COUNT(jobs); j++) {
        fingerprint good;
        run_untroubled(j, &good);
        const rlim_t sizes[] = {1, good.size / 2, good.size - 1};
        for (size_t i = 0; i < QY_COUNT(sizes); i++) {
            const char *fault = fault_of(j, (trouble){.disk = sizes[i]}, QY_IO_ERROR, good);
            if (fault) fail_msg("%s to %s %s: %s", j->command, j->output, fault, err.message);
            assert_non_null(strstr(err.message, j->output));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_fails_in_turn),
        cmocka_unit_test(the_disk_fills),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
