// A node's arguments, and the sizes that the file declares for its tensors.
#include <float.h>
#include <math.h>
#include <string.h>

#include "formats/pt2/read/reader.h"

static const json_t *unless_none(const json_t *arg) {
    const json_t *wrapped = pt2_at(arg, "as_optional_tensor");
    if (wrapped) arg = wrapped;
    return pt2_at(arg, "as_none") ? NULL : arg;
}

const json_t *pt2_arg_at(const pt2_reader *r, int position) {
    return unless_none(pt2_at(json_array_get(pt2_at(r->node, "inputs"), position), "arg"));
}

const json_t *pt2_arg(const pt2_reader *r, const char *name) {
    enum { MOST_ARGUMENTS = 16 };
    const json_t *inputs = pt2_at(r->node, "inputs");
    for (int i = 0; i < MOST_ARGUMENTS && i < (int)json_array_size(inputs); i++)
        if (strcmp(pt2_text(json_array_get(inputs, i), "name"), name) == 0) return pt2_arg_at(r, i);
    return NULL;
}

// Arguments are tagged unions, objects of one member, and they nest: {"as_sym_int": {"as_int": 2}}.
static const json_t *payload(const json_t *arg) {
    while (json_object_size(arg) == 1)
        arg = json_object_iter_value(json_object_iter((json_t *)arg));
    return arg;
}

int pt2_length(const json_t *list) { return (int)json_array_size(payload(list)); }

const json_t *pt2_item(const json_t *list, int index) {
    return unless_none(json_array_get(payload(list), index));
}

const char *pt2_name_of(const json_t *arg) {
    for (; json_object_size(arg) == 1;
         arg = json_object_iter_value(json_object_iter((json_t *)arg))) {
        const char *tag = json_object_iter_key(json_object_iter((json_t *)arg));
        if (strcmp(tag, "name") == 0 || strcmp(tag, "as_name") == 0)
            return json_string_value(pt2_at(arg, tag));
    }
    return NULL;
}

static qy_value *literal(pt2_reader *r, const json_t *arg) {
    const json_t *number = payload(arg);
    if (json_is_integer(number)) return qy_int_scalar(r->b, json_integer_value(number));
    if (json_is_boolean(number))
        return qy_constant(r->b, QY_BOOL, (qy_shape){0}, &(int64_t){json_is_true(number)});
    return qy_scalar(r->b, pt2_real_of(r, arg, 0));
}

pt2_tensor *pt2_tensor_of(pt2_reader *r, const json_t *arg) {
    if (!arg) return pt2_reject(r->b, "an argument is missing");
    const char *name = pt2_name_of(arg);
    if (!name) return pt2_fresh(r, literal(r, arg));
    pt2_tensor *tensor = qy_map_get(&r->frame->tensors, name);
    return tensor ? tensor : pt2_reject(r->b, "reads '%s', which nothing computes", name);
}

qy_value *pt2_value_of(pt2_reader *r, const json_t *arg) {
    return pt2_value(r, pt2_tensor_of(r, arg));
}

qy_value *pt2_optional(pt2_reader *r, const char *name) {
    const json_t *arg = pt2_arg(r, name);
    return arg ? pt2_value_of(r, arg) : NULL;
}

qy_value *pt2_required(pt2_reader *r, const char *name) {
    qy_value *value = pt2_optional(r, name);
    return value ? value : pt2_reject(r->b, "argument '%s' is missing", name);
}

qy_value *pt2_sizes(pt2_reader *r, const char *name) {
    const json_t *list = pt2_arg(r, name);
    const int count = pt2_length(list);
    qy_value *sizes[QY_MAX_RANK];
    if (count > QY_MAX_RANK) return pt2_refuse(r->b, "the limit is %d axes", QY_MAX_RANK);
    for (int i = 0; i < count; i++) sizes[i] = pt2_value_of(r, pt2_item(list, i));
    return qy_size_list(r->b, sizes, count);
}

static void refuse_computed(pt2_reader *r, const json_t *arg) {
    if (pt2_name_of(arg))
        (void)pt2_refuse(r->b, "'%s' must be a constant here; export with that size static",
                         pt2_name_of(arg));
    else
        (void)pt2_refuse(r->b, "an argument is not a number of the expected kind and size");
}

int64_t pt2_int_of(pt2_reader *r, const json_t *arg, int64_t fallback) {
    const json_t *number = payload(arg);
    const int64_t whole = json_integer_value(number);
    if (json_is_boolean(number)) return json_is_true(number);
    if (json_is_integer(number) && whole >= INT32_MIN && whole <= INT32_MAX) return whole;
    if (arg) refuse_computed(r, arg);
    return fallback;
}

