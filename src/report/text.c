// A report as a terminal shows it: one function for each paragraph, which prints nothing where the
// report has nothing to say. Warnings are not here, since they go to standard error.
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "report/harmless.h"
#include "report/report.h"
#include "report/table.h"
#include "score/noise.h"

#define MOST_LISTED 6 // in a summary, of anything that a model can have thousands of

typedef struct {
    char text[32];
} quantity;

static void line(qy_buffer *out, const char *format, ...) QY_PRINTF(2);
static void line(qy_buffer *out, const char *format, ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    qy_mend_line(text);
    qy_buffer_printf(out, "%s\n", text);
}

static void new_paragraph(qy_buffer *out) {
    if (out->size > 0) qy_buffer_printf(out, "\n");
}

static const char *plural(double count) { return count == 1 ? "" : "s"; }

static quantity metric(double x, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    size_t prefix = 0;
    while (x >= 999.5 && prefix + 1 < QY_COUNT(prefixes)) {
        x /= 1000;
        prefix++;
    }
    quantity q;
    snprintf(q.text, sizeof q.text, "%.3g%s%s%s", x, unit[0] ? " " : "", prefixes[prefix], unit);
    return q;
}

static quantity measure(double x, int decimals, const char *unit) {
    quantity q = {""};
    if (!isnan(x)) snprintf(q.text, sizeof q.text, "%.*f%s", decimals, x, unit);
    return q;
}

static quantity decibels(double db) {
    return db >= QY_EXACT_DB ? (quantity){"exact"} : measure(db, 1, " dB");
}

// Never rounds a part up to the whole.
static quantity share(double part, double whole) {
    return measure(whole > 0 ? floor(1000 * part / whole) / 10 : 100, 1, "%");
}

static quantity numbered(const char *prefix, int index) {
    quantity q = {""};
    if (index >= 0) snprintf(q.text, sizeof q.text, "%s%d", prefix, index);
    return q;
}

static void print_targets(const qy_report *report, qy_buffer *out) {
    qy_table table = qy_table_make("ll", out->allocator);
    for (int i = 0; i < report->targets.count; i++) {
        const qy_target_row *target = &report->targets.at[i];
        if (target->text)
            qy_buffer_printf(out, "%s", target->text);
        else
            QY_CELLS(&table, target->name, target->summary);
    }
    qy_table_finish(&table, out);
}

static void print_title(const qy_report *report, qy_buffer *out) {
    if (!report->target) return;
    const char *name = report->title ? report->title : report->model;
    const char *note = report->target_by_default ? " (--target names another device)" : "";
    if (report->bits)
        line(out, "%s for %s, %s%s", name, report->target, report->bits, note);
    else
        line(out, "%s on %s%s", name, report->target, note);
}

static void add_port(qy_table *table, const char *kind, const qy_port_row *port) {
    char grid[80] = "";
    if (port->type)
        snprintf(grid, sizeof grid, "%s, scale %.9g, zero point %" PRId32, port->type,
                 (double)port->step.scale, port->step.zero);
    QY_CELLS(table, kind, port->name, port->shape, grid);
}

static void print_ports(const qy_report *report, qy_buffer *out) {
    if (!report->lists_nodes) return;
    new_paragraph(out);
    qy_table table = qy_table_make("llll", out->allocator);
    for (int i = 0; i < report->inputs.count; i++) add_port(&table, "input", &report->inputs.at[i]);
    for (int i = 0; i < report->outputs.count; i++)
        add_port(&table, "output", &report->outputs.at[i]);
    qy_table_finish(&table, out);
}

