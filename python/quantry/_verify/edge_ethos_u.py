"""ExecuTorch's Ethos-U partitioner and Vela. Arm's reference model runs the TOSA graphs that Vela
is given."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from executorch.backends.arm.ethosu import EthosUBackend, EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.test.runner_utils import run_tosa_graph
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.delegate import executorch_call_delegate
from torch.overrides import TorchFunctionMode

from .edge import UNCHECKED, left_on_cpu, load, run_in_python
from .routes import ACCELERATORS
from .tool import Feed, Outcome


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    spec = EthosUCompileSpec(ACCELERATORS[target])
    compile_tosa, sources = EthosUBackend._compile_tosa_flatbuffer, {}

    def compile_and_keep(tosa: bytes, spec: Any) -> Any:
        compiled = compile_tosa(tosa, spec)
        sources[compiled.processed_bytes] = tosa
        return compiled

    class OnReferenceModel(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func is not executorch_call_delegate:
                return func(*args, **(kwargs or {}))
            delegate, *inputs = args
            output = delegate.original_module.graph.output_node()
            return run_tosa_graph(sources[delegate.processed_bytes], spec.tosa_spec, inputs, output)

    with mock.patch.object(EthosUBackend, compile_tosa.__name__, compile_and_keep):
        edge = to_edge_transform_and_lower(
            load(path), partitioner=[EthosUPartitioner(spec)], compile_config=UNCHECKED
        )
    with OnReferenceModel():
        return Outcome(left_on_cpu(edge), run_in_python(edge, feeds))
