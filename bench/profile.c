// Shows where the executor's share of a training step goes, by kernel.
// Usage: bench_profile MODEL BATCH THREADS STEPS [BITS [WORD]], where WORD lists the launches whose
// name contains it, node by node.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "clock.h"
#include "formats/formats.h"
#include "passes/passes.h"
#include "run/run.h"

enum { MOST_LAUNCHES = 1 << 16 };

typedef struct {
    const char *kind;
    const qy_node *node;
    double seconds; // the least over all steps, which is the one least disturbed
} timing;

typedef struct {
    timing launches[MOST_LAUNCHES];
    int count; // so far in this step
    int threads;
    double latest;
} profile;

static void start(void *context) {
    profile *p = context;
    p->latest = seconds_now(p->threads);
}

static void finish(void *context, const char *kind, const qy_node *node) {
    profile *p = context;
    const double seconds = seconds_now(p->threads) - p->latest;
    if (p->count == MOST_LAUNCHES) return;
    timing *launch = &p->launches[p->count++];
    if (!launch->kind || seconds < launch->seconds) *launch = (timing){kind, node, seconds};
}

static void print_launches(const profile *p, const char *word) {
    for (const timing *t = p->launches; t < p->launches + p->count; t++) {
        if (!strstr(t->kind, word) || !t->node) continue;
        printf("%9.3f ms  %s: %s %s", 1e3 * t->seconds, t->kind, t->node->op->name,
               qy_shape_text(&t->node->in[0]->shape).text);
        printf(" to %s\n", qy_shape_text(&t->node->out[0]->shape).text);
    }
}

static void print_kinds(profile *p) {
    double total = 0;
    for (timing *t = p->launches; t < p->launches + p->count; t++) {
        if (!t->kind) continue;
        for (timing *later = t + 1; later < p->launches + p->count; later++) {
            if (!later->kind || strcmp(later->kind, t->kind) != 0) continue;
            t->seconds += later->seconds;
            later->kind = NULL;
        }
        printf("%9.3f ms  %s\n", 1e3 * t->seconds, t->kind);
        total += t->seconds;
    }
    printf("%9.3f ms  all\n", 1e3 * total);
}

static void fill(float *x, size_t count, float size) {
    qy_random random = qy_random_make(0, 0);
    for (size_t i = 0; x && i < count; i++) x[i] = size * qy_random_uniform(&random);
}

// Ranges simply follow the latest batch, and no parameter moves.
static qy_status step(qy_run *run, const qy_run_config *config, qy_error *err) {
    const qy_graph *graph = config->graph;
    qy_run_refresh(run);
    QY_TRY(qy_run_forward(run, true, err));
    for (int i = 0; i < graph->outputs.count; i++)
        fill(qy_run_output_grad(run, i),
             config->samples * qy_value_count(graph->outputs.at[i].value), 0.01f);
    QY_TRY(qy_run_backward(run, err));
    QY_TRY(qy_run_sync(run, err));
    for (int i = 0; i < config->plan->groups.count; i++) {
        const qy_group_trace *met = &qy_run_groups(run)[i];
        if (met->lo <= met->hi) qy_group_set_range(&config->plan->groups.at[i], met->lo, met->hi);
    }
    return QY_OK;
}

static void destroy_graph(void *graph) { qy_graph_destroy(graph); }
static void destroy_run(void *run) { qy_run_destroy(run); }

static qy_status plan_model(const char *path, const char *bits, qy_arena *arena, qy_plan **plan,
                            qy_error *err) {
    qy_bytes bytes;
    qy_graph *graph;
    QY_TRY(qy_file_map(path, arena, &bytes, err));
    QY_TRY(qy_read_model(bytes, &(qy_read_options){path}, arena->allocator, &graph, err));
    QY_TRY(qy_arena_defer(arena, destroy_graph, graph, err));
    QY_TRY(qy_simplify(graph, err));
    QY_TRY(qy_host_batch_norms(graph, err));
    qy_rules_request wanted = {0};
    qy_plan_request request = {0};
    QY_TRY(qy_widths_parse(bits, &wanted.widths, err));
    QY_TRY(qy_rules_load(&wanted, arena, &request.rules, err));
    return qy_plan_make(graph, &request, plan, err);
}

static qy_status measure(int argc, char **argv, qy_arena *arena, qy_error *err) {
    if (argc < 5)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "usage: %s MODEL BATCH THREADS STEPS [BITS [WORD]]", argv[0]);
    profile *p;
    QY_NEW(p, arena, 1, err);
    qy_run_config config = {.samples = atoi(argv[2]),
                            .threads = atoi(argv[3]),
                            .train = true,
                            .fixed_scales = true,
                            .profiler = {start, finish, p}};
    p->threads = config.threads;
    QY_TRY(plan_model(argv[1], argc > 5 ? argv[5] : "w8a8", arena, &config.plan, err));
    config.graph = config.plan->graph;
    qy_run *run;
    QY_TRY(qy_run_create(&config, &run, err));
    QY_TRY(qy_arena_defer(arena, destroy_run, run, err));
    for (int i = 0; i < config.graph->inputs.count; i++) {
        const qy_value *input = config.graph->inputs.at[i].value;
        if (qy_is_float(input->dtype))
            fill(qy_run_input(run, i), config.samples * qy_value_count(input), 1);
    }
    for (int i = 0; i < atoi(argv[4]); i++) {
        p->count = 0;
        QY_TRY(step(run, &config, err));
    }
    if (argc > 6) print_launches(p, argv[6]);
    print_kinds(p);
    return QY_OK;
}

int main(int argc, char **argv) {
    qy_error err;
    qy_arena arena = qy_arena_make((qy_allocator){0});
    const qy_status status = measure(argc, argv, &arena, &err);
    qy_arena_destroy(&arena);
    if (status != QY_OK) fprintf(stderr, "%s\n", err.message);
    return status != QY_OK;
}
