"""Which tool judges a file, by its target and its format."""

import os
import re
from pathlib import Path

from .._library import InputError
from .._options import PathLike
from .._task import Task
from .tool import Tool

ORT = Tool("ort", "ONNX Runtime", "onnxruntime", {"onnxruntime": "onnxruntime"})
HTP = Tool(
    "htp",
    "Qualcomm's HTP emulator",
    "qnn",
    {"onnxruntime": "onnxruntime", "onnxruntime_qnn": "onnxruntime-qnn"},
)
RKNN = Tool("rknn", "Rockchip's rknn-toolkit2", "rknn", {"rknn": "rknn-toolkit2"})
LITERT = Tool("litert", "LiteRT", "litert", {"ai_edge_litert": "ai-edge-litert"})
MICRO = Tool("micro", "TFLite Micro", "micro", {"tflite_micro": "tflite-micro"})
VELA = Tool(
    "vela",
    "Vela with TFLite Micro",
    "vela",
    {"ethosu": "ethos-u-vela", **MICRO.packages, **LITERT.packages},
)


def backend(module: str, name: str, **packages: str) -> Tool:
    packages = {"executorch": "executorch", **packages}
    return Tool(f"edge_{module}", f"ExecuTorch's {name} backend", "executorch", packages)


EDGE_ETHOS_U = backend(
    "ethos_u", "Ethos-U", ethosu="ethos-u-vela", tosa_reference_model="tosa-tools"
)

# The configuration that stands for each Ethos-U.
ACCELERATORS = {
    "ethos-u55": "ethos-u55-128",
    "ethos-u65": "ethos-u65-256",
    "ethos-u85": "ethos-u85-256",
}

# A target's first row has the format that `Result.verify` writes, unless it is told another.
ROUTES: dict[tuple[str, str], Tool] = {
    ("onnxruntime", "onnx"): ORT,
    ("qnn-htp", "onnx"): HTP,
    ("qnn-htp", "pt2"): backend("qnn", "QNN", onnxruntime_qnn="onnxruntime-qnn"),
    ("rockchip-rknn", "onnx"): RKNN,
    ("litert", "tflite"): LITERT,
    ("cortex-m", "tflite"): MICRO,
    ("cortex-m", "pt2"): backend("cortex_m", "Cortex-M"),
    **{(target, "tflite"): VELA for target in ACCELERATORS},
    **{(target, "pt2"): EDGE_ETHOS_U for target in ACCELERATORS},
    ("neutron-c", "pt2"): backend("neutron", "Neutron"),
    ("xnnpack", "pt2"): backend("xnnpack", "XNNPACK"),
}


def formats_of(target: str) -> list[str]:
    return [format for name, format in ROUTES if name == target]


def judged_as(target: PathLike) -> str:
    """The target itself if it has a tool, and else the nearest one that it extends."""
    waiting = [os.fspath(target)]
    Task("targets", {"target": target}).run()  # refuses a wrong name, and files that form a loop
    for name in waiting:
        if formats_of(name):
            return name
        text = Task("targets", {"target": name}).run().details["targets"][0]["file"]
        listed = re.search(r"^extends:(.*(?:\n[ -].*)*)", re.sub("#.*", "", text), re.M)
        for parent in re.findall(r"[\w./][^\s,\]'\"]*", listed[1] if listed else ""):
            beside = Path(name).parent / parent
            waiting.append(str(beside) if beside.is_file() else parent)
    known = ", ".join(dict.fromkeys(name for name, _ in ROUTES))
    raise InputError(f"no vendor's tool is known for {waiting[0]}; it must be or extend: {known}")


def tool_for(target: str, format: str) -> Tool:
    if (target, format) not in ROUTES:
        taken = " or ".join(f".{each}" for each in formats_of(target))
        raise InputError(f"the tools of {target} take {taken} files, not .{format}")
    return ROUTES[target, format]
