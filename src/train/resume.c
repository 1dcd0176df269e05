// A resumed run keeps the float graph that it began with, by leaving out rewrites that are newer
// than its checkpoint, so every trained parameter has a place. The plan is today's.
#include "train/resume.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "passes/passes.h"
#include "train/checkpoint_v1.h"
#include "train/exchange.h"
#include "train/identity.h"

// The folder.

static void unlock(void *entries) {
    flock(dirfd(entries), LOCK_UN); // a forked child may still have it open
    closedir(entries);
}

// Makes the folder, locks it, and clears away what killed runs left half written.
static qy_status take_folder(const char *folder, qy_arena *arena, qy_error *err) {
    char *path = qy_sprintf(arena, "%s/", folder);
    if (!path) return qy_no_memory(err);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0777); // whether all went well shows when the folder is opened
        *slash = '/';
    }
    DIR *entries = opendir(folder);
    if (!entries)
        return qy_fail(err, QY_INVALID_ARGUMENT, "%s: cannot keep checkpoints there: %s", folder,
                       strerror(errno));
    QY_TRY(qy_arena_defer(arena, unlock, entries, err));
    if (flock(dirfd(entries), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return qy_fail(err, QY_INVALID_ARGUMENT,
                       "%s: another run is keeping its checkpoints there; wait for it to end, or "
                       "choose another folder",
                       folder);
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries))
        if (strncmp(entry->d_name, QY_DRAFT_PREFIX, strlen(QY_DRAFT_PREFIX)) == 0)
            unlinkat(dirfd(entries), entry->d_name, 0);
    return QY_OK;
}

static qy_status find_file(qy_resumer *r, qy_bytes *out, qy_error *err) {
    const qy_job *job = &r->fit->job;
    QY_TRY(take_folder(job->options.checkpoint, r->run.arena, err));
    if (access(r->path, F_OK) != 0) return QY_OK;
    r->resumes = job->options.resume;
    if (r->resumes)
        return qy_error_at(err, qy_file_map(r->path, &r->loading, out, err), "%s", r->path);
    const char *aside = qy_sprintf(&r->loading, "%s.previous", r->path);
    if (!aside) return qy_no_memory(err);
    if (rename(r->path, aside) != 0)
        return qy_fail(err, QY_IO_ERROR, "%s: cannot set it aside: %s", r->path, strerror(errno));
    return qy_warn(job->warnings, err,
                   "starting afresh without --resume; the old checkpoint is now %s", aside);
}

// Rank 0 alone sees the folder, and hands the file to the others.
static qy_status share_file(qy_resumer *r, qy_bytes *file, qy_error *err) {
    const qy_ranks *ranks = &r->fit->job.ranks;
    r->resumes = qy_any_rank(ranks, r->resumes);
    if (!r->resumes || ranks->count == 1) return QY_OK;
    qy_span copy = {.size = (size_t)qy_sum_over_ranks(ranks, (double)file->size)};
    if (!(copy.data = qy_alloc(&r->loading, copy.size, 1))) return qy_no_memory(err);
    if (file->size) memcpy(copy.data, file->data, file->size);
    qy_broadcast_store(ranks, &(qy_store){{&copy, 1, 1}, copy.size});
    *file = (qy_bytes){copy.data, copy.size};
    return QY_OK;
}

// Resuming.

// The default batch depends on the graph, so a run keeps the one that it had.
static qy_status adopt_graph_and_batch(qy_resumer *r, qy_error *err) {
    qy_fit *fit = r->fit;
    const int64_t batch = QY_CLAMP(qy_identity_number(r->saved.identity, "batch"), 0, INT32_MAX);
    if (!fit->job.options.batch)
        fit->job.options.batch =
            (int)QY_MIN(batch * qy_feed_rows_per_sample(fit->job.feed), INT32_MAX);
    const bool rotated = qy_identity_number(r->saved.identity, "rotation") != 0;
    const bool rotates_alike = rotated == fit->job.rotates;
    fit->job.rotates = rotated;
    if (strcmp(r->saved.rewrites, r->run.rewrites) == 0)
        return rotates_alike ? QY_OK : qy_fit_plan(fit, false, err);
    if (!(r->run.rewrites = qy_strdup(r->run.arena, r->saved.rewrites))) return qy_no_memory(err);
    qy_graph *model;
    QY_TRY(fit->job.reread(&fit->job, &fit->arena, &model, err));
    QY_TRY(qy_simplify_with(model, r->run.rewrites, err));
    fit->job.model = model;
    return qy_fit_plan(fit, false, err);
}