static void print_nodes(const qy_report *report, qy_buffer *out) {
    if (!report->lists_nodes) return;
    new_paragraph(out);
    qy_table table = qy_table_make("rlllllrl", out->allocator);
    QY_CELLS(&table, "unit", "node", "op", "weights", "result", "range", "MACs", "runs on");
    for (int i = 0; i < report->nodes.count; i++) {
        const qy_node_row *row = &report->nodes.at[i];
        const bool continues = i > 0 && row[-1].unit == row->unit;
        qy_cell(&table, "%s", numbered("", continues ? -1 : row->unit).text);
        qy_cell(&table, "%s", row->info.name);
        qy_cell(&table, "%s", row->info.op);
        qy_cell(&table, "%s", row->weights);
        qy_cell(&table, "%s%s", row->type, row->type[0] ? row->shape : "");
        qy_cell(&table, "%s", numbered("g", row->group).text);
        qy_cell(&table, "%s", row->info.macs ? metric((double)row->info.macs, "").text : "");
        const char *place = row->info.partition < 0 ? report->host : report->device;
        if (row->info.partition < 0 || row->folded)
            qy_cell(&table, "%s: %s", place, row->info.reason);
        else
            qy_cell(&table, "%s%s", place, row->info.reason[0] ? "*" : "");
    }
    qy_table_finish(&table, out);
}

static void print_groups(const qy_report *report, qy_buffer *out) {
    if (!report->lists_nodes || report->groups.count == 0) return;
    new_paragraph(out);
    qy_table table = qy_table_make("llrrl", out->allocator);
    QY_CELLS(&table, "range", "type", "scale", "zero", "tensors");
    for (int i = 0; i < report->groups.count; i++) {
        const qy_group_row *group = &report->groups.at[i];
        qy_cell(&table, "g%d", i);
        qy_cell(&table, "%s", group->type);
        if (group->has_step) {
            qy_cell(&table, "%.6g", (double)group->step.scale);
            qy_cell(&table, "%" PRId32, group->step.zero);
        } else {
            qy_cell(&table, "from data");
            qy_cell(&table, "%s", "");
        }
        qy_cell(&table, "%s", group->members.count > 0 ? group->members.at[0] : "");
        for (int m = 1; m < group->members.count; m++) QY_CELLS(&table, [4] = group->members.at[m]);
    }
    qy_table_finish(&table, out);
}

static void print_layers(const qy_report *report, qy_buffer *out) {
    if (!report->lists_layers || report->layers.count == 0) return;
    new_paragraph(out);
    qy_table table = qy_table_make("llrrr", out->allocator);
    QY_CELLS(&table, "tensor", "type", "least", "most", "SQNR so far");
    for (int i = 0; i < report->layers.count; i++) {
        const qy_layer_profile *layer = &report->layers.at[i];
        qy_cell(&table, "%s", layer->value->name);
        qy_cell(&table, "%s", qy_type_text(&layer->value->grid->format).text);
        qy_cell(&table, "%.4g", (double)layer->lo);
        qy_cell(&table, "%.4g", (double)layer->hi);
        qy_cell(&table, "%s", decibels(layer->sqnr_db).text);
    }
    qy_table_finish(&table, out);
}

static bool is_worse(const qy_port_row *a, const qy_port_row *b) {
    return a->sqnr_db < b->sqnr_db || (a->sqnr_db == b->sqnr_db && a < b);
}

// The worst few, from the worst up.
static void add_output_scores(const qy_report *report, qy_table *table) {
    const qy_port_row *listed = NULL;
    for (int n = 0; report->outputs.count > 1 && n < MOST_LISTED; n++) {
        const qy_port_row *next = NULL;
        for (int i = 0; i < report->outputs.count; i++) {
            const qy_port_row *output = &report->outputs.at[i];
            if ((!listed || is_worse(listed, output)) && (!next || is_worse(output, next)))
                next = output;
        }
        if (!next) return;
        qy_cell(table, "  %s", next->name);
        qy_cell(table, "%s", "");
        qy_cell(table, "%s", decibels(next->sqnr_db).text);
        qy_cell(table, "%s",
                next->sqnr_db < report->figures[QY_SQNR_DB] ? "a state, left out" : "");
        listed = next;
    }
}

static quantity in_unit(double x, const char *unit) {
    if (strcmp(unit, "%") == 0) return measure(100 * x, 2, "%");
    if (strcmp(unit, "dB") == 0) return measure(x, 2, " dB");
    quantity q = {""};
    if (!isnan(x)) snprintf(q.text, sizeof q.text, "%#.5g", x);
    return q;
}

