"""Writes checkpoints of the fuzzer's one-weight model, each behind the byte that tells its kind."""

import io
import json
import struct
import sys
import zipfile
from pathlib import Path

arrays = {"range/x": "0123456789abcdef"}
manifest = json.dumps({"version": 2, "identity": {"steps": "4"}, "rewrites": "", "arrays": arrays})
whole = io.BytesIO()
with zipfile.ZipFile(whole, "w") as archive:
    archive.writestr("manifest.json", manifest)
    archive.writestr("range/x", bytes(8))

identity = b"batch=4\nseed=0\n"
fitted = struct.pack("<2f3fi3fif", 1, 0, *[-1, 1, 2 / 255, 0] * 2, 1) + bytes(4)
sections = [fitted, bytes(8 + 2 * 12 + 2 * 16 + 8), bytes(4456) + fitted]
header = b"QUANTRYC" + struct.pack("<IIQQQ", 1, len(identity), *map(len, sections))

Path(sys.argv[1], "whole").write_bytes(b"w" + whole.getvalue())
Path(sys.argv[1], "manifest").write_bytes(b"m" + manifest.encode())
Path(sys.argv[1], "version-1").write_bytes(b"1" + header + identity + b"".join(sections))
