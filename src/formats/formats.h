// Model files. A reader lowers a file into the graph and a writer lowers out of it; nothing else
// knows a format. Messages name the node; callers add the file.
#pragma once

#include "base/buffer.h"
#include "base/warnings.h"
#include "target/host.h"

typedef struct {
    const char *path; // where weights beside the model are looked for; NULL for bytes in memory
    qy_blob *file;    // optional: the mapping that the bytes lie in, where constants may then stay
    // Optional. Called once the inputs are added, before any node, to set their symbolic sizes.
    qy_status (*shape_inputs)(void *context, qy_graph *graph, qy_error *err);
    // Optional: whether the data has samples of this tensor. The results of a node that cannot be
    // run then become inputs, so that what follows it can.
    bool (*has_samples)(void *context, const char *tensor);
    void *context;
    // Optional: the caller will cut the graph at these tensors, so what follows them need not load.
    const char *const *outputs;
    int n_outputs;
    uint64_t *hash; // optional: continued over the weights that lie in other files
    qy_warnings *warnings;
} qy_read_options;

// Of the ports that have a grid.
typedef enum { QY_PORTS_CODES, QY_PORTS_FLOAT, QY_PORTS_UINT8 } qy_port_type;

typedef struct {
    const char *path;           // the file's name, which some formats repeat inside
    qy_port_type ports;         // .tflite
    qy_missing_kernels missing; // .tflite
    unsigned dialect;           // .pt2: see qy_rules_dialect
    qy_warnings *warnings;
    qy_buffer *beside;   // optional: for weights that the file cannot hold; see qy_draft_attach
    size_t largest_file; // past this they go there; 0 for the format's own limit
} qy_write_options;

typedef struct qy_file_format {
    const char *name;                  // also names the format's rules, if it has any
    const char *extension;             // with its dot
    bool (*recognise)(qy_bytes bytes); // NULL, like `read`, for a format that is only written
    // Fills an empty graph, which will not need `bytes`. A quantized file gives a frozen model.
    qy_status (*read)(qy_bytes bytes, const qy_read_options *options, qy_graph *graph,
                      qy_error *err);
    // Takes a float or a frozen model. Writing an unfitted one tells, before any training, whether
    // the format can express it.
    qy_status (*write)(const qy_graph *graph, const qy_write_options *options, qy_buffer *out,
                       qy_error *err);
    // Optional, for a format that defines its own arithmetic: the `bit_exact` graph of what `write`
    // gives for a frozen model, with the inputs and outputs of `graph`, for scoring.
    qy_status (*as_written)(const qy_graph *graph, const qy_write_options *options, qy_graph **out,
                            qy_error *err);
    // Optional, for docs/operators.md: entry `index` of the operators that `read` takes, or NULL
    // past the last. `*op` is what it becomes, or NULL if that is several.
    const char *(*operator_at)(size_t index, const qy_op **op);
    // Optional: a second file that is written beside each one, under its own extension.
    const struct qy_file_format *companion;
} qy_file_format;

extern const qy_file_format qy_onnx_format, qy_pt2_format, qy_tflite_format, qy_c_array_format,
    qy_encodings_format;

// By the path's extension.
qy_status qy_format_for_output(const char *path, const qy_file_format **out, qy_error *err);
// Where the companion of an output goes, in `arena`; NULL if its format has none.
qy_status qy_companion_path(const char *path, qy_arena *arena, const char **out, qy_error *err);

// Reads a model in whichever format it is. Without `shape_inputs`, symbolic sizes other than the
// batch are tried at a few common values.
qy_status qy_read_model(qy_bytes bytes, const qy_read_options *options, qy_allocator allocator,
                        qy_graph **out, qy_error *err);
