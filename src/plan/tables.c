// Embedding tables are weights: which width and scales each has, and how it is frozen.
//
// A table that is as wide as its lookup's result lies on that grid, and so costs no second
// rounding. Any other has an encoding: its own, or that of the output layer that it is tied to.
// Devices gather on one grid, so a table with several scales is frozen as two lookups,
//
//     gather(codes, indices) * gather(scales, indices)
//
// and its scales are whole multiples of one unit, which makes a table of bytes of them too.
#include "passes/compose.h"
#include "plan/draft.h"

enum { USUAL_BITS = 8, SCALE_LEVELS = 255 };

// Widths.

static void set_weight_bits(const qy_draft_plan *draft, const qy_node *node, int bits) {
    qy_settings *settings = &draft->nodes[node->id].settings;
    const qy_widths widths = {bits, settings->widths.activations};
    if (bits != settings->widths.weights)
        *settings = qy_settings_at(draft->request->rules, node, widths);
}

static const qy_node *output_layer(const qy_draft_plan *draft, const qy_value *table) {
    for (const qy_use *use = table->uses; use; use = use->next)
        if (use->operand == 1 && qy_is_layer(use->node) &&
            (draft->nodes[use->node->id].integer || draft->nodes[use->node->id].is_dynamic))
            return use->node;
    return NULL;
}

// A tied pair has the width that a rule gives either of them, and otherwise the table's.
static void choose_widths(const qy_draft_plan *draft, const qy_node *lookup) {
    const qy_settings *own = &draft->nodes[lookup->id].settings;
    const qy_node *layer = output_layer(draft, lookup->in[0]);
    qy_settings *tied = layer ? &draft->nodes[layer->id].settings : NULL;
    if (tied && tied->weights_chosen && !own->weights_chosen)
        set_weight_bits(draft, lookup, tied->widths.weights);
    else if (!own->weights_chosen)
        set_weight_bits(draft, lookup, QY_MAX(own->widths.weights, USUAL_BITS));
    if (!tied) return;
    const qy_widths wanted = {own->widths.weights, tied->widths.activations};
    if (!tied->weights_chosen && qy_rules_offer(draft->request->rules, wanted))
        set_weight_bits(draft, layer, wanted.weights);
    if (tied->widths.weights >= USUAL_BITS && !tied->granularity)
        tied->granularity = QY_PER_CHANNEL;
}

void qy_find_tables(const qy_draft_plan *draft) {
    for (const qy_node *node = draft->graph->first; node; node = node->next) {
        qy_node_draft *d = &draft->nodes[node->id];
        const bool takes_codes = d->integer || d->among_floats || d->settings.scales_rows;
        d->is_table = takes_codes && !d->settings.keep_float && qy_is_lookup(node);
        if (d->is_table) choose_widths(draft, node);
    }
}

// Encodings.

static qy_granularity granularity_of(const qy_encoding *e) {
    return e->blocks > 1 ? QY_PER_BLOCK : e->period > 1 ? QY_PER_CHANNEL : QY_PER_TENSOR;
}

static bool suits(const qy_encoding *e, const qy_value *table, const qy_settings *settings) {
    return qy_encoded_weight(e) == table && e->format.bits == settings->widths.weights &&
           !e->norm && e->block_levels == 0 && e->row % e->run == 0 &&
           (!settings->granularity || settings->granularity == granularity_of(e));
}

static qy_encoding *find_encoding(qy_plan *plan, const qy_value *table,
                                  const qy_settings *settings) {
    for (int i = 0; i < plan->encodings.count; i++)
        if (suits(&plan->encodings.at[i], table, settings)) return &plan->encodings.at[i];
    for (int i = 0; i < plan->tables.count; i++) {
        qy_encoding *e = plan->tables.at[i].encoding;
        if (e && suits(e, table, settings)) return e;
    }
    return NULL;
}

