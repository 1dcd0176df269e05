"""Prints a table of accuracy: each effort, and each without one of its methods.

Models are Fashion-MNIST classifiers that take pixels / 255. They are fitted on the first 50,000
training images and scored on the other 10,000, so the test images play no part in choosing methods.
"""

import argparse
import gzip
import json
import os
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
FASHION = Path("/usr/share/datasets/fashion-mnist")
FITTED, FEW_FITTED = 50_000, 1_000
SEEDS = (0, 1, 2)

NARROW = "--target generic --bits w4a4"
LABELLED = "--labels fit_y.npy"
FEW = "--data few_x.npy --labels few_y.npy"
# Each run, and the options that take one method out of it, where that is meant to help.
RUNS = {
    "ptq --effort fast": [],
    "ptq": [],
    "ptq --bits w4a8 --effort fast": [],
    "ptq --bits w4a8": [
        "--without compensation",
        "--without scale-search",
        "--without bias-correction",
        "--without gain-correction",
    ],
    "ptq --recipe per-tensor.yaml": ["--without equalization"],
    "ptq --recipe per-tensor.yaml --bits w4a8": ["--without weight-ranges"],
    "ptq --bits w4a8 --effort best": ["--without learned-rounding"],
    f"ptq {NARROW}": ["--without clipping"],
    f"ptq {NARROW} --effort best": ["--without learned-ranges"],
    "qat --bits w4a8 --epochs 1": ["--without damping"],
    "qat --bits w4a8 --epochs 1 --bn train --keep last": ["--without reestimation"],
    f"qat {NARROW} --epochs 1 {LABELLED}": ["--ranges fixed"],
    f"qat --bits w4a8 {FEW} --keep last": ["--loss ce"],
}


def write_data(folder: Path) -> None:
    def read(name: str, header: int) -> NDArray[np.uint8]:
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes())[header:], np.uint8)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    for name, array in (("x", images), ("y", read("train-labels-idx1-ubyte.gz", 8))):
        np.save(folder / f"fit_{name}.npy", array[:FITTED])
        np.save(folder / f"few_{name}.npy", array[:FEW_FITTED])
        np.save(folder / f"score_{name}.npy", array[FITTED:])
    rule = "version: 1\nrules:\n  - {ops: [conv, linear], granularity: tensor}\n"
    (folder / "per-tensor.yaml").write_text(rule)


def measure(model: Path, run: str, seed: int, folder: Path) -> tuple[float, float]:
    """The SQNR, and the points of accuracy lost."""
    command, *options = run.split()
    quantry = Path(os.environ.get("QUANTRY", ROOT / "build/quantry")).resolve()
    line = [quantry, command, model, *options, "--seed", str(seed), "--threads", "1", "--json"]
    line += [] if "--data" in options else ["--data", "fit_x.npy"]
    line += ["--scale", "1/255", "-o", f"{abs(hash(run))}-{seed}.onnx"]
    line += ["--eval", "score_x.npy", "--eval-labels", "score_y.npy"]
    done = subprocess.run(list(map(str, line)), cwd=folder, capture_output=True, check=True)
    result = json.loads(done.stdout)
    return result["sqnr_db"], 100 * (result["float_accuracy"] - result["accuracy"])


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}"


def print_table(model: Path, folder: Path, pool: ThreadPoolExecutor) -> None:
    rows = [(run, change) for run, changes in RUNS.items() for change in ["", *changes]]
    pending = [
        [pool.submit(measure, model, f"{run} {change}", seed, folder) for seed in SEEDS]
        for run, change in rows
    ]
    print(f"\n| {model.name} | Changed by | SQNR, dB | Points lost |\n|---|---|---|---|")
    for (run, change), futures in zip(rows, pending, strict=True):
        decibels, lost = map(list, zip(*(future.result() for future in futures), strict=True))
        name = f"| | `{change}` |" if change else f"| `{run}` | |"
        print(f"{name} {spread(decibels, 1)} | {spread(lost, 2)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, default=[ROOT / "examples/fashion.onnx"])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs side by side")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        write_data(Path(scratch))
        for model in args.models:
            print_table(model.resolve(), Path(scratch), pool)


if __name__ == "__main__":
    main()
