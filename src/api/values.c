// Parsers for the values of options. One that fails leaves the task as it was.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "api/task.h"
#include "base/nearest.h"

#define LARGEST_PICTURE 16384

static qy_status refuse(const qy_parse *p, const char *wanted) {
    return qy_fail(p->err, QY_INVALID_ARGUMENT, "takes %s, not '%s'", wanted, p->text);
}

// Fields are booleans, enums and integers of either width.
static void store_integer(const qy_parse *p, int64_t value) {
    if (p->option->size == sizeof(bool))
        *(bool *)p->field = value;
    else if (p->option->size == sizeof(int))
        *(int *)p->field = (int)value;
    else
        *(int64_t *)p->field = value;
}

// Reads "0.5" or "1/255", and moves `text` past it.
static bool scan_real(const char **text, double *out) {
    char *end;
    *out = strtod(*text, &end);
    if (end == *text) return false;
    if (*end == '/') *out /= strtod(end + 1, &end);
    *text = end;
    return isfinite(*out);
}

static bool is_real(const char *text, double *out) { return scan_real(&text, out) && !*text; }

// Reads "224x224" or "1,3,224,224". Returns how many there are, or 0.
static int scan_sizes(const char *text, int64_t *sizes, int most) {
    for (int count = 0; count < most;) {
        char *end;
        sizes[count] = strtoll(text, &end, 10);
        if (sizes[count++] < 1) return 0;
        if (!*end) return count;
        if (!strchr("xX,", *end)) return 0;
        text = end + 1;
    }
    return 0;
}

static qy_status check_bounds(const qy_parse *p, double x) {
    const qy_option *option = p->option;
    if (x > option->most)
        return qy_fail(p->err, QY_INVALID_ARGUMENT, "can be at most %.0f, not %s", option->most,
                       p->text);
    if (x >= option->least) return QY_OK;
    return refuse(p, option->least > 0 ? "a number above 0" : "a number from 0 up");
}

qy_status qy_parse_switch(const qy_parse *p) {
    store_integer(p, true);
    return QY_OK;
}

static qy_status find_choice(const qy_parse *p, int *index) {
    char *choices = qy_strdup(&p->task->arena, p->option->info.value), *rest;
    if (!choices) return qy_no_memory(p->err);
    qy_nearest nearest = {.typed = p->text};
    *index = 0;
    for (char *choice = strtok_r(choices, "|", &rest); choice;
         choice = strtok_r(NULL, "|", &rest)) {
        if (strcasecmp(choice, p->text) == 0) return QY_OK;
        qy_nearest_offer(&nearest, choice);
        ++*index;
    }
    return qy_fail(p->err, QY_INVALID_ARGUMENT, "takes %s, not '%s'; did you mean %s?",
                   p->option->info.value, p->text, nearest.best);
}

qy_status qy_parse_choice(const qy_parse *p) {
    int index;
    QY_TRY(find_choice(p, &index));
    store_integer(p, (int64_t)p->option->least + index);
    return QY_OK;
}

qy_status qy_parse_integer(const qy_parse *p) {
    double x;
    if (!is_real(p->text, &x) || x != floor(x)) return refuse(p, "a whole number");
    QY_TRY(check_bounds(p, x));
    store_integer(p, (int64_t)x);
    return QY_OK;
}

qy_status qy_parse_real(const qy_parse *p) {
    double x;
    if (!is_real(p->text, &x)) return refuse(p, "a number");
    QY_TRY(check_bounds(p, x));
    *(double *)p->field = x;
    return QY_OK;
}

qy_status qy_parse_rate(const qy_parse *p) {
    QY_TRY(qy_parse_real(p));
    p->task->fit.has_rate = true;
    return QY_OK;
}

qy_status qy_parse_text(const qy_parse *p) {
    *(const char **)p->field = p->text;
    return QY_OK;
}

qy_status qy_parse_model(const qy_parse *p) {
    *(qy_origin *)p->field = (qy_origin){.name = p->text, .path = p->text};
    return QY_OK;
}

qy_status qy_parse_data(const qy_parse *p) { return qy_parse_model(p); }

qy_status qy_parse_another(const qy_parse *p) {
    qy_strings *list = p->field;
    int index;
    if (strchr(p->option->info.value, '|')) QY_TRY(find_choice(p, &index));
    if (!p->option->info.repeats) list->count = 0;
    QY_PUSH(*list, &p->task->arena, p->err, p->text);
    return QY_OK;
}

qy_status qy_parse_names(const qy_parse *p) {
    qy_strings *list = p->field;
    if (!p->text[strspn(p->text, ",")]) return refuse(p, "names with commas between them");
    char *names = qy_strdup(&p->task->arena, p->text), *rest;
    if (!names) return qy_no_memory(p->err);
    for (char *name = strtok_r(names, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        QY_PUSH(*list, &p->task->arena, p->err, name);
    return QY_OK;
}

qy_status qy_parse_widths(const qy_parse *p) {
    qy_widths widths;
    if (qy_widths_parse(p->text, &widths, p->err) != QY_OK)
        return refuse(p, "the widths of weights and activations, from 2 to 16, as in w4a8");
    *(qy_widths *)p->field = widths;
    return QY_OK;
}

qy_status qy_parse_size(const qy_parse *p) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},     {"B", 1},        {"k", 1e3}, {"kB", 1e3}, {"KiB", 0x1p10}, {"M", 1e6},
                 {"MB", 1e6}, {"MiB", 0x1p20}, {"G", 1e9}, {"GB", 1e9}, {"GiB", 0x1p30}};
    char *unit;
    const double number = strtod(p->text, &unit);
    for (size_t i = 0; i < QY_COUNT(units); i++) {
        const double bytes = number * units[i].bytes;
        if (strcasecmp(unit, units[i].name) != 0 || !(bytes >= 1 && bytes < 0x1p53)) continue;
        store_integer(p, (int64_t)bytes);
        return QY_OK;
    }
    return refuse(p, "a number of bytes, as in 250000, 250k or 1.5MiB");
}

