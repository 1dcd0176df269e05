// A model's own scaler, spectrogram or box decoding does little work, on numbers that no one grid
// suits. Where the model's ports are float anyway, such an end may stay float.
#pragma once

#include "search/search.h"

// Adds to `out` a choice of float for each node of an end that causes most of a large error, and
// says so. If the ports must be integers, it only says what would help.
qy_status qy_choose_float_ends(const qy_job *job, bool has_float_ports, bool widens,
                               qy_search_result *out, qy_error *err);
