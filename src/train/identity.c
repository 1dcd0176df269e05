#include "train/identity.h"

#include <stdlib.h>
#include <string.h>

// As the model is given them, so that preprocessing counts and the files' format does not.
static qy_status hash_samples(const qy_fit *fit, qy_arena *arena, uint64_t *hash, qy_error *err) {
    const qy_job *job = &fit->job;
    const qy_port *ports = job->model->inputs.at;
    const int n_inputs = job->model->inputs.count;
    void **inputs;
    QY_NEW(inputs, arena, n_inputs, err);
    for (int i = 0; i < n_inputs; i++)
        if (!(inputs[i] = qy_alloc(arena, qy_sample_size(ports[i].value), 1)))
            return qy_no_memory(err);
    for (int64_t sample = 0; sample < fit->samples.count; sample++) {
        QY_TRY(qy_feed_read(job->feed, &sample, 1, inputs, err));
        for (int i = 0; i < n_inputs; i++)
            *hash = qy_hash(*hash, inputs[i], qy_sample_size(ports[i].value));
        QY_TRY(qy_progress_report(&job->progress, "checking", sample + 1, fit->samples.count, err));
    }
    return QY_OK;
}

qy_status qy_hash_classes(qy_labels *labels, int64_t count, qy_arena *arena, uint64_t *hash,
                          qy_error *err) {
    const qy_class_layout *layout = labels ? qy_labels_classes(labels) : NULL;
    const size_t each = layout ? (size_t)(layout->outer * layout->inner) : 0;
    int32_t *classes;
    QY_NEW(classes, arena, each, err);
    for (int64_t sample = 0; layout && sample < count; sample++) {
        QY_TRY(qy_labels_read_classes(labels, &sample, 1, classes, err));
        *hash = qy_hash(*hash, classes, each * sizeof *classes);
    }
    return QY_OK;
}

static qy_status hash_labels(const qy_fit *fit, qy_arena *arena, uint64_t *hash, qy_error *err) {
    qy_labels *labels = fit->job.labels;
    if (!labels || qy_labels_classes(labels))
        return qy_hash_classes(labels, fit->samples.count, arena, hash, err);
    for (int i = 0; i < fit->job.model->outputs.count; i++) {
        const size_t each = qy_value_count(fit->job.model->outputs.at[i].value);
        float *values;
        QY_NEW(values, arena, each, err);
        for (int64_t k = 0; qy_labels_cover(labels, i) && k < fit->samples.count; k++) {
            QY_TRY(qy_labels_read_values(labels, i, &k, 1, values, err));
            *hash = qy_hash(*hash, values, each * sizeof *values);
        }
    }
    return QY_OK;
}

// Where the model was cut, and which of its outputs are fed back.
static uint64_t hash_ports(const qy_job *job) {
    uint64_t hash = qy_hash(0, job->feedback, (size_t)job->n_feedback * sizeof *job->feedback);
    for (int i = 0; i < job->model->outputs.count; i++)
        hash = qy_hash(hash, job->model->outputs.at[i].name,
                       strlen(job->model->outputs.at[i].name) + 1);
    return hash;
}

static json_t *digest(uint64_t hash) {
    return hash ? json_sprintf("%016" PRIx64, hash) : json_string("none");
}

static json_t *whole(int64_t number) { return json_sprintf("%" PRId64, number); }

