// All that release 0.1 did and that its checkpoints depend on. Nothing here may follow the planner.
//
// A file is a header, lines of name=value, three sections and a CRC-32. It has no names or counts:
//
//   fitted   each parameter, in the order of the nodes; a `range` for each group; amax for each
//            scale of each encoding; a flag for each value, if it was equalized
//   trainer  the step; mean, square (AdamW only) and one step size for each weight, bias, gamma and
//            beta; four moments for each group; two for each scale
//   record   a `history`, and the fitted section of the best step
//
// The parameters are found by making that release's float graph again, which the file's hashes of
// the weights and biases confirm. The other counts then follow from the records and the sections'
// sizes, with a check to spare. Ranges are given to today's groups only if the file's hash of its
// plan proves them to be the same groups.
#include "train/checkpoint_v1.h"

#include <string.h>
#include <zlib.h>

#include "graph/builder.h"
#include "passes/decompose.h"
#include "passes/passes.h"
#include "train/identity.h"

// A rewrite that comes to move parameters which it once left alone needs a new name.
static const char rewrites[] =
    "drop-identity drop-idle-view drop-idle-expand drop-idle-tile drop-idle-cast drop-lone-concat "
    "drop-whole-slice drop-empty-pad drop-plus-zero drop-minus-zero drop-times-one drop-over-one "
    "cancel-squeeze cancel-unsqueeze find-depth-to-space merge-views matmul-to-linear join-padding "
    "join-add join-sub join-mul join-div divide-by-multiplying hoist-over-squeeze merge-clips "
    "find-leaky-relu find-prelu find-hard-sigmoid find-gated-activation find-softmax add-mask-last "
    "shorten-affine-chain join-next-layer host-affine find-assignment find-group-norm "
    "join-group-scale join-group-bias find-norm-as-quotient find-norm-as-product "
    "find-norm-expanded join-norm-scale join-norm-bias merge-transposes sink-through-elementwise "
    "sink-through-concat sink-through-pad sink-through-slice sink-through-mean sink-through-sum "
    "sink-through-max permute-shape";

enum { FITTED, TRAINER, RECORD, SECTIONS };

typedef struct {
    char magic[8];
    uint32_t version, identity_size;
    uint64_t sizes[SECTIONS];
} header;

typedef struct {
    float lo, hi, scale;
    int32_t zero;
} range;

// Three losses, the best step and the number of points; then 138 points of four numbers.
enum { SUMMARY_SIZE = 5 * 8, CURVE_SIZE = 138 * 4 * 8, HISTORY_SIZE = SUMMARY_SIZE + CURVE_SIZE };

// The file.

bool qy_is_version_1(qy_bytes bytes) {
    return bytes.size >= sizeof(header) + 4 && memcmp(bytes.data, "QUANTRYC", 8) == 0;
}

// Those lines that are hashes mean something else in later versions, so they get a "v1 ".
static qy_status read_identity(const char *text, size_t size, qy_checkpoint *c, qy_error *err) {
    static const char hashes[] = ",model,target and recipe,data,labels,biases,classes,";
    c->identity = json_object();
    QY_TRY(qy_keep_json(c->arena, c->identity, err));
    char *copy = qy_strndup(c->arena, text, size), *rest = NULL;
    if (!copy) return qy_no_memory(err);
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *value = strchr(line, '='), name[64];
        if (!value) continue;
        *value++ = '\0';
        snprintf(name, sizeof name, ",%s,", line);
        snprintf(name, sizeof name, "%s%s", strstr(hashes, name) ? "v1 " : "", line);
        if (json_object_set_new_nocheck(c->identity, name, json_string_nocheck(value)) != 0)
            return qy_no_memory(err);
    }
    return QY_OK;
}

