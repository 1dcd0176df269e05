"""Writes seeds for the data fuzzer into the folder given as the argument."""

import gzip
import struct
import sys
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
x = np.arange(48).reshape(4, 2, 2, 3)
labels = np.array([2, 0, 1, 1])

np.save(folder / "floats.npy", x.astype(np.float32))
np.save(folder / "column_major.npy", np.asfortranarray(x.astype(">f8")))
np.save(folder / "one_hot.npy", np.eye(3, dtype=bool)[labels])
np.savez(folder / "named.npz", x=x[:, 0].astype(np.float16), y=labels, names=["a", "b"])
np.savez_compressed(folder / "unnamed.npz", x.astype(np.uint8))
idx = struct.pack(">HBB3I", 0, 8, 3, 4, 2, 3) + bytes(range(24))
sheet = '\ufeffTitle\r\n\r\nid;a;"b\nc";label\r\n1;1.234,5;\u22122;cat\r\n2;3;TRUE;dog'
texts = {
    "idx": idx,
    "idx.gz": gzip.compress(idx),
    "plain.csv": b"1.5,2,3e4\n4,5,-6\n",
    "csv.gz": gzip.compress(b"0 0 1\n1 0 0\n0 1 0\n0 1 0\n"),
    "sheet.csv": sheet.encode(),
    "pandas.csv": b',0,1,2\n0,"1,000",0.5,1\n1,1,0,1\n',
    "indices.txt": b"2\n0\n1\n1\n",
    "names.txt": b"label\ncat\nAnkle boot\nBag\nbag\n",
    "files.txt": b"a.png 2\nb/c.jpg 0\n",
    "list.txt": b'# out\nx:=a.raw y:="b.raw"\ny:=b.raw x:=a.raw\n',
    "bare_list.txt": b"a.raw\n./a.raw\n",
}
for name, content in texts.items():
    (folder / name).write_bytes(content)
