"""A resize keeps its source's size and pixels in every format, whatever the factor."""

import numpy as np
import pytest
import torch
from programs import assert_close, export, in_quantry, in_torch, save
from torch.nn.functional import interpolate

from support.builder import Sketch, reference
from support.command import quantry
from support.litert import LiteRT, pack, unpack

# On 20 by 100 pixels, these put positions on the borders of pixels, or sizes next to whole numbers.
FACTORS = [0.29, 0.35, 0.6, 0.7, 0.9, 1.1, 1.15, 1.3, 1.7, 2.0, 2.3, 1 / 3, 5 / 3]
SIZES = [(12, 55), (18, 130), (26, 70), (22, 110), (14, 164)]
X = torch.rand(1, 1, 20, 100, generator=torch.Generator().manual_seed(0))


class Resizes(torch.nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.mode = mode

    def forward(self, x):
        by_factor = [interpolate(x, scale_factor=factor, mode=self.mode) for factor in FACTORS]
        return by_factor + [interpolate(x, size=size, mode=self.mode) for size in SIZES]


def in_its_runtime(path):
    if path.suffix == ".pt2":
        return in_torch(torch.export.load(path).module(), [X])
    if path.suffix == ".onnx":
        return list(reference(path, {"x": X.numpy()}).values())
    litert = LiteRT(path)
    return list(litert.predict(litert.encode({"x": X.numpy()})).values())


def check_every_format(source, want, suffixes):
    assert_close(in_quantry(source, {"x": X.numpy()}), want, 1e-4)
    np.save(source.with_name("x.npy"), X.numpy())
    for suffix in suffixes:
        converted, quantized = (source.with_name(name + suffix) for name in ("converted", "q"))
        quantry("convert", source, "-o", converted)
        assert_close(in_its_runtime(converted), want, 1e-4)
        quantry("ptq", source, "--data", source.with_name("x.npy"), "-o", quantized)
        assert_close(in_its_runtime(quantized), want, 0.02)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear"])
def test_pytorchs_resizes(tmp_path, mode):
    source = save(export(Resizes(mode), [X], axes=()), tmp_path / "net.pt2")
    suffixes = [".pt2", ".onnx"] + ([] if mode == "bilinear" else [".tflite"])
    check_every_format(source, in_torch(Resizes(mode), [X]), suffixes)


@pytest.mark.parametrize(
    "how",
    [
        {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        {"nearest_mode": "round_prefer_ceil"},
        {"mode": "linear"},
    ],
)
def test_onnx_runtimes_resizes(tmp_path, how):
    s = Sketch(batch=1)
    x = s.input(1, 20, 100, name="x")
    s.output(*(s.Resize(x, None, [1.0, 1.0, factor, factor], **how) for factor in FACTORS))
    s.output(*(s.Resize(x, None, None, [1, 1, *size], **how) for size in SIZES))
    source = s.write(tmp_path)[0]
    suffixes = [".pt2"] + ([] if "mode" in how else [".tflite"])
    check_every_format(source, in_its_runtime(source), suffixes)


def test_litert_resizes(tmp_path):
    """A file with a doubling resize is edited to sizes at which ONNX would pick other pixels."""
    s = Sketch(batch=1)
    x = s.input(1, 20, 100, name="x")
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    s.output(s.Resize(x, None, None, [1, 1, 40, 200], **how))
    source = tmp_path / "net.tflite"
    quantry("convert", s.write(tmp_path)[0], "-o", source)
    model = unpack(source)
    graph = model.subgraphs[0]
    (resize,) = graph.operators
    size = np.array([24, 108], np.int32)
    model.buffers[graph.tensors[resize.inputs[1]].buffer].data = size.view(np.uint8)
    graph.tensors[resize.outputs[0]].shape = [1, *size, 1]
    source.write_bytes(pack(model))
    quantry("convert", source, "-o", tmp_path / "out.onnx")
    got = reference(tmp_path / "out.onnx", {"x": X.numpy().reshape(1, 20, 100, 1)})
    assert_close(list(got.values()), in_its_runtime(source))
