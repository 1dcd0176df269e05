"""Writes checkpoints, less their checksums, as docs/training.md lays them out."""

import struct
import sys
from pathlib import Path

for name, identity in {"whole": b"batch=4\nseed=0\n", "older": b"batch=4\n"}.items():
    header = b"QUANTRYC" + struct.pack("<IIQQQ", 1, len(identity), 8, 8, 8)
    Path(sys.argv[1], name).write_bytes(header + identity + bytes(24))