qy_status qy_version_1_open(qy_bytes bytes, qy_checkpoint *out, qy_error *err) {
    header head;
    uint32_t crc;
    const size_t size = bytes.size - sizeof crc;
    memcpy(&head, bytes.data, sizeof head);
    memcpy(&crc, bytes.data + size, sizeof crc);
    bool sound = crc == crc32_z(0, bytes.data, size) && head.version == 1;
    uint64_t total = sizeof head + head.identity_size;
    for (int i = 0; i < SECTIONS; total += head.sizes[i++]) sound &= head.sizes[i] <= size;
    if (!sound || total != size || head.sizes[RECORD] != HISTORY_SIZE + head.sizes[FITTED])
        return qy_fail(err, QY_INVALID_DATA, "is cut or damaged; remove it to start afresh");
    out->version_1 = bytes;
    out->rewrites = rewrites;
    return read_identity((const char *)bytes.data + sizeof head, head.identity_size, out, err);
}

// The float graph of then.

typedef struct {
    const qy_node *node;
    const qy_value *operands[2]; // weight and bias, before BatchNorm was folded or a bias added
} hashed_layer;

typedef struct {
    const qy_value *value;
    size_t at, moments_at; // in the two sections; the second is 0 for a BatchNorm's statistics
    bool is_weight;
} parameter;

typedef struct {
    qy_checkpoint *c;
    qy_fit *fit;
    qy_error *err;
    qy_bytes sections[SECTIONS];
    int moments; // for each element

    qy_graph *graph;
    qy_labeller keys;
    QY_LIST(hashed_layer) layers;
    bool *unrolled, *absent; // by node id: part of a recurrent layer; not a layer in the file
    bool *carried;           // by node id: that release left it outside its graph

    QY_LIST(parameter) parameters;
    size_t n_groups, n_scales;
    size_t ranges_at, amax_at, flags_at;       // in the fitted section
    size_t range_moments_at, scale_moments_at; // in the trainer's
    qy_store latest, best;
} reader;

static bool is_layer(const qy_node *node) {
    const qy_op *op = node->op;
    return (op == &qy_op_conv || op == &qy_op_conv_transpose || op == &qy_op_linear) &&
           qy_is_constant(node->in[1]);
}

static int end_of_parameters(const qy_node *node) {
    return is_layer(node) || node->op == &qy_op_batch_norm ? node->n_in : 0;
}

static bool gained_a_bias(const qy_node *node) {
    const qy_use *next = qy_sole_use(node->out[0]);
    return is_layer(node) && !node->in[2] &&
           (node->op != &qy_op_linear || node->in[0]->shape.rank == 2) &&
           !(next && next->node->op == &qy_op_batch_norm);
}

// Only weights stayed shared.
static qy_status own_parameters(reader *r) {
    qy_builder b = qy_builder_make(r->graph, r->err);
    for (qy_node *node = r->graph->first; node && b.status == QY_OK; node = node->next) {
        for (int i = is_layer(node) ? 2 : 1; i < end_of_parameters(node); i++) {
            const qy_value *shared = node->in[i];
            if (!qy_is_constant(shared) || qy_sole_use(shared)) continue;
            qy_value *own = qy_constant(&b, shared->dtype, shared->shape, shared->data);
            qy_set_name(&b, own, shared->name);
            qy_set_operand(node, i, own);
        }
        if (r->fit->job.options.effort != QY_EFFORT_FAST && gained_a_bias(node))
            qy_set_operand(node, 2,
                           qy_constant(&b, QY_F32, QY_SHAPE(node->in[1]->shape.dim[0]), NULL));
    }
    QY_TRY(b.status);
    return qy_graph_tidy(r->graph, r->err);
}

static bool could_unroll(const void *context, const qy_node *node) {
    enum { LENGTHS = 4 };
    (void)context;
    return (node->op == &qy_op_lstm || node->op == &qy_op_gru) && !node->in[LENGTHS];
}

// Whether its target had a recurrent layer unrolled is not recorded, so here all of them are.
static qy_status unroll(reader *r) {
    qy_arena *arena = r->c->arena;
    QY_LIST(const qy_node *) before = {0};
    for (const qy_node *node = r->graph->first; node; node = node->next)
        if (end_of_parameters(node)) QY_PUSH(before, arena, r->err, node);
    QY_TRY(qy_decompose(r->graph, could_unroll, NULL, r->err));
    QY_NEW(r->unrolled, arena, r->graph->nodes.count, r->err);
    QY_NEW(r->absent, arena, r->graph->nodes.count, r->err);
    memset(r->unrolled, true, (size_t)r->graph->nodes.count);
    for (int i = 0; i < before.count; i++) r->unrolled[before.at[i]->id] = false;
    return QY_OK;
}

