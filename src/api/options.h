// The options of all commands. One table gives each its name, help, parser and place in
// qy_task_options, so the command line, its manual and completion, and the bindings cannot
// disagree.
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

// The defaults are zeros, but for the goal's NANs.
typedef struct {
    qy_origin model, against, data, labels, eval, eval_labels;
    qy_strings files, formats, outputs;
    qy_state_options states;
    qy_shape_options shapes;
    const char *report, *title, *dump, *save_recipe;
    enum { QY_IO_DEFAULT, QY_IO_INT, QY_IO_FLOAT } io;
    bool no_labels, layers;
    qy_rules_request rules;
    qy_preprocess preprocess;
    qy_fit_options fit;
    qy_goal goal;
} qy_task_options;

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

// One value on its way into the settings.
typedef struct {
    const qy_option *option;
    const char *text; // in `arena`
    qy_task_options *settings;
    void *field;
    qy_arena *arena;
    qy_error *err;
} qy_parse;

struct qy_option {
    qy_option_info info;
    unsigned commands;
    qy_status (*parse)(const qy_parse *p);
    size_t offset, size;          // of its field
    double least, most;           // of a number; `least` is also what the first choice is stored as
    unsigned required_by;         // commands
    const char *needs, *excludes; // other options
};

#define QY_MAX_OPTIONS 80

// Ends in a row without a name. Commands that mean different things by a name have a row each.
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
qy_status qy_parse_scale(const qy_parse *p);
qy_status qy_parse_mean(const qy_parse *p);
qy_status qy_parse_std(const qy_parse *p);
qy_status qy_parse_resize(const qy_parse *p);
qy_status qy_parse_crop(const qy_parse *p);
qy_status qy_parse_state(const qy_parse *p);
qy_status qy_parse_shape(const qy_parse *p);
