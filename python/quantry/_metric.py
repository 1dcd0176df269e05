"""A Python function as the library's metric."""

from collections.abc import Callable
from typing import Any

from ._arrays import Array, copy_of
from ._library import MetricCallback


def unpack(described: Any, count: int) -> Array | dict[str, Array] | tuple[Array, ...]:
    """One array as it is; several by name, or else by position."""
    arrays = [copy_of(each) for each in described[:count]]
    names = [each.name and each.name.decode(errors="replace") for each in described[:count]]
    if count == 1:
        return arrays[0]
    return dict(zip(names, arrays, strict=True)) if all(names) else tuple(arrays)


def as_callback(metric: Callable[[Any, Any], Any], raised: list[BaseException]) -> Any:
    """What the function raises goes into `raised`, and ends the task."""

    def score(_context: object, pointer: Any, out: Any) -> bool:
        data = pointer.contents
        try:
            outputs = unpack(data.outputs, data.n_outputs)
            out[0] = float(metric(outputs, unpack(data.labels, data.n_labels)))
        except BaseException as exception:
            raised.append(exception)
        return not raised

    return MetricCallback(score)
