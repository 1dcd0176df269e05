// Sparse constants, as MediaPipe's models have them.
#pragma once

#include "formats/tflite/flat.h"
#include "formats/tflite/model.h"

// Replaces the tensor's data, which holds the elements that `sparsity` lists, with all elements.
qy_status qy_tfl_densify(qy_flat_table sparsity, qy_tfl_tensor *tensor, qy_arena *arena,
                         qy_error *err);
