"""Writes seeds for fuzz_pt2, without PyTorch: a small program for each kind of ATen call, and
quantized programs that Quantry wrote. See fuzz_pt2.c for their form."""

import json
import math
import sys
import tempfile
import zipfile
from pathlib import Path

from support.builder import Sketch
from support.command import quantry

FLOAT, LONG = 7, 5
BATCH = {"as_expr": {"expr_str": "Symbol('s0')", "hint": {"as_int": 2}}}
X = [-1, 4, 3, 3]  # the input, "x"; -1 is the batch
STORED = {"w": [4, 4, 1, 1], "v": [4], "m": [3, 3], "g": [12, 3], "h": [1, 4, 3], "i": [2]}


def call(operator, shapes, **arguments):
    """Tensors have one letter, and "y" is the result of the call before."""
    return [(operator, shapes, arguments)]


HALF, MAP, STATE = [-1, 2, 3, 3], [-1, 3, 3], [1, 4, 3]
PROGRAMS = [
    call("conv2d", X, input="x", weight="w", bias="v", stride=[1], padding="same", groups=1),
    call("conv_transpose2d", X, input="x", weight="w", output_padding=[0, 0], groups=1),
    call("batch_norm", X, input="x", weight="v", running_mean="v", running_var="v", eps=0.1),
    call("instance_norm", X, input="x", weight="v", use_input_stats=True),
    call("layer_norm", X, input="x", normalized_shape=[3, 3], weight="m"),
    call("t", [3, 3], self="m") + call("addmm", [3, 3], self="m", a="m", b="y", alpha=2),
    call("avg_pool2d", X, self="x", kernel_size=[3], stride=[1], padding=[1], divisor_override=2),
    call("adaptive_max_pool2d", [-1, 4, 2, 5], self="x", output_size=[2, 5]),
    call("upsample_bilinear2d", [-1, 4, 6, 4], input="x", output_size=[6, 4], align_corners=True),
    call("pad", [-1, 4, 3, 5], self="x", pad=[1, 1], mode="reflect"),
    call("pixel_shuffle", [-1, 1, 6, 6], self="x", upscale_factor=2),
    call("slice", HALF, self="x", dim=1, start=1, end=9, step=2)
    + call("mul_", HALF, self="y", other=2.0)
    + call("relu", X, self="x"),
    call("view", [-1, 36], self="x", size=[-1, 36])
    + call("select", [-1], self="y", dim=1, index=-1)
    + call("fill_", [-1], self="y", value=1)
    + call("movedim", X, self="x", source=[2], destination=[3]),
    call("squeeze", [4, 4], self="w", dim=[2, 3])
    + call("unfold", [4, 2, 2], self="y", dimension=1, size=2, step=2),
    call("as_strided", [2, 2], self="m"),
    call("chunk", (HALF, HALF), self="x", chunks=2, dim=1),
    call("stack", [-1, 2, 4, 3, 3], tensors=["x", "x"], dim=1),
    call("tile", X, self="x", dims=[1, 1]) + call("roll", X, a="y", shifts=[1], dims=[1]),
    call("index_put", X, self="x", indices=[None, "i", "i"], values=1.0),
    call("scatter", [4], self="v", dim=0, index="i", value=1.0),
    call("var_mean", (MAP, MAP), self="x", dim=[1], correction=1, keepdim=False),
    call("zeros", [3], size=[3]) + call("clamp", X, self="x", min="y") + call("triu", X, self="y"),
    call("einsum", MAP, equation="b...hw,vw->bhv", tensors=["x", "m"]),
    call("scaled_dot_product_attention", X, query="x", key="x", value="x", is_causal=True),
    call("lstm", (STATE,) * 3, input="h", hx=["h", "h"], params=["g", "g"], has_biases=False),
]


def record(shape, dtype=FLOAT):
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return {
        "dtype": dtype,
        "sizes": [BATCH if size < 0 else {"as_int": size} for size in shape],
        "strides": [{"as_int": stride} for stride in strides],
        "storage_offset": {"as_int": 0},
    }


def argument(value, previous):
    if isinstance(value, list):
        return {"as_list": [v if isinstance(v, int) else argument(v, previous) for v in value]}
    if isinstance(value, str) and len(value) == 1:
        return {"as_tensor": {"name": previous if value == "y" else value}}
    kind = {str: "string", type(None): "none"}.get(type(value), type(value).__name__)
    return {f"as_{kind}": value}


def program(calls):
    used = [name for name in STORED if f"'{name}'" in str(calls)]
    stored = {name: record(STORED[name], LONG if name == "i" else FLOAT) for name in used}
    values, nodes, last = {"x": record(X), **stored}, [], None
    for index, (operator, shapes, arguments) in enumerate(calls):
        shapes = shapes if isinstance(shapes, tuple) else (shapes,)
        results = {f"y{index}_{k}": record(shape) for k, shape in enumerate(shapes)}
        nodes.append(
            {
                "target": f"torch.ops.aten.{operator}.default",
                "inputs": [{"name": key, "arg": argument(v, last)} for key, v in arguments.items()],
                "outputs": [{"as_tensor": {"name": name}} for name in results],
                "metadata": {"nn_module_stack": "a,,A;b,b,B"},
            }
        )
        values |= results
        last = next(iter(results))
    inputs = [{"buffer": {"arg": {"name": name}, "buffer_name": name}} for name in stored]
    inputs.append({"user_input": {"arg": argument("x", None)}})
    signature = {
        "input_specs": inputs,
        "output_specs": [{"user_output": {"arg": argument("y", last)}}],
    }
    return {
        "graph_module": {
            "graph": {"nodes": nodes, "tensor_values": values},
            "signature": signature,
        },
        "schema_version": {"major": 8},
        "config": {name: {"tensor_meta": meta} for name, meta in stored.items()},
    }


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        members = "models/model.json", "data/weights/model_weights_config.json"
        main, catalogue = (json.loads(archive.read(f"archive/{name}")) for name in members)
    return main | catalogue


def save(seed, path):
    for entry in seed["config"].values():
        entry["path_name"] = "positive" if entry["tensor_meta"]["dtype"] == FLOAT else "zeros"
    path.write_text(json.dumps(seed, separators=(",", ":")))


folder = Path(sys.argv[1])
for number, calls in enumerate(PROGRAMS):
    save(program(calls), folder / f"{number}_{calls[0][0]}")

layers = {
    "blocks": lambda s, x: s.conv(x, 2, 1),
    "transposed": lambda s, x: s.conv(x, 4, 1, transposed=True, group=2),
    "sizes": lambda s, x: s.Div(x, s.Cast(s.ReduceProd(s.Shape(x)), to=1)),
}
for name, layer in layers.items():
    s = Sketch(rows=4)
    s.output(layer(s, s.input(4, 2, 2)))
    with tempfile.TemporaryDirectory() as scratch:
        output = folder / f"{name}.pt2"
        options = "--target", "generic", "--block-size", 2, "--effort", "fast", "--threads", 1
        quantry("ptq", *s.write(Path(scratch)), *options, "-o", output)
    save(unpacked(output), folder / name)
