// WAV and FLAC files.
#include "support/consume.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    consume_data("sound.wav", bytes, size);
    return 0;
}