qy_status qy_identify(const qy_schedule *s, qy_arena *arena, json_t **out, qy_error *err) {
    static const char *const efforts[] = {"", "fast", "normal", "best"};
    static const char *const calibrators[] = {"default", "minmax", "percentile", "mse", "entropy"};
    static const char *const losses[] = {"default", "distill", "ce", "mse"};
    static const char *const optimizers[] = {"", "sgd", "adamw"};
    static const char *const norms[] = {"", "train", "freeze", "fold"};
    static const char *const ranges[] = {"", "ema", "learn", "fixed"};
    const qy_job *job = &s->fit->job;
    const qy_fit_options *o = &job->options;
    const qy_widths widths = qy_rules_widths(job->rules);
    const qy_rules_source rules = qy_rules_source_of(job->rules);
    uint64_t data = QY_HASH_SEED, labels = job->labels ? QY_HASH_SEED : 0, model = 0;
    QY_TRY(hash_samples(s->fit, arena, &data, err));
    QY_TRY(hash_labels(s->fit, arena, &labels, err));
    const qy_bytes file = qy_graph_metadata(job->model, QY_SOURCE_HASH);
    if (file.data) memcpy(&model, file.data, sizeof model);
    const struct {
        const char *name;
        json_t *value;
    } facts[] = {
        {"model", digest(model)},
        {"outputs", digest(hash_ports(job))},
        {"target", rules.target ? digest(rules.target) : json_string(qy_rules_target(job->rules))},
        {"recipe", digest(rules.recipe)},
        {"bits", json_sprintf("w%da%d", widths.weights, widths.activations)},
        {"block-size", whole(rules.block_size)},
        {"goal", json_string(job->goal ? job->goal : "none")},
        {"cache-bits", whole(o->cache_bits)},
        {"data", digest(data)},
        {"labels", digest(labels)},
        {"bn", json_string(norms[o->norm])},
        {"keep", o->keep == QY_KEEP_LAST ? json_string("last")
                 : job->metric           ? json_sprintf("best by %s", job->metric->name)
                                         : json_string("best")},
        {"batch", whole(s->batch)},
        {"steps", whole(s->steps)},
        {"seed", json_sprintf("%" PRIu64, o->seed)},
        {"shuffle", json_string(o->no_shuffle ? "no" : "yes")},
        {"lr", o->has_rate ? json_sprintf("%.9g", o->rate) : json_string("default")},
        {"optimizer", json_string(optimizers[o->optimizer])},
        {"loss", json_string(losses[o->loss])},
        {"ranges", json_string(ranges[o->ranges])},
        {"flip", json_string(o->flip ? "yes" : "no")},
        {"shift", whole(o->shift)},
        {"effort", json_string(efforts[o->effort])},
        {"calibrator", json_string(calibrators[o->calibrator])},
        {"samples", whole(s->fit->samples.n_calibration)},
        {"rotation", whole(job->rotates)},
        {"without", whole(o->without)},
        {"precision", json_string(o->only_f32 ? "f32" : "auto")},
    };
    *out = json_object();
    bool failed = false;
    for (size_t i = 0; i < QY_COUNT(facts); i++)
        failed |= json_object_set_new(*out, facts[i].name, facts[i].value) != 0;
    QY_TRY(qy_keep_json(arena, *out, err));
    return failed ? qy_no_memory(err) : QY_OK;
}

int64_t qy_identity_number(json_t *identity, const char *name) {
    const char *digits = json_string_value(json_object_get(identity, name));
    return digits ? strtoll(digits, NULL, 10) : 0;
}

static void mention(char list[static 160], const char *name, const json_t *value) {
    const size_t used = strlen(list);
    snprintf(list + used, 160 - used, "%s%s=%s", used ? ", " : "", name,
             json_is_string(value) ? json_string_value(value) : "?");
}

qy_status qy_identity_check(json_t *saved, json_t *ours, qy_error *err) {
    const bool is_longer = qy_identity_number(ours, "steps") > qy_identity_number(saved, "steps");
    char theirs[160] = "", own[160] = "";
    const char *name;
    json_t *now;
    json_object_foreach(ours, name, now) {
        const json_t *then = json_object_get(saved, name);
        if (!then || json_equal(then, now) || (is_longer && strcmp(name, "steps") == 0)) continue;
        mention(theirs, name, then);
        mention(own, name, now);
    }
    if (!*own) return QY_OK;
    return qy_fail(err, QY_INVALID_DATA,
                   "is of another run: it has %s where this one has %s; repeat that run's command "
                   "on its files, or choose another folder",
                   theirs, own);
}
