// Arrays (.npy, .npz and idx), tables, labels and lists of files, gzipped or not.
#include "support/consume.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    consume_data("samples", bytes, size);
    return 0;
}
