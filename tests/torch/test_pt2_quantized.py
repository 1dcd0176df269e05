"""The form that convert_pt2e leaves: written, read, and carried to and from the other formats."""

from functools import cache

import networks
import numpy as np
import onnx
import pytest
import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from programs import (
    QUICK,
    assert_close,
    export,
    in_quantry,
    in_torch,
    named,
    quantize,
    save,
    targets,
    warmed,
)
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from support.builder import Sketch, reference
from support.command import quantry, sqnr_db

# Two runtimes differ where a sum, added up in another order, falls on the other side of a tie.
ALIKE_DB = 38


@cache
def exported(kind):
    net, x = networks.with_samples(kind)
    return warmed(net, x), export(net, [x]), x


def stored_codes(path):
    """Of each weight, in an order that does not depend on its layout."""
    if path.suffix == ".pt2":
        arrays = [tensor.detach().numpy() for tensor in torch.export.load(path).state_dict.values()]
    else:
        arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return sorted(sorted(a.ravel().tolist()) for a in arrays if a.ndim > 1 and a.dtype == np.int8)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (networks.Classifier, "--target xnnpack"),
        (networks.UNet, "--target neutron-c"),
        (networks.Tcn, "--target ethos-u85 --bits w8a16"),
        (networks.Gated, "--target qnn-htp --bits w4a16 --block-size 4"),
        (networks.Classifier, "--target generic --bits w3a6"),
    ],
)
def test_pytorch_computes_what_quantry_does(kind, options, tmp_path):
    _, program, x = exported(kind)
    path = quantize(program, [x], tmp_path, *options.split(), "-o", tmp_path / "q.onnx")
    quantized, data = torch.export.load(path), named(program, [x])
    [ours] = in_quantry(path, data)
    assert sqnr_db(in_torch(quantized.module(), [x])[0], ours) > ALIKE_DB
    assert sqnr_db(in_quantry(tmp_path / "q.onnx", data)[0], ours) > ALIKE_DB
    assert not any("batch_norm" in target for target in targets(quantized))
    for node in quantized.graph.nodes:
        if str(node.target).startswith(("aten.conv", "aten.linear")):
            assert all("dequantize" in str(operand.target) for operand in node.args[:2])
        if ".dequantize" in str(node.target):
            assert len(node.users) == 1


def test_every_format_has_the_same_integers(tmp_path):
    _, program, x = exported(networks.UNet)
    others = "-o", tmp_path / "q.onnx", "-o", tmp_path / "q.tflite"
    path = quantize(program, [x], tmp_path, "--target", "ethos-u85", *others)
    want = stored_codes(path)
    assert len(want) == 6
    for source, made in ("q.onnx", "a.pt2"), ("q.tflite", "b.pt2"), ("q.pt2", "c.onnx"):
        quantry("convert", tmp_path / source, "-o", tmp_path / made)
        assert stored_codes(tmp_path / made) == want, source
    last = x[:1].permute(0, 2, 3, 1)
    [from_tflite] = in_torch(torch.export.load(tmp_path / "b.pt2").module(), [last])
    [direct] = in_torch(torch.export.load(path).module(), [x[:1]])
    assert sqnr_db(direct, from_tflite.transpose(0, 3, 1, 2)) > ALIKE_DB


@pytest.mark.parametrize(
    ("kind", "per_channel"), [(networks.Classifier, True), (networks.UNet, False)]
)
def test_torchaos_own_output_is_read(kind, per_channel, tmp_path):
    net, _, x = exported(kind)
    config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=per_channel)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    prepared = prepare_pt2e(export(net, [x], ()).module(), quantizer)
    prepared(x)
    converted = convert_pt2e(prepared)
    program = export(converted, [x], ())
    [want], data = in_torch(converted, [x]), named(program, [x])
    for form in program, program.run_decompositions():
        path = save(form, tmp_path / "q.pt2")
        assert sqnr_db(want, in_quantry(path, data)[0]) > ALIKE_DB
        quantry("convert", path, "-o", tmp_path / "q.onnx")
        assert stored_codes(tmp_path / "q.onnx") == stored_codes(path)


def windows(s, x):
    """ATen pads both ends of an axis alike."""
    uneven = {"kernel_shape": (3, 2), "pads": (0, 1, 2, 0), "strides": (2, 1)}
    return [
        s.conv(x, 3, pads=(0, 2, 1, 0)),
        s.conv(x, 3, 4, strides=(2, 3), auto_pad="SAME_LOWER"),
        s.conv(x, 6, transposed=True, group=2, strides=(2, 2), pads=(2, 0, 0, 2)),
        s.conv(x, 4, transposed=True, group=4, strides=(2, 1)),
        s.MaxPool(x, **uneven),
        s.AveragePool(x, **uneven),
        s.AveragePool(x, **uneven, count_include_pad=1),
    ]


