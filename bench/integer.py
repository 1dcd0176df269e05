"""Times the integer executor beside LiteRT's reference kernels, on one thread each.

python bench/integer.py build/quantry model.tflite [samples]

Quantry's time is that of the whole `run` command; LiteRT's is that of its `invoke` calls alone.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def main(command: str, model: str, samples: str = "10000") -> None:
    litert = Interpreter(model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    (x,), y = litert.get_input_details(), litert.get_output_details()[0]
    limits = np.iinfo(x["dtype"])
    shape = int(samples), *x["shape"][1:]
    codes = np.random.default_rng(0).integers(limits.min, limits.max + 1, shape, x["dtype"])

    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "codes.npy"), Path(folder, "out.npz")
        np.save(data, codes)
        line = [command, "run", model, "--data", str(data), "--codes", "-o", str(out)]
        start = time.perf_counter()
        subprocess.run([*line, "--threads", "1"], check=True, capture_output=True)
        ours = time.perf_counter() - start
        got = np.load(out)[y["name"]]

    rows, theirs = [], 0.0
    for sample in codes:
        litert.set_tensor(x["index"], sample[None])
        start = time.perf_counter()
        litert.invoke()
        theirs += time.perf_counter() - start
        rows.append(litert.get_tensor(y["index"])[0])
    scale, zero = y["quantization"]
    want = (np.array(rows, np.float32) - np.float32(zero)) * np.float32(scale)

    print(
        f"{samples} samples: Quantry {ours:.2f} s, LiteRT {theirs:.2f} s, ratio {ours / theirs:.3f}"
    )
    print(f"{np.count_nonzero(got != want)} of {want.size} outputs differ")


if __name__ == "__main__":
    main(*sys.argv[1:])
