// The matrix R is block diagonal, and each block a regular Hadamard matrix: a Kronecker power of
// (J - 2 I) / 2, of order 4. It is its own inverse, and its rows sum to 1. So it keeps a vector's
// mean as well as its length, and commutes with a LayerNorm as it does with an RMS norm, once their
// gains and offsets are out of the way. Its entries have one magnitude, so as a weight it is exact.
#include "ptq/rotation.h"

#include "passes/compose.h"
#include "ptq/fit.h"

enum { SMALLEST_BLOCK = 16 };
// Where no layer can take the rotation, one is added: after an embedding, or before a tied head.
enum { MOST_ADDED_LAYERS = 3 };

typedef struct {
    qy_graph *graph;
    bool changes; // or else it only looks
    qy_arena *scratch;
    qy_error *err;
    qy_head_choice heads;
    bool found, found_heads;
    bool *in_stream; // by the ids that values had at the start
} rotator;

// The matrix.

static int64_t block_for(int64_t size) {
    int64_t block = 1;
    while (size > 0 && size % (4 * block) == 0) block *= 4;
    return block;
}

// Rotates x, which is [count / inner][inner], along its first axis.
static void rotate(float *x, size_t count, size_t inner, int64_t block) {
    for (size_t gap = inner; gap < inner * (size_t)block; gap *= 4) {
        for (float *a = x; a < x + count; a += 4 * gap) {
#pragma omp simd
            for (size_t i = 0; i < gap; i++) {
                const float half = (a[i] + a[i + gap] + a[i + 2 * gap] + a[i + 3 * gap]) / 2;
                for (size_t k = 0; k < 4; k++) a[i + k * gap] = half - a[i + k * gap];
            }
        }
    }
}

// Layers.

static int64_t width_of(const qy_value *x) {
    return x->shape.rank ? x->shape.dim[x->shape.rank - 1] : 0;
}

static bool is_adjustable(const qy_node *node) {
    return node && node->op == &qy_op_linear && qy_is_private(node->in[1]) &&
           (!node->in[2] || qy_is_constant(node->in[2]));
}

// The layer's bias, as its own, to be written to.
static float *own_bias(qy_builder *b, qy_node *layer) {
    qy_value *bias = qy_constant(b, QY_F32, QY_SHAPE(layer->in[1]->shape.dim[0]),
                                 layer->in[2] ? layer->in[2]->data : NULL);
    if (!bias) return NULL;
    if (layer->in[2]) qy_set_name(b, bias, layer->in[2]->name);
    qy_set_operand(layer, 2, bias);
    return bias->data;
}

static void rotate_output(qy_builder *b, qy_node *layer, int64_t block) {
    const qy_value *w = layer->in[1];
    float *bias = layer->in[2] ? own_bias(b, layer) : NULL;
    rotate(w->data, qy_value_count(w), (size_t)width_of(w), block);
    if (bias) rotate(bias, (size_t)w->shape.dim[0], 1, block);
    qy_page_out(w);
}

static void rotate_input(const qy_node *layer, int64_t block) {
    rotate(layer->in[1]->data, qy_value_count(layer->in[1]), 1, block);
    qy_page_out(layer->in[1]);
}

static void mark_rotated(qy_builder *b, qy_value *x) {
    const char *name = qy_sprintf(&b->graph->arena, "%s.rotated", x->name);
    if (name) x->name = name;
    qy_builder_note(b, name ? QY_OK : qy_no_memory(b->err));
}

// Adds y = gain * (R x) + offset before a node. The two are optional.
static qy_value *add_layer(const rotator *r, qy_builder *b, const qy_node *before, qy_value *x,
                           const qy_value *gain, const qy_value *offset) {
    const int64_t n = width_of(x);
    qy_value *w = qy_constant(b, QY_F32, QY_SHAPE(n, n), NULL);
    if (!w) return NULL;
    for (int64_t c = 0; c < n; c++)
        ((float *)w->data)[c * n + c] = gain ? ((const float *)gain->data)[c] : 1;
    rotate(w->data, (size_t)(n * n), 1, block_for(n));
    const qy_node *source = x->producer ? x->producer : before;
    b->before = (qy_node *)before;
    b->scope = source->scope;
    b->name = qy_sprintf(r->scratch, "%s/rotate", source->name);
    if (!b->name) qy_builder_note(b, qy_no_memory(b->err));
    qy_value *bias = offset ? qy_constant(b, QY_F32, QY_SHAPE(n), offset->data) : NULL;
    return QY_NODE(b, linear, x, w, bias);
}

// Norms.

static qy_value *operand(const qy_node *node, int index) {
    return index < node->n_in ? node->in[index] : NULL;
}