static void add_metric(const qy_metric_row *row, qy_table *table) {
    if (!row->name) return;
    const qy_metric_score *score = &row->score;
    char note[64] = "";
    if (score->against_float)
        snprintf(note, sizeof note, "against the float model");
    else if (!isnan(score->drop))
        snprintf(note, sizeof note, "%+.3g%s%s",
                 (row->lower_is_better ? score->drop : -score->drop) + 0.0,
                 strlen(row->points) > 1 ? " " : "", row->points);
    QY_CELLS(table, row->title,
             score->against_float ? "" : in_unit(score->float_value, row->unit).text,
             in_unit(score->value, row->unit).text, note);
    if (score->head) QY_CELLS(table, "  outputs read as", "", score->head, "--head names another");
    if (!isnan(score->kl_divergence))
        QY_CELLS(table, "KL divergence", "", in_unit(score->kl_divergence, "").text,
                 "nats for each token");
}

static void print_scores(const qy_report *report, qy_buffer *out) {
    const double *f = report->figures;
    if (isnan(f[QY_WEIGHT_BYTES])) return;
    const bool compares = !isnan(f[QY_FLOAT_WEIGHT_BYTES]);
    new_paragraph(out);
    qy_table table = qy_table_make("lrrl", out->allocator);
    if (compares)
        QY_CELLS(&table, "", "float",
                 report->quantized || report->bits ? "quantized" : "this model");
    add_metric(&report->metric, &table);
    if (!isnan(f[QY_ACCURACY])) {
        qy_cell(&table, "accuracy");
        qy_cell(&table, "%s", measure(100 * f[QY_FLOAT_ACCURACY], 2, "%").text);
        qy_cell(&table, "%s", measure(100 * f[QY_ACCURACY], 2, "%").text);
        if (compares)
            qy_cell(&table, "%+.2f points", 100 * (f[QY_ACCURACY] - f[QY_FLOAT_ACCURACY]));
        else
            qy_cell(&table, "%s", "");
    }
    if (!isnan(f[QY_AGREEMENT]))
        QY_CELLS(&table, "same top class", "", measure(100 * f[QY_AGREEMENT], 2, "%").text);
    if (!isnan(f[QY_SQNR_DB])) {
        QY_CELLS(&table, "SQNR", "", decibels(f[QY_SQNR_DB]).text,
                 report->outputs.count > 1 ? "of the worst output" : "");
        add_output_scores(report, &table);
    }
    const double ratio = f[QY_FLOAT_WEIGHT_BYTES] / f[QY_WEIGHT_BYTES];
    QY_CELLS(&table, "size of weights", compares ? metric(f[QY_FLOAT_WEIGHT_BYTES], "B").text : "",
             metric(f[QY_WEIGHT_BYTES], "B").text,
             ratio > 1.05 ? measure(ratio, 1, " times smaller").text : "");
    qy_table_finish(&table, out);
}

static void print_method(const qy_report *report, qy_buffer *out) {
    const double *f = report->figures;
    if (!report->scored_on) return;
    new_paragraph(out);
    const char *fairness = report->bits ? " that were not fitted" : "";
    if (report->cross_validated)
        fairness = ", by a second fit that left them out; the written model is calibrated on all";
    if (report->scored_on_fitted)
        fairness = ", the data that was fitted; --eval gives a fair score";
    line(out, "Scored on %.0f sample%s of %s%s.", f[QY_SAMPLES], plural(f[QY_SAMPLES]),
         report->scored_on, fairness);
    if (isnan(f[QY_STEPS])) return;
    qy_buffer_printf(out, "Trained for %.0f step%s", f[QY_STEPS], plural(f[QY_STEPS]));
    if (!isnan(f[QY_STEP_MS])) qy_buffer_printf(out, " of %.1f ms", f[QY_STEP_MS]);
    if (f[QY_RANKS] > 1) qy_buffer_printf(out, " on %.0f ranks", f[QY_RANKS]);
    if (f[QY_KEPT_STEP] == 0 && f[QY_STEPS] > 0)
        qy_buffer_printf(out, "; none improved on the calibrated model, which was kept");
    else if (f[QY_KEPT_STEP] < f[QY_STEPS])
        qy_buffer_printf(out, "; kept the best model, from step %.0f", f[QY_KEPT_STEP]);
    qy_buffer_printf(out, ".\n");
}

