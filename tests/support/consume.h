// Puts a file through everything that the data readers do, for the fuzzers.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Saves the bytes as `name` in a folder that also holds a.raw and b.raw, opens that file, and reads
// it as samples and as labels for a few models. Any status is fine but a bug's.
void consume_data(const char *name, const uint8_t *bytes, size_t size);
void consume_boxes(const uint8_t *bytes, size_t size);
