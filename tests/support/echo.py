"""Models that give back their inputs, which show what the command has made of some data."""

import numpy as np
import onnx
from onnx import helper

from support.command import quantry


def echo_model(folder, dtype=np.float32, **shapes):
    """Input `x` comes back as output `x_seen`."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node("Identity", [name], [f"{name}_seen"]) for name in shapes],
        "echo",
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in shapes.items()],
        [helper.make_tensor_value_info(f"{n}_seen", kind, shape) for n, shape in shapes.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "echo.onnx")
    return folder / "echo.onnx"


def echoed(model, data, *options):
    """What the model was fed, by input, and the command's warnings."""
    out = model.with_name("seen.npz")
    result = quantry("run", model, "--data", data, "-o", out, "--threads", 1, *options)
    with np.load(out) as arrays:
        seen = {name.removesuffix("_seen"): arrays[name] for name in arrays}
    return seen, " ".join(result.get("warnings", []))


def assert_fed(want, model, data, *options):
    np.testing.assert_array_equal(echoed(model, data, *options)[0]["x"], want)