static bool is_of_kind(const qy_saved_array *array, const char *kind) {
    return strncmp(array->key, kind, strlen(kind)) == 0;
}

// Gives the key of a trained parameter that the fit has no place for, or NULL.
static qy_status find_homeless(qy_resumer *r, const char **key, qy_error *err) {
    *key = NULL;
    r->saved.replanned = false;
    if (r->saved.version_1.data) QY_TRY(qy_version_1_list(&r->saved, r->fit, err));
    QY_TRY(qy_checkpoint_load(&r->saved, "", &r->fit->fitted, err));
    for (int i = 0; i < r->saved.arrays.count && !*key; i++)
        if (!r->saved.arrays.at[i].loaded && is_of_kind(&r->saved.arrays.at[i], "param/"))
            *key = r->saved.arrays.at[i].key;
    return QY_OK;
}

// Recurrent layers that were trained unrolled stay so, whatever the target now asks for.
static qy_status place_parameters(qy_resumer *r, qy_error *err) {
    const char *key;
    QY_TRY(find_homeless(r, &key, err));
    if (!key) return QY_OK;
    QY_TRY(qy_fit_plan(r->fit, true, err));
    QY_TRY(find_homeless(r, &key, err));
    if (!key) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "holds the state of another model (this one has no %.200s); resume it with the "
                   "Quantry that saved it, or choose another folder",
                   key);
}

// Where the flags cannot be told apart, no inner tensor may pass for the float model's.
static void flag_equalized(const qy_resumer *r) {
    for (int i = 0; i < r->saved.arrays.count; i++) {
        const qy_saved_array *flags = &r->saved.arrays.at[i];
        if (flags->loaded || !is_of_kind(flags, "equalized/") ||
            !memchr(flags->bytes.data, 1, flags->bytes.size))
            continue;
        for (int k = 0; k < r->fit->graph->values.count; k++) {
            const qy_value *value = r->fit->graph->values.at[k];
            r->fit->rescaled[k] = value->producer && value->n_ports == 0;
        }
    }
}

// Loads the latest model, or with "best/" the best, and calibrates the ranges that it lacks.
static qy_status load_model(qy_resumer *r, const char *prefix, qy_error *err) {
    qy_fit *fit = r->fit;
    qy_group *groups = fit->plan->groups.at;
    const int count = fit->plan->groups.count;
    for (int i = 0; i < count; i++)
        if (!groups[i].fixed) groups[i].lo = NAN;
    QY_TRY(qy_checkpoint_load(&r->saved, prefix, &fit->fitted, err));
    qy_plan_follow_factors(fit->plan);
    r->calibrated = 0;
    for (int i = 0; i < count; i++) r->calibrated += isnan(groups[i].lo) != 0;
    if (r->calibrated > 0) {
        qy_range_observer seen;
        QY_TRY(qy_fit_observe_ranges(fit, &r->loading, &seen, err));
        qy_choose_ranges(&seen, qy_rules_widths(fit->job.rules).activations < 8 ? 1 : INFINITY);
        QY_TRY(qy_checkpoint_load(&r->saved, prefix, &fit->fitted, err));
    }
    for (int i = 0; i < count; i++) qy_group_set_range(&groups[i], groups[i].lo, groups[i].hi);
    return QY_OK;
}

