// Labels that name their classes, or the files that they are for.
#pragma once

#include "data/series.h"

// Gives the number of each class that `data->labels` names, for a model with `classes` of them.
qy_status qy_number_classes(const qy_data *data, int64_t classes, qy_warnings *warnings,
                            qy_arena *arena, int64_t **out, qy_error *err);

// Gives the row of `data` for each row of `samples`; or NULL, unless both know their files.
qy_status qy_find_rows_by_file(const qy_data *data, const qy_series *samples, qy_arena *arena,
                               int64_t **out, qy_error *err);
