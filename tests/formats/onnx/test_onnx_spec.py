"""The node tests of the `onnx` package, for every operator that docs/operators.md claims.

Each case is run by Quantry, and its converted file by ONNX Runtime. To save on processes, the cases
of one operator and opset stand side by side in one model.
"""

import importlib
import pkgutil
import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_tests
from onnx.reference import ReferenceEvaluator

from support.command import ROOT, predict, quantry

TABLE = (ROOT / "docs/operators.md").read_text()
LISTED = re.findall(r"\w+(?:\.\w+)*", TABLE.split("## ONNX")[1].split("\n\n")[1])
CLAIMED = sorted({name for name in LISTED if "." not in name})  # other domains have no node tests
# These have tests of their own: as nodes on their own, they make no model that Quantry can run.
STRUCTURAL = {"If", "QuantizeLinear", "DequantizeLinear"}

# The first input that gives sizes, axes or settings, which a model has as constants.
SETTINGS_FROM = {
    **dict.fromkeys(["ConstantOfShape", "Range"], 0),
    **dict.fromkeys(["ConvTranspose", "CumSum", "Dropout", "Expand", "OneHot", "Pad"], 1),
    **dict.fromkeys(["Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile"], 1),
    **dict.fromkeys(["Unsqueeze", "Upsample", "BatchNormalization", "STFT", "TopK"], 1),
    **{name: 1 for name in CLAIMED if name.startswith("Reduce")},
}

# Cases that Quantry does not meet, and why.
EXCEPTIONS = {
    "(convtranspose|lppool)_3d": "only Conv, MaxPool and AveragePool come in 3-D",
    "gridsample.*(cubic|volumetric)": "GridSample is linear or nearest, on pictures",
    "maxpool_with_argmax": "MaxPool has no indices",
    "training_dropout(?!_zero)|batchnorm.*training_mode": "training mode reads as inference",
    "averagepool_3d.*pad_is_1_ceil_mode_is_True": "ONNX Runtime divides as we do",
    "attention.*(past|cache|nonpad|padded|qk_matmul)": "Attention has no cache, and no scores out",
    "attention.*window($|_rank|_ext|_gqa)": "Attention has no windows",
    "attention.*nan_robustness": "a row that is all masked has no softmax",
    "log1p_near_negative_one_float64": "all is computed in float32",
    "lppool.*ceil": "LpPool has no ceil_mode",
    "gemm.*empty_features": "a weight is never empty",
    "scatter.*mean": "scatters do not average",
    "constant_pad_negative_pads|constant_pad_to_empty": "Pad crops no more than there is",
    "einsum.*(diagonal|trace)": "a label does not repeat within a term",
    "downsample_scales.*align_corners": "align_corners takes the whole output size, as runtimes do",
}


def squashed(name):
    return name.replace("_", "").lower()


MODULES = {squashed(m.name): m.name for m in pkgutil.iter_modules(node_tests.__path__)}
MODULES |= {"range": "rangeop", "instancenormalization": "instance_normalization"}


def is_plain(array):
    return (
        isinstance(array, np.ndarray | np.generic)
        and array.dtype.kind in "fiub"
        and array.dtype.isbuiltin == 1
    )


def arrays(items):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in items]


@cache
def cases_of(operator):
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{node_tests.__name__}.{MODULES[squashed(operator)]}")
    return [
        case
        for case in node_tests._NodeTestCases
        if [node.op_type for node in case.model.graph.node] == [operator]
        and all(is_plain(x) for side in case.data_sets[0] for x in arrays(side))
        and not re.search("|".join(EXCEPTIONS), case.name)
    ]


def side_by_side(cases, opset):
    """One model, its one sample, and the expected outputs."""
    graph, data, expected = helper.make_graph([], "cases", [], []), {}, {}
    for number, case in enumerate(cases):
        part = onnx.compose.add_prefix_graph(case.model.graph, f"{case.name}.{number}.")
        (node,) = part.node
        inputs, outputs = map(arrays, case.data_sets[0])
        settings = node.input[SETTINGS_FROM.get(node.op_type, len(node.input)) :]
        for info, array in zip(part.input, inputs, strict=True):
            if info.name in settings or array.size == 0 or not is_sample(array):
                graph.initializer.append(numpy_helper.from_array(np.asarray(array), info.name))
            else:
                graph.input.append(info)
                data[info.name] = np.asarray(array)
        shown = 1 if node.op_type == "LayerNormalization" else None  # no mean and deviation
        graph.node.append(node)
        graph.output.extend(part.output[:shown])
        expected |= {info.name: y for info, y in zip(part.output[:shown], outputs, strict=False)}
    graph.input.append(helper.make_tensor_value_info("anchor", onnx.TensorProto.FLOAT, [1]))
    data["anchor"] = np.zeros(1, np.float32)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), data, expected


def is_sample(array):
    return np.isfinite(array).all() and np.abs(array.astype(np.float64)).max() < 3e38


def compare(expected, got):
    for name, want in expected.items():
        assert got[name].size == want.size, name
        have = got[name].reshape(want.shape)
        if want.dtype.kind == "f":
            tolerance = 5e-3 if want.dtype == np.float16 else 1e-3
            np.testing.assert_allclose(
                have.astype(want.dtype), want, tolerance, tolerance / 50, err_msg=name
            )
        else:
            np.testing.assert_array_equal(have.astype(want.dtype), want, err_msg=name)


@pytest.mark.parametrize("operator", [name for name in CLAIMED if name not in STRUCTURAL])
def test_node_tests(tmp_path, operator):
    by_opset = defaultdict(list)
    for case in cases_of(operator):
        by_opset[max(case.model.opset_import[0].version, 7)].append(case)
    assert by_opset
    for opset, cases in by_opset.items():
        model, data, expected = side_by_side(cases, opset)
        onnx.save(model, tmp_path / "cases.onnx")
        compare(expected, predict(tmp_path / "cases.onnx", {k: x[None] for k, x in data.items()}))

        assert not quantry("convert", tmp_path / "cases.onnx", "-o", tmp_path / "out.onnx")[
            "warnings"
        ]
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        # ONNX Runtime lacks these for some integer types.
        judge = (
            ReferenceEvaluator
            if operator in ("Max", "Min", "Pow", "TopK")
            else onnxruntime.InferenceSession
        )
        session = judge(str(tmp_path / "out.onnx"))
        got = dict(zip(expected, session.run(list(expected), data), strict=True))
        assert {k: y.shape for k, y in got.items()} == {k: y.shape for k, y in expected.items()}
        compare(expected, got)