// With mixed widths, how many layers and nodes have each.
static void print_widths(const qy_report *report, qy_buffer *out) {
    if (!report->has_goal && !report->widened) return;
    int weights[QY_MAX_BITS + 1] = {0}, results[QY_MAX_BITS + 1] = {0};
    for (int i = 0; i < report->nodes.count; i++) {
        weights[QY_MIN(report->nodes.at[i].weight_bits, QY_MAX_BITS)]++;
        results[QY_MIN(report->nodes.at[i].result_bits, QY_MAX_BITS)]++;
    }
    new_paragraph(out);
    if (report->has_goal)
        line(out, "The goal was %s, with these widths:", report->goal_met ? "met" : "not met");
    else
        line(out, "--widen auto chose these widths:");
    qy_table table = qy_table_make("rrr", out->allocator);
    QY_CELLS(&table, "bits", "weights", "activations");
    for (int bits = 1; bits <= QY_MAX_BITS; bits++)
        if (weights[bits] || results[bits])
            QY_CELLS(&table, numbered("", bits).text, numbered("", weights[bits]).text,
                     numbered("", results[bits]).text);
    qy_table_finish(&table, out);
}

static bool is_in_float(const qy_node_row *row) { return row->in_float; }
static bool is_carried(const qy_node_row *row) { return row->carried; }
static bool is_quantized_on_host(const qy_node_row *row) {
    return row->info.partition < 0 && !row->in_float && !row->carried && !row->folded &&
           !row->on_shapes;
}

static bool has_caveat(const qy_node_row *row) {
    return row->info.partition >= 0 && !row->folded && !row->in_float && row->info.reason[0];
}

static int count_nodes(const qy_report *report, bool (*chosen)(const qy_node_row *)) {
    int count = 0;
    for (int i = 0; i < report->nodes.count; i++) count += chosen(&report->nodes.at[i]);
    return count;
}

// A line for each distinct reason, with the first node that has it.
static void print_chosen_nodes(const qy_report *report, const char *heading,
                               bool (*chosen)(const qy_node_row *), qy_buffer *out) {
    const qy_node_info *first[MOST_LISTED];
    int others[MOST_LISTED] = {0}, reasons = 0, count = 0, unlisted = 0;
    for (int i = 0; i < report->nodes.count; i++) {
        if (!chosen(&report->nodes.at[i])) continue;
        const qy_node_info *node = &report->nodes.at[i].info;
        int r = 0;
        while (r < reasons && strcmp(first[r]->reason, node->reason) != 0) r++;
        if (r < reasons)
            others[r]++;
        else if (reasons < MOST_LISTED)
            first[reasons++] = node;
        else
            unlisted++;
        count++;
    }
    if (count == 0) return;
    line(out, "%s, %d node%s:", heading, count, plural(count));
    for (int r = 0; r < reasons; r++)
        line(out, "  %s (%s)%s%s: %s", first[r]->name, first[r]->op,
             numbered(" and ", others[r] ? others[r] : -1).text, others[r] ? " more" : "",
             first[r]->reason);
    if (unlisted > 0)
        line(out, "  and %d for other reasons, which `quantry inspect --json` lists", unlisted);
}

static void print_partitions(const qy_report *report, qy_buffer *out) {
    qy_table table = qy_table_make("lrrr", out->allocator);
    for (int i = 0; i < report->partitions.count; i++) {
        const qy_partition_row *partition = &report->partitions.at[i];
        qy_cell(&table, "partition %d", i);
        qy_cell(&table, "%d node%s", partition->n_nodes, plural(partition->n_nodes));
        qy_cell(&table, "%s MACs", metric((double)partition->macs, "").text);
        qy_cell(&table, "%s", share((double)partition->macs, report->figures[QY_MACS]).text);
    }
    qy_table_finish(&table, out);
}

