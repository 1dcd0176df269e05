#include "graph/transposed_weight.h"

#include <string.h>

qy_shape qy_swap_transposed_weight(const qy_shape *shape, int64_t groups, size_t size,
                                   const void *from, void *to) {
    const int64_t rows = shape->dim[0] / groups, columns = shape->dim[1];
    const size_t kernel = qy_shape_span(shape, 2, shape->rank) * size;
    for (int64_t g = 0; g < groups && rows * columns > 0; g++)
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++)
                memcpy((char *)to + ((g * columns + j) * rows + i) * kernel,
                       (const char *)from + ((g * rows + i) * columns + j) * kernel, kernel);
    qy_shape swapped = *shape;
    swapped.dim[0] = columns * groups;
    swapped.dim[1] = rows;
    return swapped;
}
