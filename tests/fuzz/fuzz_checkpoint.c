// The checkpoint reader. The checksum is put right first, or nothing behind it would be reached.
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "train/checkpoint.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *file = malloc(size + 4), room[8];
    if (!file) return 0;
    const uint32_t crc = (uint32_t)crc32_z(0, data, size);
    memcpy(file, data, size);
    memcpy(file + size, &crc, sizeof crc);
    const qy_store state = {{&(qy_span){room, sizeof room}, 1, 1}, sizeof room};
    const qy_checkpoint checkpoint = {.identity = "batch=4\nseed=0\n",
                                      .sections = {&state, &state, &state}};
    qy_error err;
    qy_checkpoint_read(&checkpoint, (qy_bytes){file, size + 4}, &err);
    free(file);
    return 0;
}
