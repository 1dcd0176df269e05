// The options of all commands. One table gives each its name, help, parser and field in qy_task,
// so the command line, its manual and completion, and the bindings cannot disagree.
#pragma once

#include "quantry/quantry.h"
#include "search/search.h"

// A model or data: a path, or else something in the caller's memory.
typedef struct {
    const char *name; // for messages: the path, or a description; NULL if nothing was given
    const char *path;
    qy_bytes bytes;
    const qy_array *arrays;
    int n_arrays;
} qy_origin;

static inline bool qy_origin_given(const qy_origin *origin) { return origin->name != NULL; }

typedef struct {
    const char *output, *input;
} qy_state_option;

typedef struct {
    const char *input; // NULL for the only one
    qy_shape shape;
} qy_shape_option;

typedef QY_LIST(const char *) qy_strings;
typedef QY_LIST(qy_state_option) qy_state_options;
typedef QY_LIST(qy_shape_option) qy_shape_options;

typedef struct {
    const char *model, *output; // paths
    qy_shape_options shapes;
} qy_further_option;

typedef QY_LIST(qy_further_option) qy_further_options;

// Commands, as bits.
enum {
    QY_FOR_PTQ = 1 << 0,
    QY_FOR_QAT = 1 << 1,
    QY_FOR_EVAL = 1 << 2,
    QY_FOR_RUN = 1 << 3,
    QY_FOR_CONVERT = 1 << 4,
    QY_FOR_INSPECT = 1 << 5,
    QY_FOR_TARGETS = 1 << 6,
};

typedef struct qy_option qy_option;

// What a parser gets: the text of one option, and the field of the task to store it in.
typedef struct {
    const qy_option *option;
    const char *text; // in the task's arena
    qy_task *task;
    void *field;
    qy_error *err;
} qy_parse;

struct qy_option {
    qy_option_info info;
    unsigned commands;
    qy_status (*parse)(const qy_parse *p);
    size_t offset, size;          // of its field
    double least, most;           // a number's bounds; a choice is stored as `least` + its index
    unsigned required_by;         // QY_FOR_ bits
    const char *needs, *excludes; // names of other options
};

#define QY_MAX_OPTIONS 80

// Ends in a row without a name. An option that means different things to different commands, as
// --samples does, has a row for each meaning.
extern const qy_option qy_options[];

qy_status qy_parse_switch(const qy_parse *p);
qy_status qy_parse_choice(const qy_parse *p);
qy_status qy_parse_integer(const qy_parse *p);
qy_status qy_parse_real(const qy_parse *p);
qy_status qy_parse_text(const qy_parse *p);
qy_status qy_parse_model(const qy_parse *p);
qy_status qy_parse_data(const qy_parse *p);
qy_status qy_parse_another(const qy_parse *p);
qy_status qy_parse_names(const qy_parse *p);
qy_status qy_parse_widths(const qy_parse *p);
qy_status qy_parse_rate(const qy_parse *p);
qy_status qy_parse_size(const qy_parse *p);
qy_status qy_parse_methods(const qy_parse *p);
qy_status qy_parse_metric(const qy_parse *p);
qy_status qy_parse_scale(const qy_parse *p);
qy_status qy_parse_mean(const qy_parse *p);
qy_status qy_parse_std(const qy_parse *p);
qy_status qy_parse_resize(const qy_parse *p);
qy_status qy_parse_crop(const qy_parse *p);
qy_status qy_parse_state(const qy_parse *p);
qy_status qy_parse_further(const qy_parse *p);
qy_status qy_parse_shape(const qy_parse *p);
