"""What every vendor's tool looks like from the outside.

A tool is a module of this package with `run`, and a row in `routes.py`. The module imports the
vendor's packages at its top, and is itself imported only when it is used.
"""

import contextlib
import importlib
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple, TypeAlias

from .._arrays import Array
from .._library import Error, InputError

Feed: TypeAlias = Mapping[str, Array]
"""The inputs of one call of the model, by name, in the file's order and shapes. Where a port
holds codes, these are the real values that they stand for."""


class Left(NamedTuple):
    """A node that the tool did not put on the device, under the tool's names."""

    name: str
    op: str


class Outcome(NamedTuple):
    left_on_cpu: list[Left]
    outputs: list[list[Array]] | None = None
    """For each feed, the real values of the outputs in the file's order. None if the tool only
    compiles."""


class DeviceError(Error):
    """The vendor's tool refused the file, or failed on it."""


class Tool(NamedTuple):
    module: str
    """Has `run(path: Path, target: str, feeds: Sequence[Feed]) -> Outcome`."""
    title: str
    extra: str
    """The extra of Quantry's package that installs it."""
    packages: Mapping[str, str]
    """The name to import, and the name on PyPI."""

    def check_installed(self) -> None:
        missing = [p for name, p in self.packages.items() if not importlib.util.find_spec(name)]
        if missing:
            raise InputError(
                f"{self.title} needs {' and '.join(missing)}: pip install 'quantry[{self.extra}]'"
            )

    def run(self, path: Path, target: str, feeds: Sequence[Feed]) -> Outcome:
        """`target` is the name of a built-in one."""
        self.check_installed()
        with silenced():
            module = importlib.import_module(f".{self.module}", __package__)
            try:
                outcome: Outcome = module.run(path, target, feeds)
            except Exception as error:  # each vendor raises types of its own
                cause = str(error).strip() or type(error).__name__
                raise DeviceError(f"{self.title} fails on {path.name}: {cause}") from error
        return outcome


@contextlib.contextmanager
def silenced() -> Iterator[IO[str]]:
    """The tools print a lot, from native code too, and standard output is for the result."""
    with tempfile.TemporaryFile("a+", errors="replace") as log, contextlib.ExitStack() as undo:
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved = os.dup(descriptor)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, descriptor)
            undo.callback(stream.flush)
            os.dup2(log.fileno(), descriptor)
        yield log
