// PyTorch's exported programs: a zip of one JSON graph of ATen operators, and raw tensors.
//
// read/ lowers each ATen operator onto ours, from tables. write/ first rewrites a copy of the graph
// until each node has one ATen counterpart, and then prints it. Nothing is ever unpickled.
#include "formats/pt2/pt2.h"

#include <string.h>

// Checkpoints are claimed too, old and new, so that the reader can say how to export them.
static bool recognise(qy_bytes bytes) {
    return pt2_is_pickle(bytes) || (bytes.size >= 4 && memcmp(bytes.data, "PK\3\4", 4) == 0);
}

bool pt2_is_pickle(qy_bytes bytes) {
    enum { PROTOCOL_MARK = 0x80 };
    return bytes.size >= 8 && bytes.data[0] == PROTOCOL_MARK && bytes.data[1] >= 2 &&
           bytes.data[1] <= 5 && memcmp(bytes.data + 4, "TFL3", 4) != 0;
}

const qy_file_format qy_pt2_format = {
    .name = "pt2",
    .extension = ".pt2",
    .recognise = recognise,
    .read = pt2_read,
    .write = pt2_write,
    .operator_at = pt2_operator_at,
};
