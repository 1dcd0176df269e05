"""The many ways in which people hold their samples, as one stream of batches."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _torch
from ._arrays import Array, Arrays, as_array, gather, to_numpy
from ._library import InputError

Shape: TypeAlias = tuple[int | None, ...]
LABEL_KEYS = ("label", "labels", "target")


class Inputs(NamedTuple):
    """What a model takes."""

    shapes: Mapping[str, Shape | None]
    """Of those that data must fill, where they are known."""
    optional: Collection[str] = ()
    """Those that data may fill: a state's first value, or a module's parameter with a default."""


Signature: TypeAlias = Callable[[], Inputs]
"""A function, since it reads the model, which plain arrays can do without."""


class Batch(NamedTuple):
    inputs: Arrays
    labels: Any
    """As they came, since they may be of no use; None if there are none."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.inputs.values())))


def split_mapping(item: Mapping[Any, Any], model: Inputs, labelled: bool) -> Batch:
    names = {*model.shapes, *model.optional}
    label_keys = [key for key in LABEL_KEYS if labelled and key in item and key not in names]
    if model.shapes.keys() <= item.keys():
        inputs = {key: value for key, value in item.items() if key in names}
    else:  # the library matches arrays by their shapes
        inputs = {key: as_array(value) for key, value in item.items() if key not in label_keys}
        inputs = {key: array for key, array in inputs.items() if array is not None}
    if not inputs:
        raise InputError(f"expected an array of numbers under one of the keys {list(item)}")
    return Batch(gather(inputs), item[label_keys[0]] if label_keys else None)


def is_row_of_numbers(item: Any) -> bool:
    return isinstance(item, list) and all(isinstance(part, int | float) for part in item)


def split(item: Any, signature: Signature) -> Batch:
    """Labels follow the inputs, as in a DataLoader's batches, and what follows them is left."""
    if isinstance(item, Mapping):
        return split_mapping(item, signature(), labelled=len(item) > 1)
    if not isinstance(item, tuple | list) or not item or is_row_of_numbers(item):
        return Batch(gather(item), None)
    if isinstance(item[0], tuple | list | Mapping):
        inputs, count = gather(item[0]), 1
    else:
        count = max(len(signature().shapes), 1) if len(item) > 1 else 1
        inputs = dict(enumerate(map(to_numpy, item[:count])))
    return Batch(inputs, item[count] if len(item) > count else None)


def split_whole(data: Any, signature: Signature) -> Batch:
    """A dictionary by itself is like an .npz file, whose other arrays are no labels."""
    if isinstance(data, Mapping):
        return split_mapping(data, signature(), labelled=False)
    return split(data, signature)


def is_one_batch(data: Any, signature: Signature) -> bool:
    if hasattr(data, "__array__") or isinstance(data, Mapping | tuple):
        return True
    # A list holds batches, unless its arrays cannot be: `next(iter(loader))` gives [x, y].
    if not isinstance(data, list) or not data or not all(hasattr(item, "ndim") for item in data):
        return False
    return len({item.ndim for item in data}) > 1 or (len(data) > 1 and len(signature().shapes) > 1)


def is_dataset(data: Any) -> bool:
    """Whether it gives its samples by index, as torch's map-style datasets do."""
    indexed = hasattr(data, "__getitem__") and isinstance(data, Sized)
    return indexed and not _torch.is_iterable_dataset(data)


def spread(count: int, among: int) -> list[int]:
    return [(2 * i + 1) * among // (2 * count) for i in range(count)]


def lacks_sample_axis(array: Array, shape: Shape) -> bool:
    """Whether `array` can only be one sample of an input of that shape."""
    sizes = [size for size in shape[1:] if size is not None]
    if len(sizes) == len(shape) - 1:
        return array.ndim < len(shape) and array.size == math.prod(sizes)
    pairs = zip(array.shape, shape[1:], strict=False)
    return array.ndim == len(shape) - 1 and all(want in (None, got) for got, want in pairs)


def with_sample_axis(sample: Batch) -> Batch:
    inputs = {key: array[np.newaxis] for key, array in sample.inputs.items()}
    labels = as_array(sample.labels)
    if labels is None:  # none, or none that could be stacked
        return Batch(inputs, None if sample.labels is None else [sample.labels])
    return Batch(inputs, labels[np.newaxis])


class Stream:
    """An iterable of samples or of batches, to be read once."""

    def __init__(self, data: Any) -> None:
        if hasattr(data, "get_next"):  # ONNX Runtime's CalibrationDataReader
            data = iter(data.get_next, None)
        elif callable(data) and not isinstance(data, Iterable):  # LiteRT's representative dataset
            data = data()
        if not isinstance(data, Iterable) and not is_dataset(data):
            raise InputError(f"data is a path, arrays, a dataset or an iterable, not {type(data)}")
        self.data: Any = data
        # A list by itself is no dataset, since it may as well hold batches.
        candidates = () if isinstance(data, list) else (data, getattr(data, "dataset", None))
        self.dataset: Any = next(filter(is_dataset, candidates), None)
        """What it draws its samples from, if that is known."""

    @functools.cached_property
    def first(self) -> Any:
        """Leaves it to be read again."""
        items = self.items(math.inf)
        first = next(items, None)
        if first is None:
            raise InputError("the data has no batches; an iterator can be read only once")
        if self.dataset is None:
            self.data = itertools.chain([first], items)
        return first

    def items(self, spread_to: float) -> Iterator[Any]:
        """A dataset is often sorted by class, so a part of it is taken from all over."""
        size = 0 if self.dataset is None else len(self.dataset)
        chosen = spread(int(spread_to), size) if spread_to < size else range(size)
        if self.data is self.dataset:
            return (self.data[index] for index in chosen)
        source: Iterable[Any] = self.data
        return iter(_torch.narrow(source, chosen) if len(chosen) < size else source)

    def holds_samples(self, first: Batch, signature: Signature) -> bool:
        if getattr(self.data, "batch_sampler", None) is not None:  # a DataLoader that batches
            return False
        key, array = next(iter(first.inputs.items()))
        shapes = signature().shapes
        shape = shapes.get(str(key), next(iter(shapes.values()), None))
        if self.data is self.dataset:
            return shape is None or array.ndim < len(shape)
        return shape is not None and lacks_sample_axis(array, shape)

    def batches(self, signature: Signature, spread_to: float = math.inf) -> Iterator[Batch]:
        single = None
        for item in self.items(spread_to):
            batch = split(item, signature)
            single = self.holds_samples(batch, signature) if single is None else single
            yield with_sample_axis(batch) if single else batch

    def example(self, signature: Signature) -> Arrays:
        batch = split(self.first, signature)
        return (with_sample_axis(batch) if self.holds_samples(batch, signature) else batch).inputs

    def augments(self, signature: Signature) -> bool:
        """Whether its dataset gives another sample each time that it is asked for the same."""
        if self.dataset is None:
            return False
        for index in spread(8, len(self.dataset)):
            try:
                a, b = (split(self.dataset[index], signature).inputs for _ in range(2))
            except InputError:  # only the loader's own collate function understands them
                return False
            if not all(np.array_equal(a[key], b[key], equal_nan=True) for key in a):
                return True
        return False