float pt2_real_of(pt2_reader *r, const json_t *arg, float fallback) {
    const json_t *number = payload(arg);
    if (json_is_number(number)) {
        const double real = json_number_value(number);
        return fabs(real) > FLT_MAX ? (float)copysign(INFINITY, real) : (float)real;
    }
    const char *word = pt2_name_of(arg) ? NULL : json_string_value(number);
    if (word && strcmp(word, "Infinity") == 0) return INFINITY;
    if (word && strcmp(word, "-Infinity") == 0) return -INFINITY;
    if (word && strcmp(word, "NaN") == 0) return NAN;
    return arg ? (float)pt2_int_of(r, arg, 0) : fallback;
}

double pt2_double_of(pt2_reader *r, const json_t *arg, float fallback) {
    const float rounded = pt2_real_of(r, arg, fallback);
    return isfinite(rounded) && json_is_number(payload(arg)) ? json_number_value(payload(arg))
                                                             : rounded;
}

int64_t pt2_int(pt2_reader *r, const char *name, int64_t fallback) {
    return pt2_int_of(r, pt2_arg(r, name), fallback);
}

float pt2_real(pt2_reader *r, const char *name, float fallback) {
    return pt2_real_of(r, pt2_arg(r, name), fallback);
}

bool pt2_is(const pt2_reader *r, const char *name, const char *text) {
    return strcmp(pt2_text(pt2_arg(r, name), "as_string"), text) == 0;
}

// A lone number is a list of one.
static int count_numbers(const json_t *arg) {
    return json_is_array(payload(arg)) ? pt2_length(arg) : arg != NULL;
}

static int64_t number_at(pt2_reader *r, const json_t *arg, int index) {
    return pt2_int_of(r, json_is_array(payload(arg)) ? pt2_item(arg, index) : arg, 0);
}

void pt2_ints(pt2_reader *r, const char *name, int64_t *out, int count) {
    const json_t *arg = pt2_arg(r, name);
    const int given = count_numbers(arg);
    if (given > 1 && given != count)
        (void)pt2_reject(r->b, "'%s' has %d numbers where %d are needed", name, given, count);
    for (int i = 0; given > 0 && i < count; i++) out[i] = number_at(r, arg, given == 1 ? 0 : i);
}

// As in PyTorch, a scalar has axes 0 and -1.
int pt2_axis_of(pt2_reader *r, int64_t axis, int rank) {
    int resolved = 0;
    if (r->b->status == QY_OK)
        r->b->status = qy_resolve_axis(axis, QY_MAX(rank, 1), &resolved, r->b->err);
    return r->b->status == QY_OK && resolved < QY_MAX_RANK ? resolved : 0;
}

int pt2_axis(pt2_reader *r, const char *name, int64_t fallback, int rank) {
    return pt2_axis_of(r, pt2_int(r, name, fallback), rank);
}

unsigned pt2_axes(pt2_reader *r, const char *name, int rank) {
    const json_t *arg = pt2_arg(r, name);
    const unsigned all = (1U << rank) - 1;
    unsigned axes = 0;
    for (int i = 0; i < count_numbers(arg); i++)
        axes |= 1U << pt2_axis_of(r, number_at(r, arg, i), rank);
    return axes ? axes & all : all;
}

static const json_t *size_record(const json_t *declared, int axis) {
    return axis < 0 ? NULL : json_array_get(pt2_at(declared, "sizes"), axis);
}

int pt2_declared_rank(const json_t *declared) {
    return (int)QY_MIN(json_array_size(pt2_at(declared, "sizes")), QY_MAX_RANK);
}

int64_t pt2_declared_size(const json_t *declared, int axis) {
    const json_t *number = pt2_at(size_record(declared, axis), "as_int");
    const int64_t size = json_integer_value(number);
    return number && size >= 0 ? QY_MIN(size, QY_MAX_ELEMENTS + 1) : -1;
}

bool pt2_same_size(const json_t *a, int a_axis, const json_t *b, int b_axis) {
    return json_equal(size_record(a, a_axis), size_record(b, b_axis));
}

bool pt2_same_sizes(const json_t *a, const json_t *b) {
    return json_equal(pt2_at(a, "sizes"), pt2_at(b, "sizes"));
}

qy_value *pt2_size_of(pt2_reader *r, pt2_tensor *tensor, int axis) {
    const int64_t size = tensor ? pt2_declared_size(tensor->declared, axis) : -1;
    return size >= 0 ? qy_int_scalar(r->b, size) : qy_axis_size(r->b, pt2_value(r, tensor), axis);
}

qy_value *pt2_sizes_of(pt2_reader *r, pt2_tensor *tensor) {
    const qy_value *value = pt2_value(r, tensor);
    qy_value *sizes[QY_MAX_RANK];
    if (!value) return NULL;
    for (int axis = 0; axis < value->shape.rank; axis++) sizes[axis] = pt2_size_of(r, tensor, axis);
    return qy_size_list(r->b, sizes, value->shape.rank);
}