qy_status qy_parse_methods(const qy_parse *p) {
    unsigned methods = 0;
    QY_TRY_AT(qy_methods_parse(p->text, &methods, p->err), p->err, "takes methods");
    *(unsigned *)p->field |= methods;
    return QY_OK;
}

qy_status qy_parse_metric(const qy_parse *p) {
    static const qy_metric_kind *const kinds[] = {
        &qy_top1,   &qy_mean_iou,   &qy_cosine,
        &qy_si_sdr, &qy_perplexity, &qy_map_of_boxes}; // in the order of the choices
    int index;
    QY_TRY(find_choice(p, &index));
    *(qy_metric *)p->field = (qy_metric){kinds[index], kinds[index]->name};
    return QY_OK;
}

qy_status qy_parse_scale(const qy_parse *p) {
    double x;
    if (!is_real(p->text, &x) || x == 0) return refuse(p, "a number other than 0, as in 1/255");
    *(double *)p->field = x;
    return QY_OK;
}

static qy_status parse_channel_stats(const qy_parse *p, bool may_be_zero, int *out_count) {
    double stats[QY_MAX_CHANNEL_STATS];
    int count = 0;
    for (const char *text = p->text;; text++) {
        if (count == QY_MAX_CHANNEL_STATS)
            return qy_fail(p->err, QY_INVALID_ARGUMENT, "takes at most %d numbers", count);
        if (!scan_real(&text, &stats[count]) || (*text && *text != ','))
            return refuse(p, "numbers with commas between them");
        if (stats[count++] == 0 && !may_be_zero) return refuse(p, "numbers other than 0");
        if (!*text) break;
    }
    memcpy(p->field, stats, (size_t)count * sizeof *stats);
    *out_count = count;
    return QY_OK;
}

qy_status qy_parse_mean(const qy_parse *p) {
    return parse_channel_stats(p, true, &p->task->preprocess.n_mean);
}

qy_status qy_parse_std(const qy_parse *p) {
    return parse_channel_stats(p, false, &p->task->preprocess.n_std);
}

qy_status qy_parse_resize(const qy_parse *p) {
    int64_t sizes[2] = {0};
    if (!scan_sizes(p->text, sizes, 2)) return refuse(p, "a size in pixels, as in 224 or 240x320");
    if (QY_MAX(sizes[0], sizes[1]) > LARGEST_PICTURE)
        return qy_fail(p->err, QY_INVALID_ARGUMENT, "can be at most %d", LARGEST_PICTURE);
    int *field = p->field;
    field[0] = (int)sizes[0];
    field[1] = (int)sizes[1];
    return QY_OK;
}

qy_status qy_parse_crop(const qy_parse *p) {
    QY_TRY(qy_parse_resize(p));
    int *field = p->field;
    if (field[1] == 0) field[1] = field[0];
    return QY_OK;
}

qy_status qy_parse_state(const qy_parse *p) {
    const char *equals = strchr(p->text, '=');
    if (!equals || equals == p->text || !equals[1])
        return refuse(p, "the names of an output and an input, as OUT=IN");
    const char *output = qy_strndup(&p->task->arena, p->text, (size_t)(equals - p->text));
    if (!output) return qy_no_memory(p->err);
    QY_PUSH(p->task->states, &p->task->arena, p->err, (qy_state_option){output, equals + 1});
    return QY_OK;
}

static qy_status add_shape(const qy_parse *p, qy_shape_options *shapes) {
    const char *equals = strrchr(p->text, '=');
    qy_shape_option given = {0};
    given.shape.rank = scan_sizes(equals ? equals + 1 : p->text, given.shape.dim, QY_MAX_RANK);
    if (given.shape.rank == 0 || qy_shape_check(&given.shape, p->err) != QY_OK)
        return refuse(p, "all the sizes of an input, as in 1x3x96x96 or image=1x3x96x96");
    if (equals) given.input = qy_strndup(&p->task->arena, p->text, (size_t)(equals - p->text));
    if (equals && !given.input) return qy_no_memory(p->err);
    QY_PUSH(*shapes, &p->task->arena, p->err, given);
    return QY_OK;
}

qy_status qy_parse_shape(const qy_parse *p) { return add_shape(p, p->field); }

qy_status qy_parse_further(const qy_parse *p) {
    char *model = qy_strdup(&p->task->arena, p->text);
    if (!model) return qy_no_memory(p->err);
    char *output = strchr(model, '='), *rest;
    if (!output || output == model || !output[1] || output[1] == ':')
        return refuse(p, "a float export and the file to write, as decode.onnx=decode.q.onnx");
    *output++ = '\0';
    qy_further_option given = {model, strtok_r(output, ":", &rest)};
    for (qy_parse part = *p; (part.text = strtok_r(NULL, ":", &rest));)
        QY_TRY(add_shape(&part, &given.shapes));
    QY_PUSH(p->task->further, &p->task->arena, p->err, given);
    p->task->fit.has_further_graphs = true;
    return QY_OK;
}