def elements(s, x):
    return [
        s.HardSigmoid(x),
        s.Softsign(x),
        s.Clip(x, None, 0.3),
        s.PRelu(x, s.weights(4, 1, 1)),
        s.LayerNormalization(x, s.weights(1, fan_in=1), axis=2),
        s.ReduceProd(s.MaxPool(x, kernel_shape=(5, 5), strides=(5, 5)), axes=(1, 2)),
        s.Resize(x, None, [1.0, 1, 2, 3]),
        s.DepthToSpace(s.Concat(x, s.Neg(x), axis=1), blocksize=2),
        *s.Split(x, [1, 3], axis=1, outputs=2),
        s.Slice(x, [1, -1, 3], [9999, -(2**62), 0], [2, 3, 1], [2, -1, -2]),
        s.Flatten(s.Unsqueeze(x, [1, 3])),
    ]


def sizes(s, x):
    """Shape arithmetic as exporters write it."""
    shape = s.Shape(x)
    lead, area = s.Slice(shape, [0], [2]), s.Slice(shape, [2], [4])
    scaled = s.Cast(
        s.Floor(s.Mul(s.Cast(area, to=onnx.TensorProto.FLOAT), 1.5)), to=onnx.TensorProto.INT64
    )
    spare = s.Mod(s.Sub([8, 8], s.Mod(area, [8, 8])), [8, 8])
    return [
        s.Resize(x, None, None, s.Concat(lead, scaled, axis=0), mode="linear"),
        s.Pad(x, s.Concat([0] * 6, spare, axis=0)),
        s.Reshape(x, s.Concat(lead, s.ReduceProd(area), axis=0)),
        s.Add(x, s.Expand(s.ReduceMean(x, axes=[2]), shape)),
        s.Div(x, s.Cast(s.Gather(shape, 3), to=onnx.TensorProto.FLOAT)),
    ]


def static_only(s, x):
    rows = s.Transpose(s.ReduceMean(x, axes=[3], keepdims=0), perm=(1, 0, 2))
    gates = s.weights(1, 12, 10, fan_in=10), s.weights(1, 12, 3, fan_in=3), s.weights(1, 24)
    return [
        s.Resize(
            x, None, [1.0, 1, 1.5, 0.6], mode="linear", coordinate_transformation_mode="asymmetric"
        ),
        s.Resize(x, None, [1.0, 2, 0.7, 1], nearest_mode="ceil"),
        s.SpaceToDepth(x, blocksize=2),
        s.ArgMax(s.Round(x), axis=2, select_last_index=1),
        s.Gather(x, [[0, -1]], axis=3),
        s.Transpose(s.LSTM(rows, *gates, hidden_size=3), perm=(2, 0, 1, 3)),
    ]


@pytest.mark.parametrize("make", [windows, elements, sizes, static_only])
def test_onnx_models_are_written_as_onnx_runtime_computes_them(make, tmp_path):
    s = Sketch(rows=8)
    x = s.input(4, 10, 10, name="input.1")
    if make is not static_only:
        for axis, symbol in (2, "height"), (3, "width"):
            s.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = symbol
    model, *data = s.output(*make(s, x)).write(tmp_path)
    other = s.data[x] if make is static_only else torch.rand(3, 4, 13, 19).numpy() * 2 - 1
    want = reference(model, {x: other})

    quantry("convert", model, "-o", tmp_path / "float.pt2")
    got = in_torch(torch.export.load(tmp_path / "float.pt2").module(), [torch.from_numpy(other)])
    assert_close(got, list(want.values()))

    outputs = "-o", tmp_path / "q.pt2", "-o", tmp_path / "q.onnx"
    quantry("ptq", model, *data, *outputs, *QUICK)
    quantry("convert", tmp_path / "q.pt2", "-o", tmp_path / "back.onnx")
    program, want = (
        torch.export.load(tmp_path / "q.pt2"),
        reference(tmp_path / "q.onnx", {x: other}),
    )
    got = dict(zip(want, in_torch(program.module(), [torch.from_numpy(other)]), strict=True))
    assert sqnr_db(want, got) > ALIKE_DB
    assert sqnr_db(want, reference(tmp_path / "back.onnx", {x: other})) > ALIKE_DB