static bool is_token_norm(const qy_node *node) {
    const int last = node->in[0]->shape.rank - 1;
    if (!qy_has_trait(node, QY_NORMALIZES) || node->op->channel_axis != -1 ||
        ((const qy_norm_attrs *)node->attrs)->axis != last)
        return false;
    for (int i = 1; i < node->n_in; i++)
        if (node->in[i] && !(qy_is_constant(node->in[i]) &&
                             (int64_t)qy_value_count(node->in[i]) == width_of(node->in[0])))
            return false;
    return true;
}

static bool feeds_only_layers(const qy_value *x) {
    for (const qy_use *use = x->uses; use; use = use->next)
        if (qy_reads_elements(use) && !(use->operand == 0 && is_adjustable(use->node)))
            return false;
    return !x->n_ports;
}

static void fold_into(qy_builder *b, qy_node *layer, const qy_value *gain, const qy_value *offset) {
    const int64_t n = width_of(layer->in[1]);
    float *w = layer->in[1]->data, *bias = offset ? own_bias(b, layer) : NULL;
    for (int64_t row = 0; row < layer->in[1]->shape.dim[0]; row++, w += n) {
        double sum = 0;
        for (int64_t c = 0; bias && c < n; c++)
            sum += (double)w[c] * ((const float *)offset->data)[c];
        for (int64_t c = 0; gain && c < n; c++) w[c] *= ((const float *)gain->data)[c];
        if (bias) bias[row] += (float)sum;
    }
    rotate_input(layer, block_for(n));
}

// The norm keeps a gain of ones and an offset of zeros, for equalization to use.
static void rotate_norm(const rotator *r, qy_builder *b, qy_node *norm) {
    qy_value *y = norm->out[0], *gain = operand(norm, 1), *offset = operand(norm, 2);
    if (feeds_only_layers(y)) {
        for (const qy_use *use = y->uses; use; use = use->next)
            if (qy_reads_elements(use)) fold_into(b, use->node, gain, offset);
    } else {
        qy_value *restored = add_layer(r, b, norm->next, y, gain, offset);
        if (!restored) return;
        restored->name = y->name;
        qy_replace_value(r->graph, y, restored);
    }
    if (gain) qy_set_operand(norm, 1, qy_filled(b, gain->shape, 1));
    if (offset) qy_set_operand(norm, 2, qy_filled(b, offset->shape, 0));
    mark_rotated(b, y);
}

// Streams: the sums that follow one another.

typedef QY_LIST(qy_node *) sums;

static bool is_residual_sum(const qy_node *node) {
    if (!node || node->op != &qy_op_add || node->out[0]->dtype != QY_F32) return false;
    for (int i = 0; i < 2; i++)
        if (node->in[i]->source != QY_SAMPLED ||
            !qy_shape_equal(&node->in[i]->shape, &node->out[0]->shape))
            return false;
    return true;
}

static qy_status join(const rotator *r, qy_node *node, sums *stream) {
    if (!is_residual_sum(node) || r->in_stream[node->out[0]->id]) return QY_OK;
    r->in_stream[node->out[0]->id] = true;
    QY_PUSH(*stream, r->scratch, r->err, node);
    return QY_OK;
}

static qy_status grow(const rotator *r, qy_node *seed, sums *stream) {
    QY_TRY(join(r, seed, stream));
    for (int i = 0; i < stream->count; i++) {
        const qy_node *sum = stream->at[i];
        for (int k = 0; k < 2; k++) QY_TRY(join(r, sum->in[k]->producer, stream));
        for (const qy_use *use = sum->out[0]->uses; use; use = use->next)
            QY_TRY(join(r, use->node, stream));
    }
    return QY_OK;
}

static bool is_written_by_layer(const qy_value *x) {
    return is_adjustable(x->producer) && qy_sole_use(x);
}

static bool is_read_by_norm(const qy_use *use) {
    return use->operand == 0 && is_token_norm(use->node);
}

static bool is_worth_rotating(const sums *stream) {
    int added = 0, folded = 0;
    for (int i = 0; i < stream->count; i++) {
        const qy_node *sum = stream->at[i];
        if (sum->out[0]->n_ports) return false;
        for (int k = 0; k < 2; k++)
            added += !is_residual_sum(sum->in[k]->producer) && !is_written_by_layer(sum->in[k]);
        for (const qy_use *use = sum->out[0]->uses; use; use = use->next) {
            if (!qy_reads_elements(use) || is_residual_sum(use->node)) continue;
            if (!is_read_by_norm(use)) return false;
            *(feeds_only_layers(use->node->out[0]) ? &folded : &added) += 1;
        }
    }
    return added <= MOST_ADDED_LAYERS && folded >= added &&
           block_for(width_of(stream->at[0]->out[0])) >= SMALLEST_BLOCK;
}