static qy_status find_carried(reader *r) {
    QY_NEW(r->carried, r->c->arena, r->graph->nodes.count, r->err);
    for (const qy_node *node = r->graph->first; node; node = node->next) {
        r->carried[node->id] = node->op == &qy_op_top_k || node->op == &qy_op_grid_sample;
        for (int i = 0; i < node->n_in; i++)
            if (node->in[i] && node->in[i]->producer)
                r->carried[node->id] |= r->carried[node->in[i]->producer->id];
    }
    return QY_OK;
}

static qy_status remake_graph(reader *r) {
    qy_error *err = r->err;
    const bool folds = r->fit->job.options.norm == QY_NORM_FOLD;
    QY_TRY(qy_graph_copy_into(r->fit->job.model, r->c->arena, &r->graph, err));
    for (const qy_node *node = r->graph->first; node; node = node->next)
        if (is_layer(node))
            QY_PUSH(r->layers, r->c->arena, err, (hashed_layer){node, {node->in[1], node->in[2]}});
    if (folds) QY_TRY(qy_fold_batch_norms(r->graph, err));
    QY_TRY(qy_host_batch_norms(r->graph, err));
    if (folds) QY_TRY(qy_fold_batch_norms(r->graph, err));
    QY_TRY(own_parameters(r));
    QY_TRY(unroll(r));
    QY_TRY(find_carried(r));
    r->keys = (qy_labeller){r->c->arena, .hashes = true};
    return qy_label_parameters(&r->keys, r->graph, err);
}

// Where things lie.

// Equalization and training change a weight's magnitudes, but few of its signs. Of unrelated
// numbers, half would agree.
static bool resembles(const reader *r, const qy_value *weight, size_t at) {
    const qy_bytes fitted = r->sections[FITTED];
    if (at + qy_sample_size(weight) > fitted.size) return false;
    double agreeing = 0, all = 0;
    for (size_t i = 0; i < qy_value_count(weight); i++) {
        const float source = ((const float *)weight->data)[i];
        float trained;
        memcpy(&trained, fitted.data + at + i * sizeof trained, sizeof trained);
        all += fabsf(source);
        if ((trained < 0) == (source < 0)) agreeing += fabsf(source);
    }
    return agreeing >= 0.8 * all;
}

// Which layers of the graph to look for in the file. The last finds files in which only some
// recurrent layers were unrolled, or for which a rewrite made fewer layers than it now does.
typedef enum { NOT_UNROLLED, ALL, THOSE_THAT_RESEMBLE, N_GUESSES } guess;

static qy_status place_parameters(reader *r, guess layers) {
    bool *listed;
    QY_NEW(listed, r->c->arena, r->graph->values.count, r->err);
    size_t at = 0, moments_at = sizeof(int64_t);
    r->parameters.count = 0;
    for (const qy_node *node = r->graph->first; node; node = node->next) {
        bool *absent = &r->absent[node->id];
        *absent = r->carried[node->id] || (layers == NOT_UNROLLED && r->unrolled[node->id]);
        if (!*absent && layers == THOSE_THAT_RESEMBLE && is_layer(node) && !listed[node->in[1]->id])
            *absent = !resembles(r, node->in[1], at);
        for (int i = 1; !*absent && i < end_of_parameters(node); i++) {
            const qy_value *value = node->in[i];
            if (!qy_is_constant(value) || listed[value->id]) continue;
            listed[value->id] = true;
            QY_PUSH(r->parameters, r->c->arena, r->err,
                    (parameter){value, at, i <= 2 ? moments_at : 0, i == 1 && is_layer(node)});
            at += qy_sample_size(value);
            if (i <= 2) moments_at += (size_t)r->moments * qy_sample_size(value) + sizeof(float);
        }
    }
    r->ranges_at = at;
    r->range_moments_at = moments_at;
    return QY_OK;
}

static range range_at(const reader *r, size_t group) {
    range found;
    memcpy(&found, r->sections[FITTED].data + r->ranges_at + group * sizeof found, sizeof found);
    return found;
}

