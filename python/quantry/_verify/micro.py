"""TFLite Micro's interpreter, with its reference kernels. It cannot tell which operators CMSIS-NN
would speed up, so it reports none as left."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tflite_micro.python.tflite_micro.runtime import Interpreter
from tflite_micro.tensorflow.lite.micro.python.schema_py_generated import Model

from .._arrays import Array
from .tflite import decode, encode, isolated
from .tool import Feed, Outcome

ARENA_BYTES = 1 << 26  # more than any microcontroller has


def load(model: bytes) -> Callable[[Sequence[Array]], list[Array]]:
    """The model as a function of real values."""
    micro = Interpreter.from_bytes(model, arena_size=ARENA_BYTES)
    outputs = range(Model.GetRootAs(model).Subgraphs(0).OutputsLength())

    def call(inputs: Sequence[Array]) -> list[Array]:
        for index, values in enumerate(inputs):
            micro.set_input(encode(values, micro.get_input_details(index)), index)
        micro.invoke()
        return [decode(micro.get_output(i), micro.get_output_details(i)) for i in outputs]

    return call


def execute(model: bytes, feeds: Sequence[Feed]) -> list[list[Array]]:
    call = load(model)
    return [call(list(feed.values())) for feed in feeds]


def run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
    return Outcome([], isolated(execute, path.read_bytes(), feeds))