// What else reads a term of the stream goes on reading it unrotated.
static void rotate_stream(const rotator *r, qy_builder *b, const sums *stream) {
    for (int i = 0; i < stream->count && b->status == QY_OK; i++) {
        qy_node *sum = stream->at[i];
        for (int k = 0; k < 2; k++) {
            qy_value *x = sum->in[k];
            if (is_residual_sum(x->producer)) continue;
            if (is_written_by_layer(x)) {
                rotate_output(b, x->producer, block_for(width_of(x)));
                mark_rotated(b, x);
            } else {
                x = add_layer(r, b, sum, x, NULL, NULL);
                if (x) qy_set_operand(sum, k, x);
            }
        }
        for (const qy_use *use = sum->out[0]->uses; use; use = use->next)
            if (is_read_by_norm(use)) rotate_norm(r, b, use->node);
        mark_rotated(b, sum->out[0]);
    }
}

// Heads. From the layer that makes the values to the one that reads their weighted sums, every node
// must leave runs of neighbouring elements together, and treat all elements of a run alike.

static bool keeps_runs(const qy_use *use) {
    const qy_node *node = use->node;
    const int last = node->out[0]->shape.rank - 1;
    if (node->op == &qy_op_matmul) return use->operand == 1 && node->in[1]->shape.rank > 1;
    if (use->operand != 0) return false;
    if (node->op == &qy_op_expand) return width_of(node->in[0]) == width_of(node->out[0]);
    return qy_has_trait(node, QY_VIEW) ||
           (qy_has_trait(node, QY_REORDERS) &&
            qy_source_axis(node, last) == node->in[0]->shape.rank - 1);
}

// It joins new entries to a cache, or writes them into one.
static bool extends_cache(const qy_use *use) {
    return qy_picks(use->node) && !qy_has_trait(use->node, QY_REORDERS) &&
           width_of(use->node->in[use->operand]) == width_of(use->node->out[0]);
}

// A cache's ports, and what only copies to them, do not count if all heads are wanted.
static const qy_use *next_use(const rotator *r, const qy_value *x) {
    if (r->heads != QY_ALL_HEADS) return qy_sole_use(x);
    const qy_use *next = NULL;
    for (const qy_use *use = x->uses; use; use = use->next) {
        if (!qy_reads_elements(use) || (qy_picks(use->node) && !use->node->out[0]->uses)) continue;
        if (next) return NULL;
        next = use;
    }
    return next;
}

static void rotate_heads(rotator *r, qy_builder *b, qy_node *writer) {
    int64_t block = block_for(width_of(writer->out[0]));
    int products = 0;
    const qy_use *use = next_use(r, writer->out[0]);
    for (;
         use && (keeps_runs(use) || (r->heads == QY_ALL_HEADS && !products && extends_cache(use)));
         use = next_use(r, use->node->out[0])) {
        block = QY_MIN(block, block_for(width_of(use->node->out[0])));
        products += qy_has_trait(use->node, QY_PRODUCT);
    }
    if (!use || use->operand != 0 || !is_adjustable(use->node) || !products ||
        block < SMALLEST_BLOCK)
        return;
    r->found = r->found_heads = true;
    if (!r->changes) return;
    rotate_output(b, writer, block);
    rotate_input(use->node, block);
    for (const qy_node *node = writer; node != use->node; node = next_use(r, node->out[0])->node)
        if (!node->out[0]->n_ports) mark_rotated(b, node->out[0]);
}

static qy_status visit(rotator *r) {
    qy_builder b = qy_builder_make(r->graph, r->err);
    QY_NEW(r->in_stream, r->scratch, r->graph->values.count, r->err);
    for (int i = 0; i < r->graph->nodes.count && b.status == QY_OK; i++) {
        qy_node *node = r->graph->nodes.at[i];
        sums stream = {0};
        if (r->heads != QY_NO_HEADS && is_adjustable(node)) rotate_heads(r, &b, node);
        QY_TRY(grow(r, node, &stream));
        if (!stream.count || !is_worth_rotating(&stream)) continue;
        r->found = true;
        if (r->changes) rotate_stream(r, &b, &stream);
    }
    return b.status;
}

static qy_status run(rotator *r) {
    qy_arena scratch = qy_arena_make(r->graph->arena.allocator);
    r->scratch = &scratch;
    const qy_status status = visit(r);
    qy_arena_destroy(&scratch);
    r->scratch = NULL;
    return status;
}

qy_status qy_rotate(qy_graph *graph, qy_head_choice *heads, qy_error *err) {
    rotator r = {graph, true, .err = err, .heads = *heads};
    QY_TRY(run(&r));
    if (*heads == QY_UNCACHED_HEADS) *heads = r.found_heads ? QY_ALL_HEADS : QY_NO_HEADS;
    return qy_graph_tidy(graph, err);
}

qy_status qy_can_rotate(const qy_graph *graph, bool *out, qy_error *err) {
    rotator r = {(qy_graph *)graph, false, .err = err};
    const qy_status status = run(&r);
    *out = r.found;
    return status;
}