// No weight or amax but 0 passes for a zero point: it would be denormal, or no number.
static bool is_range(range x) {
    return x.lo <= 0 && x.hi >= 0 && isnormal(x.scale) && x.scale > 0 && x.zero >= INT16_MIN &&
           x.zero <= UINT16_MAX;
}

// With `n_groups` ranges, the trainer's section tells the number of scales. What is then left of
// the fitted section must be flags, and more of them than there are parameters and groups.
static bool counts_agree(reader *r) {
    const qy_bytes fitted = r->sections[FITTED];
    r->scale_moments_at = r->range_moments_at + r->n_groups * 4 * sizeof(float);
    if (r->scale_moments_at > r->sections[TRAINER].size) return false;
    const size_t rest = r->sections[TRAINER].size - r->scale_moments_at;
    r->n_scales = rest / (2 * sizeof(float));
    r->amax_at = r->ranges_at + r->n_groups * sizeof(range);
    r->flags_at = r->amax_at + r->n_scales * sizeof(float);
    bool agree = rest % (2 * sizeof(float)) == 0 &&
                 r->flags_at + r->n_groups + (size_t)r->parameters.count <= fitted.size;
    for (size_t i = r->flags_at; agree && i < fitted.size; i++) agree = fitted.data[i] <= 1;
    for (size_t i = r->amax_at; agree && i < r->flags_at; i += sizeof(float))
        agree = fitted.data[i + 3] <= 0x80; // no amax is negative
    return agree;
}

static bool place_the_rest(reader *r) {
    r->n_groups = 0;
    while (r->ranges_at + (r->n_groups + 1) * sizeof(range) <= r->sections[FITTED].size &&
           is_range(range_at(r, r->n_groups)))
        r->n_groups++;
    return counts_agree(r);
}

// Hashes.

static bool has_hash(const reader *r, const char *name, uint64_t hash) {
    const char *saved = json_string_value(json_object_get(r->c->identity, name));
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, hash);
    return !saved || strcmp(saved, digits) == 0;
}

static bool has_layers(const reader *r) {
    uint64_t hashes[2] = {QY_HASH_SEED, QY_HASH_SEED};
    for (int i = 0; i < r->layers.count; i++) {
        const hashed_layer *layer = &r->layers.at[i];
        for (int k = 0; k < 2 && !r->absent[layer->node->id]; k++)
            if (qy_is_constant(layer->operands[k]))
                hashes[k] = qy_hash(hashes[k], layer->operands[k]->data,
                                    qy_sample_size(layer->operands[k]));
    }
    return has_hash(r, "v1 model", hashes[0]) && has_hash(r, "v1 biases", hashes[1]);
}

static qy_status refuse(const reader *r, const char *what) {
    return qy_fail(r->err, QY_INVALID_DATA,
                   "is of another run: it has %s; repeat that run's command on its files, or "
                   "choose another folder",
                   what);
}

// The file knows the count, the last sample and the first 64 labels. A streaming model's sample
// includes its state, whose last bits depend on the kernels, so that one can only be doubted.
static qy_status check_data(const reader *r) {
    qy_fit *fit = r->fit;
    const qy_graph *model = fit->job.model;
    const int64_t count = fit->samples.count;
    void **inputs;
    QY_NEW(inputs, r->c->arena, model->inputs.count, r->err);
    for (int i = 0; i < model->inputs.count; i++)
        if (!(inputs[i] = qy_alloc(r->c->arena, qy_sample_size(model->inputs.at[i].value), 1)))
            return qy_no_memory(r->err);
    QY_TRY(qy_source_read(&fit->samples.source, &(int64_t){count - 1}, 1, inputs, r->err));
    uint64_t data = qy_hash(QY_HASH_SEED, &count, sizeof count), classes = QY_HASH_SEED;
    for (int i = 0; i < model->inputs.count; i++)
        data = qy_hash(data, inputs[i], qy_sample_size(model->inputs.at[i].value));
    QY_TRY(qy_hash_classes(fit->job.labels, QY_MIN(count, 64), r->c->arena, &classes, r->err));
    const char *labels = json_string_value(json_object_get(r->c->identity, "v1 labels"));
    if ((labels && strcmp(labels, fit->job.labels ? "yes" : "no") != 0) ||
        !has_hash(r, "v1 classes", classes))
        return refuse(r, "other labels");
    if (has_hash(r, "v1 data", data)) return QY_OK;
    if (fit->job.n_feedback == 0) return refuse(r, "other data");
    return qy_warn(fit->job.warnings, r->err,
                   "the checkpoint is of version 1, and cannot confirm that the data is the same");
}

