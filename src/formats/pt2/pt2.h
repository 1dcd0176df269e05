// The two halves of the .pt2 format.
#pragma once

#include "formats/formats.h"

bool pt2_is_pickle(qy_bytes bytes);

const char *pt2_operator_at(size_t index, const qy_op **op);
qy_status pt2_read(qy_bytes bytes, const qy_read_options *options, qy_graph *graph, qy_error *err);
qy_status pt2_write(const qy_graph *graph, const qy_write_options *options, qy_buffer *out,
                    qy_error *err);
