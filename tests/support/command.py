"""Runs the quantry command under test."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
COMMAND = Path(os.environ.get("QUANTRY", ROOT / "build/quantry")).resolve()
FASHION = Path("/usr/share/datasets/fashion-mnist")


def attempt(*args, **options):
    """The finished process, whatever its exit status."""
    line = [str(word) for word in (COMMAND, *args)]
    options.setdefault("timeout", 600)
    return subprocess.run(line, capture_output=True, text=True, errors="replace", **options)


def quantry(*args):
    """The JSON result of a command that must succeed."""
    process = attempt(*args, "--json")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def refusal(*args):
    """The message of a command that must be refused as a wrong call or bad input."""
    process = attempt(*args)
    assert process.returncode == 2, (process.returncode, process.stderr)
    return process.stderr


def mpirun_line(*programs):
    """Starts each program, a command line, as one rank on this machine."""
    line = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
    for program in programs:
        line += ["-n", 1, *program, ":"]
    return [str(word) for word in line[:-1]]


def predict(model, data, *options):
    """What `quantry run` gives, by output name, for arrays by input name."""
    with tempfile.TemporaryDirectory() as scratch:
        samples, outputs = Path(scratch, "in.npz"), Path(scratch, "out.npz")
        np.savez(samples, **data)
        quantry("run", model, "--data", samples, "-o", outputs, *options)
        with np.load(outputs) as arrays:
            return dict(arrays)


def sqnr_db(signal, noisy):
    """Of two arrays, or the worst over two dictionaries of arrays."""
    if isinstance(signal, dict):
        return min(sqnr_db(signal[name], noisy[name]) for name in signal)
    signal = np.asarray(signal, np.float64)
    noise = np.square(signal - np.reshape(noisy, signal.shape)).sum()
    assert np.isfinite(noise), "an output is not finite"
    return np.inf if noise == 0 else 10 * np.log10(np.square(signal).sum() / noise)