// Whether a rule fixes the group at another scale than the file has.
static bool is_refixed(const reader *r, int index) {
    const qy_group *group = &r->fit->plan->groups.at[index];
    const bool follows = group->lead.below != 0 || group->lead.above != 0;
    return group->fixed && !follows && group->members[0]->source == QY_SAMPLED &&
           group->qparams.scale != range_at(r, (size_t)index).scale;
}

// Whether the file's plan was today's but for signed codes in place of unsigned ones or the other
// way round, which each range's zero point shows, and, with `freed`, for ranges that are now fixed.
static bool has_plan(const reader *r, bool freed) {
    const qy_plan *plan = r->fit->plan;
    uint64_t hash = QY_HASH_SEED;
    size_t scales = 0;
    if (r->n_groups != (size_t)plan->groups.count) return false;
    for (int i = 0; i < plan->groups.count; i++) {
        const qy_group *g = &plan->groups.at[i];
        const range saved = range_at(r, (size_t)i);
        const double half = ldexp(1, g->format.bits - 1);
        const int32_t zero = qy_choose_qparams(&g->format, saved.lo, saved.hi).zero;
        const int32_t shift = (int32_t)(half * rint((saved.zero - zero) / half));
        const int32_t facts[] = {g->format.lo + shift, g->format.hi + shift, g->format.symmetric,
                                 g->fixed && !(freed && is_refixed(r, i)), g->n_members};
        hash = qy_hash(hash, facts, sizeof facts);
    }
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_encoding *e = &plan->encodings.at[i];
        const int64_t facts[] = {e->format.lo, e->format.hi, e->period, e->blocks};
        scales += e->n_scales;
        hash = qy_hash(hash, facts, sizeof facts);
    }
    return scales == r->n_scales && has_hash(r, "v1 target and recipe", hash);
}

// Keys.

// Pieces of one key, such as the scales of a weight with several uses, are joined as in any store.
static qy_status add(reader *r, int section, const char *kind, qy_label label, size_t at,
                     size_t size) {
    const qy_span span = {kind, label, (void *)(r->sections[section].data + at), size};
    QY_TRY(qy_store_add(&r->latest, r->c->arena, span, r->err));
    if (section != FITTED) return QY_OK;
    const qy_span best = {kind, label, (void *)(r->sections[RECORD].data + HISTORY_SIZE + at),
                          size};
    return qy_store_add(&r->best, r->c->arena, best, r->err);
}

static qy_status add_parameter(reader *r, const parameter *p) {
    const qy_label label = r->keys.parameters[p->value->id];
    const size_t size = qy_sample_size(p->value), at = p->moments_at;
    QY_TRY(add(r, FITTED, "param", label, p->at, size));
    if (at == 0) return QY_OK;
    QY_TRY(add(r, TRAINER, "mean", label, at, size));
    if (r->moments == 2) QY_TRY(add(r, TRAINER, "square", label, at + size, size));
    return add(r, TRAINER, "step_size", label, at + (size_t)r->moments * size, sizeof(float));
}

static qy_status add_ranges(reader *r) {
    for (size_t i = 0; i < r->n_groups; i++) {
        const qy_label label = r->fit->keys.groups[i];
        QY_TRY(add(r, FITTED, "range", label, r->ranges_at + i * sizeof(range), 2 * sizeof(float)));
        QY_TRY(add(r, TRAINER, "range_moments", label, r->range_moments_at + i * 4 * sizeof(float),
                   4 * sizeof(float)));
    }
    return QY_OK;
}

