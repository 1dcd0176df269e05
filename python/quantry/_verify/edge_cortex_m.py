"""ExecuTorch's passes for Cortex-M, and its Python versions of the CMSIS-NN kernels."""

from collections.abc import Sequence
from pathlib import Path

from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.exir import to_edge

from .edge import left_on_cpu, load, run_in_python
from .tool import Feed, Outcome

# Its own kernels, and what only gives a tensor another shape or memory format.
NO_FALLBACK = "cortex_m", "aten.view_copy", "dim_order_ops"


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    edge = to_edge(load(path), compile_config=cortex_m_edge_compile_config())
    edge = edge.transform(CortexMPassManager())
    left = [call for call in left_on_cpu(edge) if not call.op.startswith(NO_FALLBACK)]
    return Outcome(left, run_in_python(edge, feeds))