// The lookups of codes and scales take blocks on any device, but they pay only below 8 bits.
static qy_status make_encoding(qy_plan *plan, qy_node *lookup, qy_settings settings,
                               qy_encoding **out, qy_error *err) {
    const bool tiles =
        settings.block_size && lookup->in[0]->shape.dim[1] % settings.block_size == 0;
    if (!tiles || (settings.widths.weights >= USUAL_BITS && !settings.granularity))
        settings.block_size = 0;
    if (settings.finest == QY_PER_CHANNEL) settings.finest = QY_PER_BLOCK;
    settings.block_levels = 0;
    QY_NEW(*out, &plan->graph->arena, 1, err);
    QY_TRY(qy_encoding_make(lookup, NULL, &settings, &plan->graph->arena, *out, err));
    (*out)->input_group = -1;
    return QY_OK;
}

qy_status qy_add_table(qy_plan *plan, qy_node *lookup, const qy_settings *settings, qy_error *err) {
    qy_embedding table = {lookup, find_encoding(plan, lookup->in[0], settings),
                          settings->scales_rows, settings->share == QY_SHARE_ALWAYS};
    const int result = plan->group_of[lookup->out[0]->id];
    const bool on_results_grid = result >= 0 && settings->granularity <= QY_PER_TENSOR &&
                                 plan->groups.at[result].format.bits <= settings->widths.weights;
    if (!table.encoding && !on_results_grid)
        QY_TRY(make_encoding(plan, lookup, *settings, &table.encoding, err));
    if (table.encoding && table.encoding->n_scales > 1 && !table.scales_rows)
        table.encoding->scale_levels = SCALE_LEVELS;
    if (table.encoding) qy_encoding_update(plan, table.encoding);
    QY_PUSH(plan->tables, &plan->graph->arena, err, table);
    return QY_OK;
}

const qy_embedding *qy_table_of(const qy_plan *plan, const qy_node *lookup) {
    for (int i = 0; i < plan->tables.count; i++)
        if (plan->tables.at[i].lookup == lookup) return &plan->tables.at[i];
    return NULL;
}

// Freezing.

typedef struct {
    qy_builder b;
    const qy_node *lookup;
    const qy_grid *result; // NULL if it is float
} speller;

static void name_next(speller *s, const char *suffix) {
    s->b.name = qy_sprintf(&s->b.graph->arena, "%s/%s", s->lookup->name, suffix);
    if (!s->b.name) qy_builder_note(&s->b, qy_no_memory(s->b.err));
}

static qy_value *on(speller *s, qy_value *x, const qy_format *format, qy_qparams step) {
    return qy_on_grid(&s->b, x, &(qy_grid){*format, -1, .count = 1, .qparams = &step});
}

// Bytes whose codes stand for `lowest` steps and up, in the result's type: nothing is rounded.
static qy_value *as_operand(speller *s, qy_value *x, int lowest) {
    if (!x || s->b.status != QY_OK) return NULL;
    if (!s->result) return QY_NODE(&s->b, requantize, x);
    const qy_grid *from = x->grid;
    const int bits = QY_MAX(s->result->format.bits, from->format.bits);
    const bool is_signed = s->result->format.lo < 0;
    const bool centred = lowest < 0 || (bits > from->format.bits && s->result->format.symmetric);
    const qy_format format = qy_format_make(bits, is_signed, centred && is_signed, false);
    const int spare = bits - from->format.bits - (centred && lowest == 0);
    const qy_qparams step = {ldexpf(from->qparams[0].scale, -spare),
                             format.lo + (centred ? 1 << (bits - 1) : 0)};
    if (bits == from->format.bits && is_signed == (from->format.lo < 0)) return x;
    return on(s, QY_NODE(&s->b, requantize, x), &format, step);
}

