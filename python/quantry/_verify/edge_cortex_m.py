"""ExecuTorch's passes for Cortex-M, and its Python versions of the CMSIS-NN kernels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.exir import to_edge
from torch.utils._pytree import tree_leaves

from .edge import left_on_cpu, load, run_in_python
from .tool import Feed, Outcome

# Its own kernels, and what only gives a tensor another shape or memory format.
NO_FALLBACK = "cortex_m", "aten.view_copy", "dim_order_ops"


def gives_other_than_codes(node: Any) -> bool:
    """There is no NPU to fall back from, and a portable kernel on int8 is an integer kernel too."""
    return any(getattr(y, "dtype", None) != torch.int8 for y in tree_leaves(node.meta.get("val")))


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    edge = to_edge(load(path), compile_config=cortex_m_edge_compile_config())
    edge = edge.transform(CortexMPassManager())
    calls = left_on_cpu(edge, gives_other_than_codes)
    left = [call for call in calls if not call.op.startswith(NO_FALLBACK)]
    try:
        return Outcome(left, run_in_python(edge, feeds))
    except NotImplementedError as error:
        if "slow_conv_dilated" not in str(error):
            raise
        return Outcome(left)  # only the Python version lacks dilation
