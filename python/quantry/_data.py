"""What a caller gives as `data` or `eval`, on its way to a path or to arrays."""

import functools
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sized
from pathlib import Path
from typing import Any, NamedTuple

from . import _spool
from ._arrays import Arrays, gather, is_path
from ._batches import Signature, Stream, is_one_batch, split_whole
from ._library import InputError
from ._progress import Progress

AUGMENTS_ONCE = (
    "the data is read once, so each sample keeps one augmentation through all epochs; "
    "for fresh ones use flip= and shift=, chain several passes with epochs=1, or quantry.prepare"
)


class Need(NamedTuple):
    """How much of an iterable a command has use for."""

    samples: float = math.inf
    in_order: bool = False
    labels: bool = True
    epochs: bool = False
    """Whether it may go over the samples more than once."""


class Data(NamedTuple):
    samples: str | os.PathLike[str] | Arrays
    labels: Arrays
    warnings: list[str]


class Links(os.PathLike[str]):
    """A temporary folder in which the library finds the files in this order."""

    def __init__(self, paths: Iterable[Any]) -> None:
        self.folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, self.folder)
        for index, path in enumerate(map(Path, paths)):
            if not path.is_file():
                raise InputError(f"{path}: there is no such file")
            Path(self.folder, f"{index}-{path.name}").symlink_to(path.absolute())

    def __fspath__(self) -> str:
        return self.folder


class Source:
    def __init__(self, data: Any) -> None:
        self.data = data

    @functools.cached_property
    def stream(self) -> Stream:
        return Stream(self.data)

    def example(self, signature: Signature) -> Arrays | None:
        """A batch of the inputs, unless they are in files."""
        if self.data is None or is_path(self.data):
            return None
        if is_one_batch(self.data, signature):
            return split_whole(self.data, signature).inputs
        return None if is_path(self.stream.first) else self.stream.example(signature)

    def read(self, signature: Signature, need: Need, tell: Callable[[Progress], object]) -> Data:
        if is_path(self.data):
            return Data(self.data, {}, [])
        if is_one_batch(self.data, signature):
            inputs, labels = split_whole(self.data, signature)
            return Data(inputs, gather(labels) if need.labels and labels is not None else {}, [])
        if self.stream.dataset is None and is_path(self.stream.first):
            return Data(Links(self.stream.data), {}, [])
        return self._read_stream(signature, need, tell)

    def _read_stream(
        self, signature: Signature, need: Need, tell: Callable[[Progress], object]
    ) -> Data:
        stream = self.stream
        # A list is in memory already, so the library may as well choose among all of it.
        enough = math.inf if isinstance(self.data, list) else need.samples
        size = math.inf if stream.dataset is None else len(stream.dataset)
        extent = _spool.Extent(enough, size, sized=isinstance(self.data, Sized))
        total = int(extent.most) if math.isfinite(extent.most) else 0
        found = _spool.collect(
            stream.batches(signature, math.inf if need.in_order else enough),
            extent,
            need.labels,
            lambda rows: tell(Progress("reading", min(rows, total or rows), total)),
        )
        warnings = []
        if found.unlabelled_because:
            warnings.append(f"the batches' labels are not used: {found.unlabelled_because}")
        if need.epochs and size <= enough and stream.augments(signature):
            warnings.append(AUGMENTS_ONCE)
        return Data(found.samples, found.labels, warnings)
