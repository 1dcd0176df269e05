"""Operators in old and new forms, and graphs as exporters write them, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.builder import Sketch, reference
from support.command import attempt, predict, quantry, sqnr_db

LAST = 2**63 - 1


def agrees(model, data, folder, db=90):
    """Quantry's outputs, and those of the file that it writes, are ONNX Runtime's."""
    onnx.save(model, folder / "in.onnx")
    want = reference(model, data)
    assert not quantry("convert", folder / "in.onnx", "-o", folder / "out.onnx")["warnings"]
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    written = reference(folder / "out.onnx", data, optimize=True)
    ours = predict(folder / "in.onnx", data)
    for name, y in want.items():
        assert (written[name].shape, written[name].dtype) == (y.shape, y.dtype), name
        assert sqnr_db(y, ours[name]) > db and sqnr_db(y, written[name]) > db, name
    return onnx.load(folder / "out.onnx")


def listed(s, since, op, x, **lists):
    """A node whose lists are attributes before opset `since`, and inputs from then on."""
    outputs = lists.pop("outputs", None)
    others = lists.pop("others", {})
    if s.opset < since:
        return getattr(s, op)(x, outputs=outputs, **lists, **others)
    return getattr(s, op)(x, *lists.values(), outputs=outputs, **others)


def resized(s, x, scales, mode):
    if s.opset < 10:
        return listed(s, 9, "Upsample", x, scales=scales, others={"mode": mode})
    if s.opset == 10:
        return s.Resize(x, scales, mode=mode)
    return s.Resize(x, np.zeros(0), scales, mode=mode)


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 17, 18, 21, 23])
def test_operators_whose_form_changed(tmp_path, opset):
    s = Sketch(rows=3, opset=opset)
    x = s.input(4, 5, 6)
    grown = listed(s, 13, "Unsqueeze", x, axes=[1, 5])
    s.output(
        listed(s, 11, "Clip", x, min=-0.25, max=0.5),
        listed(s, 11, "Clip", x, min=0.1),
        listed(s, 11, "Pad", x, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5),
        listed(s, 11, "Pad", x, pads=[0, 0, 2, 1, 0, 0, 1, 2], others={"mode": "reflect"}),
        listed(s, 10, "Slice", x, starts=[1, -4], ends=[LAST, -1], axes=[1, 3]),
        *listed(s, 13, "Split", x, split=[1, 4], outputs=2, others={"axis": 2}),
        *s.Split(x, axis=3, outputs=3, **({"num_outputs": 3} if opset >= 18 else {})),
        listed(s, 13, "Squeeze", grown, axes=[1]),
        listed(s, 13, "ReduceSum", x, axes=[1, 3], others={"keepdims": 0}),
        *(
            listed(s, 18, f"Reduce{kind}", x, axes=[2])
            for kind in ("Mean", "Max", "L1", "LogSumExp")
        ),
        *(
            getattr(s, op)(x, **axis)
            for op in ("Softmax", "LogSoftmax", "Hardmax")
            for axis in ({}, {"axis": 2}, {"axis": 3})
        ),
        *(resized(s, x, [1.0, 1.0, 2.0, 1.5], mode) for mode in ("nearest", "linear")),
        s.Dropout(x),
        s.norm(x, epsilon=0.01),
    )
    agrees(s.model(), s.data, tmp_path)


def test_windows(tmp_path):
    s = Sketch(rows=2)
    x = s.input(4, 7, 8)
    spread = {"transposed": True, "strides": [2, 3]}
    for side in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        s.output(
            s.conv(x, 6, (4, 3), group=2, strides=[2, 3], auto_pad=side),
            s.conv(x, 6, (3, 4), group=2, auto_pad=side, **spread),
            s.MaxPool(x, kernel_shape=[2, 3], strides=[2, 2], auto_pad=side),
            s.AveragePool(x, kernel_shape=[2, 3], strides=[2, 2], auto_pad=side),
        )
    s.output(
        *(s.conv(x, 2, 3, output_shape=size, **spread) for size in ([14, 21], [16, 25], [12, 24])),
        s.conv(
            x, 4, 3, group=4, output_padding=[1, 2], pads=[1, 0, 2, 1], dilations=[2, 1], **spread
        ),
        s.LRN(x, size=3, alpha=0.5),
        s.AveragePool(
            s.Unsqueeze(x, [1]),
            kernel_shape=[3, 2, 3],
            strides=[2, 2, 2],
            ceil_mode=1,
            count_include_pad=1,
        ),
    )
    agrees(s.model(), s.data, tmp_path)


def test_products_with_constants(tmp_path):
    s = Sketch(rows=3)
    x, y, z = s.input(6), s.input(2, 3, 4), s.input(2, 5, 4)
    for c in (s.weights(4), s.weights(1, 4), s.weights(1), 0.5, None):
        s.output(s.Gemm(x, s.weights(6, 4), c, alpha=2.0, beta=0.5))
    s.output(
        s.Einsum(y, z, equation="bhqd,bhkd->bhqk"),
        s.Einsum(y, z, equation="bhqd, bhkd -> bkq"),
        s.Einsum(y, s.weights(4, 3, 7), equation="...ij,jik->...k"),
        s.Einsum(x, y, s.weights(6), equation="bi,bjkl,i->blj"),
    )
    agrees(s.model(), s.data, tmp_path)


def test_sizes_stay_symbolic(tmp_path):
    s = Sketch(rows=2, opset=18)
    x = s.conv(s.input(3, 8, 6), 4, strides=[2, 2], auto_pad="SAME_UPPER")
    twice = s.Mul(s.Shape(x, start=2), [2])
    s.output(s.Resize(x, None, None, twice, axes=[2, 3]), s.Trilu(x), s.Pad(x, [1, 2], None, [-1]))
    model = s.model()
    for info in [*model.graph.input, *model.graph.output]:
        for dim, name in zip(info.type.tensor_type.shape.dim[2:], "hw", strict=True):
            dim.dim_param = info.name + name
    model.graph.ClearField("value_info")
    written = agrees(model, s.data, tmp_path)
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    other = {"in0": s.weights(1, 3, 11, 9).astype(np.float32)}
    assert sqnr_db(reference(model, other), reference(written, other)) > 90


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types_stay_on_the_ports(tmp_path, dtype):
    s = Sketch(rows=4)
    weight = s.constant(np.zeros(0))
    s.graph.initializer[0].CopyFrom(
        helper.make_tensor(
            weight, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [5, 3], s.weights(15)
        )
    )
    s.output(s.Tanh(s.MatMul(s.input(5, dtype=dtype), weight)))
    model = s.model()
    written = agrees(model, s.data, tmp_path, db=55)
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)


def test_a_file_in_disorder(tmp_path):
    s = Sketch(rows=2)
    x = s.input(3, 6, 6)
    y = s.Relu(s.conv(x, 4, name="stem"), name="kept")
    s.NonZero(y)  # nothing needs it
    model = s.output(y, x, s.Identity(y), s.Add(y, s.Constant(value_float=2.0))).model()
    want = reference(model, s.data)
    nodes = list(model.graph.node)[::-1]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    helper.set_model_props(model, {"names": "{0: 'cat'}"})
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0)

    quantry("convert", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx")
    written = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert sqnr_db(want, reference(written, s.data)) > 90
    assert [info.name for info in written.graph.output] == list(want)
    assert {"stem", "kept"} <= {node.name for node in written.graph.node}
    assert written.metadata_props == model.metadata_props


def branch(*nodes):
    result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [result])


def test_functions_and_settled_branches_are_inlined(tmp_path):
    slope = helper.make_node("LeakyRelu", ["x"], ["t"])
    slope.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    choice = helper.make_node(
        "If",
        ["flag"],
        ["y"],
        then_branch=branch(helper.make_node("Add", ["t", "x"], ["u"])),
        else_branch=branch(helper.make_node("Neg", ["t"], ["u"])),
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("mine", 1)]
    block = helper.make_function(
        "mine", "Block", ["x", "flag"], ["y"], [slope, choice], opsets, ["alpha"]
    )
    s = Sketch(rows=2)
    y = s.Block(s.input(5, name="t"), True, domain="mine", alpha=0.3)
    s.output(s.Block(y, False, domain="mine"))
    model = onnx.shape_inference.infer_shapes(
        helper.make_model(s.graph, opset_imports=opsets, functions=[block], ir_version=8)
    )
    assert "If" not in {node.op_type for node in agrees(model, s.data, tmp_path).graph.node}


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_recipes_see_module_paths(tmp_path, exporter):
    s = Sketch(rows=8)
    name = "/features/features.3/body/body.0/Conv" if exporter == "torchscript" else "node_conv"
    s.output(s.conv(s.conv(s.input(2, 6, 6), 3, name=name), 3, name="other"))
    if exporter == "dynamo":
        paths = ["", "features", "features.3", "features.3.body.0", "conv2d"]
        types = [
            "Net",
            "Sequential",
            "Block",
            "torch.nn.modules.conv.Conv2d",
            "aten.conv2d.default",
        ]
        traces = {
            "pkg.torch.onnx.name_scopes": str(paths),
            "pkg.torch.onnx.class_hierarchy": str(types),
        }
        helper.set_metadata_props(s.graph.node[0], traces)
    (tmp_path / "recipe.yaml").write_text(
        "version: 1\nrules:\n  - modules: [features.3.body.0]\n    float: true\n"
    )
    done = attempt(
        "ptq", *s.write(tmp_path), "--recipe", tmp_path / "recipe.yaml", "-o", tmp_path / "q.onnx"
    )
    assert done.returncode == 0, done.stderr
    graph = onnx.load(tmp_path / "q.onnx").graph
    floats = {t.name for t in graph.initializer}
    assert {n.name for n in graph.node if n.op_type == "Conv" and n.input[1] in floats} == {name}
