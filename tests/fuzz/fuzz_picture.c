// JPEG and PNG pictures, resized and cropped.
#include "support/consume.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    consume_data("picture.png", bytes, size);
    return 0;
}