// Which of the file's weights an encoding has, or -1. Of equal ones, that at `next` is preferred.
static int weight_of(const reader *r, const qy_encoding *e, int next) {
    const uint64_t origin = r->fit->keys.parameters[e->layer->in[1]->id].origin;
    int found = -1;
    for (int i = 0, index = 0; i < r->parameters.count && (found < 0 || index <= next); i++) {
        const parameter *p = &r->parameters.at[i];
        if (p->is_weight && r->keys.parameters[p->value->id].origin == origin) found = index;
        index += p->is_weight;
    }
    return found;
}

// Under another plan: whether today's has all the file's weights, in order, with as many scales.
static bool scales_line_up(const reader *r) {
    const qy_plan *plan = r->fit->plan;
    size_t scales = 0;
    int next = 0;
    for (int i = 0; i < plan->encodings.count; i++) {
        const int index = weight_of(r, &plan->encodings.at[i], next);
        if (index > next) return false;
        next += index == next;
        if (index >= 0) scales += plan->encodings.at[i].n_scales;
    }
    for (int i = 0; i < r->parameters.count; i++) next -= r->parameters.at[i].is_weight;
    return next == 0 && scales == r->n_scales;
}

static qy_status add_scales(reader *r) {
    const qy_plan *plan = r->fit->plan;
    size_t at = 0;
    for (int i = 0; i < plan->encodings.count; i++) {
        const qy_encoding *e = &plan->encodings.at[i];
        if (weight_of(r, e, 0) < 0) continue;
        const qy_label label = r->fit->keys.parameters[e->layer->in[1]->id];
        const size_t size = e->n_scales * sizeof(float);
        QY_TRY(add(r, FITTED, "amax", label, r->amax_at + at, size));
        QY_TRY(add(r, TRAINER, "amax_moments", label, r->scale_moments_at + 2 * at, 2 * size));
        at += size;
    }
    return QY_OK;
}

static qy_status add_all(reader *r) {
    const bool same = has_plan(r, false), same_groups = same || has_plan(r, true);
    for (size_t i = 0; same_groups && i < r->n_groups; i++) {
        if (!is_refixed(r, (int)i)) continue;
        if (same && qy_rules_source_of(r->fit->job.rules).fixes_ranges)
            return refuse(r, "another range than the recipe gives");
        r->c->replanned = true;
    }
    r->c->replanned |= !same_groups;
    for (int i = 0; i < r->parameters.count; i++) QY_TRY(add_parameter(r, &r->parameters.at[i]));
    if (same_groups) QY_TRY(add_ranges(r));
    if (same_groups || scales_line_up(r)) QY_TRY(add_scales(r));
    qy_label tensors = r->fit->keys.tensors;
    tensors.origin += !same_groups;
    QY_TRY(
        add(r, FITTED, "equalized", tensors, r->flags_at, r->sections[FITTED].size - r->flags_at));
    QY_TRY(add(r, TRAINER, "run", (qy_label){"step"}, 0, sizeof(int64_t)));
    QY_TRY(add(r, RECORD, "run", (qy_label){"summary"}, 0, SUMMARY_SIZE));
    QY_TRY(add(r, RECORD, "run", (qy_label){"curve"}, SUMMARY_SIZE, CURVE_SIZE));
    r->c->arrays.count = 0;
    QY_TRY(qy_checkpoint_add(r->c, "", &r->latest, NULL, r->err));
    return qy_checkpoint_add(r->c, "best/", &r->best, NULL, r->err);
}

qy_status qy_version_1_list(qy_checkpoint *c, qy_fit *fit, qy_error *err) {
    reader r = {c, fit, err, .moments = fit->job.options.optimizer == QY_OPTIMIZER_ADAMW ? 2 : 1};
    header head;
    memcpy(&head, c->version_1.data, sizeof head);
    const uint8_t *at = c->version_1.data + sizeof head + head.identity_size;
    for (int i = 0; i < SECTIONS; at += head.sizes[i++])
        r.sections[i] = (qy_bytes){at, head.sizes[i]};
    QY_TRY(check_data(&r));
    QY_TRY(remake_graph(&r));
    for (guess layers = 0; layers < N_GUESSES; layers++) {
        QY_TRY(place_parameters(&r, layers));
        if (place_the_rest(&r) && has_layers(&r)) return add_all(&r);
    }
    return refuse(&r, "another model");
}
