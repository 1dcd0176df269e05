"""Joins batches in temporary files. The library reads samples in any order and many times, which a
loader cannot offer, and they may not fit in memory."""

import math
import shutil
import tempfile
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

import numpy as np

from ._arrays import Arrays, gather
from ._batches import Batch
from ._library import InputError

# An iterable of unknown length that passes one of these is taken to be endless.
MOST_BYTES = 8 << 30
MOST_BATCHES = 1_000_000
HOW_TO_READ_LESS = "say how much of it to read, with steps= for qat and samples= otherwise"


def form(arrays: Arrays) -> str:
    """All but the number of samples, as in "float32[3, 16, 16]"."""
    names = {key: f"{key}: " if isinstance(key, str) else "" for key in arrays}
    return ", ".join(
        f"{names[k]}{arrays[k].dtype}{list(arrays[k].shape[1:])}" for k in sorted(arrays)
    )


class Spool:
    def __init__(self) -> None:
        self.first: Arrays = {}
        self.files: dict[str | int, IO[bytes]] = {}
        self.rows = self.bytes = 0

    def add(self, arrays: Arrays, rows: int) -> None:
        if not self.first:
            self.first = arrays
            self.files = {key: tempfile.TemporaryFile() for key in arrays}  # noqa: SIM115
        if form(arrays) != form(self.first):
            raise InputError(
                f"after {self.rows} samples of {form(self.first)} come some of {form(arrays)}"
            )
        for key, array in arrays.items():
            self.bytes += self.files[key].write(array.tobytes())
        self.rows += rows

    def join(self) -> Arrays:
        """The arrays outlive the spool."""
        joined: Arrays = {}
        for key, file in self.files.items():
            first = self.first[key]
            file.flush()
            joined[key] = np.memmap(file, first.dtype, "r").reshape(-1, *first.shape[1:])
        return joined

    def close(self) -> None:
        for file in self.files.values():
            file.close()


class Extent(NamedTuple):
    enough: float
    """How many samples to read at most."""
    size: float
    """How many there are, or infinity if there is no telling."""
    sized: bool
    """Whether the iterable is sure to end."""

    @property
    def most(self) -> float:
        return min(self.enough, self.size)


class Collected(NamedTuple):
    samples: Arrays
    labels: Arrays
    unlabelled_because: str = ""


def check_room(samples: Spool, batches: int, extent: Extent) -> None:
    """Refuses at the first batch what is sure not to fit, and later what shows no end."""
    folder = tempfile.gettempdir()
    if batches == 1 and samples.rows and math.isfinite(extent.size):
        needed = extent.most * samples.bytes / samples.rows
        if needed > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"{extent.most:.0f} samples take {needed / 1e9:.1f} GB, and {folder} has "
                f"{free / 1e9:.1f} GB free; set TMPDIR, give a path, or {HOW_TO_READ_LESS}"
            )
    unbounded = not extent.sized and math.isinf(extent.enough)
    if unbounded and (samples.bytes > MOST_BYTES or batches > MOST_BATCHES):
        raise InputError(f"the data has not ended after {samples.rows} samples; {HOW_TO_READ_LESS}")


def add_samples(samples: Spool, batch: Batch) -> None:
    try:
        samples.add(batch.inputs, batch.rows)
    except InputError as error:
        raise InputError(
            f"{error}; pad sequences to one length, or give the path of the pictures with resize="
        ) from None


def add_labels(labels: Spool, batch: Batch) -> str:
    """Returns why they are of no use, if so: a detector's, say, are a list of boxes."""
    try:
        arrays = gather(batch.labels)
        if any(len(array) != batch.rows or not array.size for array in arrays.values()):
            return "there is not one for each sample"
        labels.add(arrays, batch.rows)
    except InputError:
        return "they do not stack into one array"
    return ""


def collect(
    batches: Iterable[Batch],
    extent: Extent,
    labelled: bool,
    tell: Callable[[int], object],
) -> Collected:
    """`tell` gets the number of samples so far."""
    samples, labels, why = Spool(), Spool(), ""
    try:
        for count, batch in enumerate(batches, 1):
            add_samples(samples, batch)
            if labelled and not why and batch.labels is not None:
                why = add_labels(labels, batch)
            check_room(samples, count, extent)
            tell(samples.rows)
            if samples.rows >= extent.enough:
                break
        if not samples.bytes:
            raise InputError("the data has no batches; an iterator can be read only once")
        return Collected(samples.join(), {} if why else labels.join(), why)
    finally:
        samples.close()
        labels.close()
