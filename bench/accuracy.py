"""Quantizes pretrained models, by Quantry and its peers, and scores them on data that no fit saw.

python bench/accuracy.py DATA WORK [--models NAME ...] [--runs TEXT ...] [--methods]

DATA holds clones of the repositories that docs/figures.md lists. WORK keeps the exported models and
their samples. It runs in the environment of `make test-torch`, and AIMET in that of
`make test-devices`. Each fit has one thread, and its time is the CPU's, for the whole process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workloads import QUANTRY, SMOLLM2, WORKLOADS

HTP, WIDEN = "ptq --target qnn-htp", "--widen auto"
PEERS = {
    bits: [f"{peer} {bits}" for peer in ("onnxruntime", "torchao", "aimet")] for bits in (8, 4)
}
EIGHT = [*PEERS[8], f"{HTP} --effort fast", HTP]
FOUR = [*PEERS[4], f"{HTP} --bits w4a8", f"{HTP} --bits w4a8 {WIDEN}"]
BRIEF_QAT = f"qat --target qnn-htp {WIDEN} --steps 32 --batch 4"
BLOCKS = f"{HTP} --bits w4a16 --block-size 32"
ETHOS = "--target ethos-u55 --split-outputs"
RUNS = {
    "resnet18": [*EIGHT, *FOUR, f"{HTP} --bits w4a8 --effort best"],
    "efficientnet_lite0": [*EIGHT, *FOUR],
    "vit": [*PEERS[8][:2], HTP, f"{HTP} {WIDEN}", BRIEF_QAT],
    "distilbert": [*PEERS[8], HTP, f"{HTP} {WIDEN}", BRIEF_QAT],
    "whisper": [PEERS[8][0], HTP, f"{HTP} {WIDEN}"],
    "smollm2": ["torchao-blocks", f"{HTP} --bits w8a16", BLOCKS, f"{BLOCKS} --effort best"],
    "yolox": [
        *PEERS[8],
        f"{HTP} {WIDEN}",
        f"ptq {ETHOS}",
        "ptq --target ethos-u55 --io float",
        f"qat {ETHOS} --steps 200 --batch 4",
    ],
    "keyword_spotter": [*EIGHT, "ptq --target ethos-u55", *FOUR, "aimet-adaround 4"],
}
# Where --methods leaves each method out in turn.
ABLATED = {
    "resnet18": f"{HTP} --bits w4a8 --samples 64",
    "efficientnet_lite0": f"{HTP} --bits w4a8 --samples 64",
    "keyword_spotter": f"{HTP} --bits w4a8",
    "yolox": f"{HTP} {WIDEN} --samples 32",
    "distilbert": f"{HTP} {WIDEN} --samples 64",
}
METHODS = [
    *("rotation", "equalization", "weight-ranges", "scale-search", "compensation", "clipping"),
    *("bias-correction", "gain-correction"),
]


def call(folder: Path, *line: object) -> tuple[str, str]:
    """Its output, and its time and peak memory as two cells of a table."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["/usr/bin/time", "-f", "%U %S %M", "-o", usage.name, *map(str, line)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(timed, cwd=folder, env=environment, capture_output=True, text=True)
        done.check_returncode()
        user, system, peak = map(float, usage.read().split())
    return done.stdout, f"{user + system:.1f} | {peak / 1024:.0f}"


def prepare(name: str, data: Path, folder: Path) -> None:
    if (folder / "scored.npz").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    samples = WORKLOADS[name](data, folder)
    if samples.classes:
        np.save(folder / "labels.npy", samples.classes)
    if not (folder / "float.pt2").exists():
        call(folder, QUANTRY, "convert", "float.onnx", "-o", "float.pt2")
    for split in ("fitted", "tuning", "scored"):
        np.savez(folder / split, **getattr(samples, split))


def fit(run: str, folder: Path) -> tuple[str, str]:
    """The file that it wrote, and its cost."""
    tool, *options = run.split()
    suffix = "pt2" if tool == "torchao" else "tflite" if "ethos-u55" in options else "onnx"
    file = f"{'_'.join(run.replace('--', '').split())}.{suffix}"
    if tool in ("ptq", "qat"):
        job = "float.onnx", "--data", "fitted.npz", *options, "-o", file
        return file, call(folder, QUANTRY, tool, *job)[1]
    vendors = Path(sys.prefix).with_name("venv-vendors") / "bin/python"
    python = vendors if tool.startswith("aimet") else sys.executable
    peers = Path(__file__).resolve().with_name("accuracy_peers.py")
    return file, call(folder, python, peers, tool, *options, file)[1]