static qy_status load_fit(qy_resumer *r, qy_error *err) {
    QY_TRY(qy_identity_check(r->saved.identity, r->run.identity, err));
    r->extends = qy_identity_number(r->run.identity, "steps") >
                 qy_identity_number(r->saved.identity, "steps");
    QY_TRY(place_parameters(r, err));
    flag_equalized(r);
    for (int i = 0; i < r->saved.arrays.count; i++)
        r->saved.replanned |=
            !r->saved.arrays.at[i].loaded && is_of_kind(&r->saved.arrays.at[i], "range/");
    QY_TRY(load_model(r, "best/", err));
    QY_NEW(r->best, r->run.arena, r->fit->fitted.size, err);
    qy_store_save(&r->fit->fitted, r->best);
    QY_TRY(load_model(r, "", err));
    QY_NEW(r->latest, &r->loading, r->fit->fitted.size, err);
    qy_store_save(&r->fit->fitted, r->latest);
    return QY_OK;
}

static void destroy_arena(void *arena) { qy_arena_destroy(arena); }

static qy_status open_folder(qy_resumer *r, qy_error *err) {
    const qy_job *job = &r->fit->job;
    qy_bytes file = {0};
    r->path = qy_sprintf(r->run.arena, "%s/checkpoint", job->options.checkpoint);
    r->run.rewrites = qy_rewrite_names(r->run.arena);
    if (!r->path || !r->run.rewrites) return qy_no_memory(err);
    if (job->ranks.rank == 0) QY_TRY(find_file(r, &file, err));
    QY_TRY(share_file(r, &file, err));
    if (!r->resumes) return QY_OK;
    QY_TRY_AT(qy_checkpoint_read(file, &r->loading, &r->saved, err), err, "%s", r->path);
    return adopt_graph_and_batch(r, err);
}

qy_status qy_resume_fit(qy_fit *fit, qy_arena *arena, qy_schedule *schedule, qy_resumer *r,
                        qy_error *err) {
    *r = (qy_resumer){.fit = fit, .run.arena = arena, .loading = qy_arena_make(arena->allocator)};
    QY_TRY(qy_arena_defer(arena, destroy_arena, &r->loading, err));
    if (fit->job.options.checkpoint) QY_TRY(open_folder(r, err));
    QY_TRY(qy_schedule_make(fit, arena, schedule, err));
    if (r->path) QY_TRY(qy_identify(schedule, arena, &r->run.identity, err));
    if (r->resumes) return qy_error_at(err, load_fit(r, err), "%s", r->path);
    QY_NEW(r->best, arena, fit->fitted.size, err);
    return QY_OK;
}

qy_status qy_resume_state(qy_resumer *r, const qy_store *state, qy_error *err) {
    if (!r->resumes) return QY_OK;
    QY_TRY_AT(qy_checkpoint_load(&r->saved, "", state, err), err, "%s", r->path);
    if (!r->saved.replanned) qy_store_load(&r->fit->fitted, r->latest); // a new trainer pins scales
    qy_arena_destroy(&r->loading);
    if (!r->saved.replanned) return QY_OK;
    return qy_warn(r->fit->job.warnings, err,
                   "%s was saved under another plan; the trained model was loaded whole, and %d of "
                   "its %d ranges were calibrated again",
                   r->path, r->calibrated, r->fit->plan->groups.count);
}

// Saving.

static qy_status save(const qy_resumer *r, const qy_store *state, qy_checkpoint *c, qy_buffer *file,
                      qy_error *err) {
    QY_TRY(qy_checkpoint_add(c, "", &r->fit->fitted, NULL, err));
    QY_TRY(qy_checkpoint_add(c, "", state, NULL, err));
    QY_TRY(qy_checkpoint_add(c, "best/", &r->fit->fitted, r->best, err));
    QY_TRY(qy_checkpoint_write(c, file, err));
    return qy_file_write(r->path, qy_buffer_bytes(file), file->allocator, err);
}

qy_status qy_save_run(const qy_resumer *r, const qy_store *state, qy_error *err) {
    if (!r->path || r->fit->job.ranks.rank > 0) return QY_OK;
    qy_arena scratch = qy_arena_make(r->loading.allocator);
    qy_buffer file = qy_buffer_make(scratch.allocator);
    qy_checkpoint c = {&scratch, r->run.identity, r->run.rewrites};
    const qy_status status = save(r, state, &c, &file, err);
    qy_buffer_destroy(&file);
    qy_arena_destroy(&scratch);
    return qy_error_at(err, status, "%s", r->path);
}