// The rows' codes, as if all had the step `scale`.
static qy_value *gather_codes(speller *s, const qy_value *coded, float scale, bool shares) {
    const int bits = coded->grid->format.bits;
    const qy_format gathered = qy_format_make(QY_MAX(bits, 8), true, true, false);
    const qy_grid stored = {shares ? gathered : qy_format_make(bits, true, true, false), -1,
                            .count = 1, .qparams = &(qy_qparams){scale}};
    qy_value *codes = qy_constant_view(&s->b, coded, coded->shape, &stored);
    return on(s, qy_gather(&s->b, codes, 0, s->lookup->in[1]), &gathered, (qy_qparams){scale});
}

// The rows' scales over `widest`, as [..., 1] or, with blocks, as [..., blocks, 1].
static qy_value *gather_scales(speller *s, const qy_encoding *e, float widest) {
    const qy_shape shape =
        e->blocks > 1 ? QY_SHAPE(e->channels, e->blocks, 1) : QY_SHAPE(e->channels, 1);
    qy_value *scales = qy_constant(&s->b, QY_F32, shape, NULL);
    for (size_t i = 0; scales && i < e->n_scales; i++)
        ((float *)scales->data)[i] = e->scale[i] / widest;
    name_next(s, "scales");
    qy_set_name(&s->b, scales, s->b.name);
    const qy_format bytes = qy_format_make(8, !s->result || s->result->format.lo < 0, false, false);
    const qy_qparams step = {1.0F / SCALE_LEVELS, bytes.lo};
    scales = qy_gather(&s->b, on(s, scales, &bytes, step), 0, s->lookup->in[1]);
    return on(s, scales, &bytes, step);
}

// Keeps the axes of the indices, whatever their sizes, and reshapes the rest.
static qy_value *reshape_rows(speller *s, qy_value *x, qy_shape row) {
    if (s->b.status != QY_OK) return NULL;
    const int kept = s->lookup->in[1]->shape.rank;
    int64_t sizes[QY_MAX_RANK + 2] = {0};
    for (int i = 0; i < row.rank; i++) sizes[kept + i] = row.dim[i];
    name_next(s, "blocks");
    return qy_on_grid(&s->b, qy_reshape(&s->b, x, qy_ints(&s->b, sizes, kept + row.rank)), x->grid);
}

static qy_value *spell(speller *s, const qy_embedding *table, const qy_value *coded) {
    const qy_encoding *e = table->encoding;
    float widest = 0;
    for (size_t i = 0; i < e->n_scales; i++) widest = fmaxf(widest, e->scale[i]);
    qy_value *codes = gather_codes(s, coded, widest, table->shares_grid);
    if (codes) codes->name = qy_sprintf(&s->b.graph->arena, "%s/codes", s->lookup->name);
    if (codes && !codes->name) qy_builder_note(&s->b, qy_no_memory(s->b.err));
    name_next(s, "requantize");
    if (e->n_scales == 1) return qy_on_grid(&s->b, QY_NODE(&s->b, requantize, codes), s->result);
    codes = as_operand(s, codes, INT8_MIN);
    if (e->blocks > 1) codes = reshape_rows(s, codes, QY_SHAPE(e->blocks, e->run));
    qy_value *scales = gather_scales(s, e, widest);
    name_next(s, "scales/requantize");
    scales = as_operand(s, scales, 0);
    name_next(s, "scaled");
    qy_value *rows = qy_on_grid(&s->b, QY_NODE(&s->b, mul, codes, scales), s->result);
    return e->blocks > 1 ? reshape_rows(s, rows, QY_SHAPE(e->row)) : rows;
}

qy_status qy_freeze_table(qy_graph *frozen, const qy_embedding *table, qy_value *coded,
                          qy_error *err) {
    qy_node *lookup = frozen->nodes.at[table->lookup->id];
    qy_set_operand(lookup, 0, coded);
    if (!table->encoding || table->scales_rows) return QY_OK;
    speller s = {qy_builder_at(frozen, lookup, err), lookup, lookup->out[0]->grid};
    qy_value *rows = spell(&s, table, coded);
    QY_TRY(s.b.status);
    rows->name = lookup->out[0]->name;
    qy_replace_value(frozen, lookup->out[0], rows);
    return QY_OK;
}
