"""LiteRT on this CPU, with its default kernels and delegate."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from .._arrays import Array
from .tflite import decode, encode, isolated
from .tool import Feed, Outcome


def load(model: bytes, reference: bool = False) -> Callable[[Sequence[Array]], list[Array]]:
    """The model as a function of real values."""
    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    litert = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    litert.allocate_tensors()

    def call(inputs: Sequence[Array]) -> list[Array]:
        for port, values in zip(litert.get_input_details(), inputs, strict=True):
            litert.set_tensor(port["index"], encode(values, port))
        litert.invoke()
        return [decode(litert.get_tensor(p["index"]), p) for p in litert.get_output_details()]

    return call


def execute(model: bytes, feeds: Sequence[Feed]) -> list[list[Array]]:
    call = load(model)
    return [call(list(feed.values())) for feed in feeds]


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    return Outcome([], isolated(execute, path.read_bytes(), feeds))