def outputs(file: str, split: str, folder: Path) -> NDArray[Any]:
    saved = folder / f"{file}.{split}.npz"
    data = f"{split}.npz"
    if file.endswith(".pt2"):  # torch names the inputs anew, and unnamed arrays go in order
        np.savez(folder / "unnamed.npz", *np.load(folder / data).values())
        data = "unnamed.npz"
    if file != "float.onnx" or not saved.exists():
        call(folder, QUANTRY, "run", file, "--data", data, "-o", saved)
    return np.asarray(next(iter(np.load(saved).values())), np.float64)


def sqnr_db(want: NDArray[Any], got: NDArray[Any]) -> float:
    return float(10 * np.log10(np.square(want).sum() / np.square(want - got).sum()))


def score(name: str, file: str, folder: Path) -> str:
    """Three cells: the task's metric, agreement with the float model, and SQNR."""
    metrics = {"yolox": ["map", "--labels", "labels"], "smollm2": ["perplexity"]}
    if name in metrics:
        line = "eval", file, "--data", "scored.npz", "--json", "--metric", *metrics[name]
        value = json.loads(call(folder, QUANTRY, *line)[0])["metric"]["value"]
        return f"{100 * value:.1f} | |" if name == "yolox" else f"{value:.2f} | |"
    want, got = (outputs(each, "scored", folder) for each in ("float.onnx", file))
    decibels = "" if file == "float.onnx" else f"{sqnr_db(want, got):.1f}"
    if not (folder / "labels.npy").exists():
        return f"| | {decibels}"
    right, same = (got.argmax(1) == y for y in (np.load(folder / "labels.npy"), want.argmax(1)))
    return f"{100 * right.mean():.1f} | {100 * same.mean():.1f} | {decibels}"


def perplexity_by_torchao(folder: Path) -> float:
    """Its 4-bit weights in blocks of 32, with float activations and a float table and head."""
    import torch
    import transformers
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_

    net = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype="float32")
    quantize_(net.model, IntxWeightOnlyConfig(vars(torch)["int4"], PerGroup(32)))
    with torch.no_grad():
        rows = torch.tensor(np.load(folder / "scored.npz")["input_ids"])[:, None]
        return float(torch.stack([net(row, labels=row).loss for row in rows]).mean().exp())


def cells(name: str, run: str, folder: Path) -> str:
    if run == "float":
        return f"{score(name, 'float.onnx', folder)} | |"
    if run == "torchao-blocks":
        return f"{perplexity_by_torchao(folder):.2f} | | | |"
    try:
        file, cost = fit(run, folder)
        return f"{score(name, file, folder)} | {cost}"
    except subprocess.CalledProcessError as failure:
        print(failure.stderr[-2000:], file=sys.stderr)
        return "failed | | | |"


def contributions(name: str, folder: Path) -> str:
    """The SQNR on the tuning samples, and what each method adds to it."""
    want = outputs("float.onnx", "tuning", folder)
    runs = [ABLATED[name], *(f"{ABLATED[name]} --without {method}" for method in METHODS)]
    whole, *rest = (sqnr_db(want, outputs(fit(run, folder)[0], "tuning", folder)) for run in runs)
    return " | ".join([f"{whole:.1f}", *(f"{whole - less:+.1f}" for less in rest)])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", choices=RUNS)
    parser.add_argument("--runs", nargs="+", default=[""], help="those with one of these texts")
    parser.add_argument("--methods", action="store_true", help="what each method contributes")
    args = parser.parse_args()
    for name in args.models or (ABLATED if args.methods else RUNS):
        folder = args.work.resolve() / name
        prepare(name, args.data, folder)
        if args.methods:
            print(f"| {name} | {contributions(name, folder)} |", flush=True)
            continue
        for run in ["float", *RUNS[name]]:
            if any(text in run for text in args.runs):
                print(f"| {name} | `{run}` | {cells(name, run, folder)} |", flush=True)


if __name__ == "__main__":
    main()
