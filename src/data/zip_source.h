// Lets libzip read from a store.
#pragma once

#include <zip.h>

#include "data/storage.h"

typedef struct {
    qy_storage store;
    int64_t position;
    int64_t last_read; // where the latest read began
    zip_error_t error;
} qy_zip_cursor;

// NULL when memory runs out. The cursor must outlast the source.
zip_source_t *qy_zip_source(qy_zip_cursor *cursor);
