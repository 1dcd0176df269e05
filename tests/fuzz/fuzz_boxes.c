// Boxes, as COCO JSON and as YOLO text.
#include "support/consume.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    consume_boxes(bytes, size);
    return 0;
}
