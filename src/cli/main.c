// The quantry command: makes a task of its arguments, runs it, and prints the result.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "arguments.h"
#include "help.h"
#include "meter.h"
#include "ranks.h"

enum { EXIT_BAD_INPUT = 2 };

static volatile sig_atomic_t interrupted;

static void note_interruption(int signal_number) {
    (void)signal_number;
    interrupted = 1;
}

// The first signal asks the task to stop, which saves its checkpoint. A second one ends the
// process.
static void catch_signals(void) {
    struct sigaction action = {.sa_handler = note_interruption,
                               .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    // Past a limit on file size, a write then fails like any other and its draft is removed.
    signal(SIGXFSZ, SIG_IGN);
}

static bool on_progress(void *context, const qy_progress_info *progress) {
    if (context) meter_update(context, progress);
    return !interrupted;
}

static qy_status print_result(qy_result *result, bool as_json, qy_error *err) {
    const char *text;
    for (int i = 0; (text = qy_result_warning(result, i)); i++)
        fprintf(stderr, "warning: %s\n", text);
    const qy_status status =
        qy_result_render(result, as_json ? QY_AS_JSON : QY_AS_TEXT, &text, err);
    if (status == QY_OK) fputs(text, stdout);
    return status;
}

static void say_how_to_go_on(const invocation *call, qy_error *err) {
    const char *advice = "";
    if (call->has_checkpoint)
        advice = ". To go on from the checkpoint, run the same command with --resume";
    else if (strcmp(call->command->name, "qat") == 0)
        advice = ". With --checkpoint DIR, training is saved, and --resume goes on from there";
    snprintf(err->message, sizeof err->message, "interrupted; no output was written%s", advice);
}

static qy_status run_task(const invocation *call, const ranks *r, qy_error *err) {
    const bool speaks = r->rank == 0;
    meter m = meter_make();
    qy_task_on_progress(call->task, on_progress, speaks && !call->quiet ? &m : NULL);
    catch_signals();
    qy_result *result;
    qy_status status = qy_task_run(call->task, &result, err);
    meter_clear(&m);
    if (status == QY_INTERRUPTED) say_how_to_go_on(call, err);
    if (status == QY_OK && speaks) status = print_result(result, call->json, err);
    qy_result_destroy(result);
    return status;
}

static qy_status run_command(const char *name, int count, char *const *words, ranks *r,
                             qy_error *err) {
    invocation call = {0};
    qy_status status = qy_command_find(name, &call.command, err);
    if (status != QY_OK) return status;
    if (asks_for_help(count, words)) {
        print_command_help(call.command);
        return QY_OK;
    }
    if (strcmp(name, "qat") == 0) status = ranks_join(r, err);
    if (status == QY_OK) status = qy_task_create(name, (qy_allocator){0}, &call.task, err);
    if (status == QY_OK && r->mpi)
        status = qy_task_set_ranks(call.task, r->rank, r->count, r->mpi->reduce, NULL, err);
    if (status == QY_OK) status = read_arguments(count, words, &call, err);
    if (status == QY_OK) status = run_task(&call, r, err);
    qy_task_destroy(call.task);
    return status;
}

static qy_status dispatch(int count, char *const *words, ranks *r, qy_error *err) {
    const char *first = words[0];
    const bool help = strcmp(first, "help") == 0 || asks_for_help(1, words);
    if (help && count > 1) return run_command(words[1], 1, (char *[]){"--help"}, r, err);
    if (help)
        print_overview(stdout);
    else if (strcmp(first, "--version") == 0)
        printf("quantry %s\n", qy_version());
    else if (strcmp(first, "--manual") == 0)
        print_manual();
    else if (strcmp(first, "--complete") == 0)
        print_completions(count - 1, words + 1);
    else
        return run_command(first, count - 1, words + 1, r, err);
    return QY_OK;
}

static qy_status flush_output(qy_error *err) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return QY_OK;
    snprintf(err->message, sizeof err->message, "cannot write to standard output: %s",
             strerror(errno));
    return QY_IO_ERROR;
}

static int report_failure(qy_status status, const ranks *r, const qy_error *err) {
    ranks_defer_to_first(r);
    if (r->rank > 0)
        fprintf(stderr, "quantry: rank %d: %s\n", r->rank, err->message);
    else
        fprintf(stderr, "quantry: %s\n", err->message);
    return status <= QY_OVER_LIMIT ? EXIT_BAD_INPUT : EXIT_FAILURE;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    qy_error err;
    ranks r = {0};
    qy_status status = dispatch(argc - 1, argv + 1, &r, &err);
    if (status == QY_OK) status = flush_output(&err);
    const int exit_status = status == QY_OK ? EXIT_SUCCESS : report_failure(status, &r, &err);
    ranks_leave(&r, exit_status);
    return exit_status;
}