static void print_placement(const qy_report *report, qy_buffer *out) {
    const double *f = report->figures;
    if (!report->target) return;
    new_paragraph(out);
    const int partitions = report->partitions.count;
    if (partitions == 0)
        line(out, "Nothing runs on the %s.", report->device);
    else
        line(out, "On the %s: %s of %s multiply-accumulates, in %d partition%s.", report->device,
             share(f[QY_NPU_MACS], f[QY_MACS]).text, metric(f[QY_MACS], "").text, partitions,
             plural(partitions));
    if (report->lists_nodes && partitions > 1) print_partitions(report, out);
    if (report->lists_nodes) print_chosen_nodes(report, "* With a caveat", has_caveat, out);
    char on_host[64];
    snprintf(on_host, sizeof on_host, "Quantized, but on the %s", report->host);
    print_chosen_nodes(report, on_host, is_quantized_on_host, out);
    print_chosen_nodes(report, "Left in float", is_in_float, out);
    print_chosen_nodes(report, "Carried through as they are", is_carried, out);
    if (count_nodes(report, is_in_float) + count_nodes(report, is_carried) == 0)
        line(out, "Nothing is left in float.");
}

// PyTorch's users know a layer by its module, not by the name that export gave it. A name that
// starts with a slash is the module's path already.
static const char *module_of(const qy_report *report, const char *node) {
    for (int i = 0; node[0] != '/' && i < report->nodes.count; i++) {
        const qy_node_row *row = &report->nodes.at[i];
        if (row->module && row->module[0] && strcmp(row->info.name, node) == 0) return row->module;
    }
    return NULL;
}

// Its node's, unless a costlier tensor of the same kind has taken that.
static const char *costly_name(const qy_diagnosis *diagnosis, int index) {
    const qy_costly_tensor *costly = &diagnosis->costliest.at[index];
    for (const qy_costly_tensor *above = diagnosis->costliest.at; above < costly; above++)
        if (above->is_weight == costly->is_weight && strcmp(above->node, costly->node) == 0)
            return costly->name;
    return costly->node[0] ? costly->node : costly->name;
}

static void print_costliest(const qy_report *report, qy_buffer *out) {
    if (report->diagnosis.costliest.count == 0) return;
    new_paragraph(out);
    line(out, "Costliest tensors, by the output's SQNR when only they are quantized:");
    qy_table table = qy_table_make("llrr", out->allocator);
    QY_CELLS(&table, "", "", "alone", "with those above");
    for (int i = 0; i < QY_MIN(report->diagnosis.costliest.count, MOST_LISTED); i++) {
        const qy_costly_tensor *costly = &report->diagnosis.costliest.at[i];
        const char *name = costly_name(&report->diagnosis, i);
        const char *module = module_of(report, costly->node);
        if (module)
            qy_cell(&table, "%s in %s", name, module);
        else
            qy_cell(&table, "%s", name);
        qy_cell(&table, "%d-bit %s", costly->bits, costly->is_weight ? "weights" : "activation");
        qy_cell(&table, "%s", decibels(costly->alone_db).text);
        qy_cell(&table, "%s", decibels(costly->cumulative_db).text);
    }
    qy_table_finish(&table, out);
}

static void print_advice(const qy_report *report, qy_buffer *out) {
    if (report->diagnosis.advice.count == 0) return;
    new_paragraph(out);
    line(out, "What to try next:");
    for (int i = 0; i < report->diagnosis.advice.count; i++)
        line(out, "  - %s", report->diagnosis.advice.at[i]);
}

static void print_files(const qy_report *report, qy_buffer *out) {
    if (report->files.count > 0) new_paragraph(out);
    for (int i = 0; i < report->files.count; i++) {
        const qy_file_row *file = &report->files.at[i];
        line(out, "Wrote %s (%s).", file->path, metric((double)file->size, "B").text);
    }
}

qy_status qy_render_text(const qy_report *report, qy_buffer *out, qy_error *err) {
    static void (*const paragraphs[])(const qy_report *, qy_buffer *) = {
        print_targets,   print_title,  print_ports,  print_nodes,  print_groups,
        print_layers,    print_scores, print_method, print_widths, print_placement,
        print_costliest, print_advice, print_files,
    };
    for (size_t i = 0; i < QY_COUNT(paragraphs); i++) paragraphs[i](report, out);
    return qy_buffer_status(out, err);
}
