"""Writes the folders that are missing here. In tests/, with QUANTRY naming release 0.1's command:

    python -m train.released.write

Each holds a model, its data, the checkpoint of a finished run, and what that run wrote.
"""

import subprocess
from pathlib import Path

import numpy as np

from support.builder import Sketch
from support.command import COMMAND

HERE = Path(__file__).parent


def pictures(s):
    """Channels unlike enough to be equalized; groups; a BatchNorm with no layer; twin layers."""
    x = s.Relu(s.norm(s.conv(s.input(2, 4, 4), 4, 1, bias=False), gamma=[0.05, 1, 4, 0.2]))
    x = s.norm(s.Tanh(s.conv(x, 4, group=2, bias=False)))
    twin = s.weights(4, 4, 1, 1)
    x = s.Conv(s.Relu(s.Conv(x, twin)), twin)
    return s.linear(s.Flatten(x), 3)


def tokens(s):
    """An embedding, layers without biases, a norm, a constant on the left, a guarded softplus."""
    x = s.Gather(s.weights(9, 6), s.input(4, lo=0, hi=9, dtype=np.int64))
    x = s.LayerNormalization(s.MatMul(s.weights(4, 4), x), np.ones(6), np.zeros(6))
    scores = s.MatMul(s.MatMul(x, s.weights(6, 6)), s.Transpose(x, perm=[0, 2, 1]))
    x = s.MatMul(s.MatMul(s.Softmax(scores), x), s.weights(6, 6))
    return s.linear(s.Flatten(s.Where(s.Greater(x, 20.0), x, s.Softplus(x))), 3)


def sequences(s):
    """Three recurrent layers with biases of zero, one of them with lengths."""
    x = s.MatMul(s.Transpose(s.input(3, 4), perm=[1, 0, 2]), s.weights(4, 4))
    for op, gates, lengths in [(s.LSTM, 4, None), (s.GRU, 3, None), (s.GRU, 3, np.int32([3]))]:
        w, r = (s.weights(1, 4 * gates, 4, fan_in=2) for _ in range(2))
        y = op(x, w, r, np.zeros((1, 8 * gates)), lengths, hidden_size=4)
        x = s.Reshape(y, [3, 1, 4])
    return s.Gemm(s.Reshape(x, [1, 12]), s.weights(3, 12), np.zeros(3), transB=1)


def carried(s):
    """That release left a TopK, and the layers after it, outside its graph."""
    x = s.conv(s.Relu(s.norm(s.conv(s.input(2, 4, 4), 4, 1))), 4, 1)
    s.output(s.linear(s.Flatten(x), 3))
    return s.conv(s.Relu(s.norm(s.conv(s.TopK(x, [2], outputs=2)[0], 4, 1))), 2, 1)


# The model, the rules of its target, and its options.
WIDE = "--bits w8a16 --lr 0.01"  # with room in each range, so that calibrating again changes little
FREE = f"{WIDE} --ranges ema --without weight-ranges,compensation"  # and no weight clipped
RUNS = {
    "pictures": (pictures, "{ops: conv, granularity: tensor}", f"{FREE} --bn train --keep last"),
    "tokens": (tokens, "{ops: layer_norm, decompose: true}", f"{FREE} --optimizer sgd --lr 0.002"),
    "carried": (carried, "", f"{FREE} --keep last"),
    "unrolled": (sequences, "{ops: [lstm, gru], decompose: true}", f"{WIDE} --keep last"),
    "half-unrolled": (sequences, "{ops: gru, decompose: true}", f"{WIDE} --keep last --bn fold"),
}


def job(name, folder, rules=None, target="generic"):
    """The run's command, saving in `folder`; with its own rules unless others are given."""
    _, own, options = RUNS[name]
    text = f"version: 1\nextends: {target}\nrules: [{own if rules is None else rules}]\n"
    (folder / "target.yaml").write_text(text)
    files = [HERE / name / "float.onnx", "--data", HERE / name / "data.npz"]
    files += ["--labels", HERE / name / "labels.npy", "--target", folder / "target.yaml"]
    settings = ["--steps", 40, "--batch", 4, "--threads", 1, "--loss", "mse", *options.split()]
    return ["qat", *files, *settings, "--checkpoint", folder, "--resume", "-o", folder / "q.onnx"]


if __name__ == "__main__":
    for name, (build, _, _) in RUNS.items():
        folder = HERE / name
        if folder.exists():
            continue
        folder.mkdir()
        s = Sketch(rows=24, batch=1)
        s.output(build(s)).write(folder)
        np.save(folder / "labels.npy", -0.3 * s.values(s.graph.output[0].name))
        subprocess.run([COMMAND, *map(str, job(name, folder))], check=True)
        (folder / "target.yaml").unlink()
