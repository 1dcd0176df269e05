"""Progress of long calls, and stopping them."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from ._library import Error, ProgressCallback

T = TypeVar("T")


class Progress(NamedTuple):
    phase: str
    done: int
    total: int
    """Above 0 for a callback; the built-in meter also gets 0, for a length that is unknown."""
    loss: float = math.nan
    """NaN outside training, like the learning rate."""
    learning_rate: float = math.nan


class Meter:
    """One line that rewrites itself on a terminal or in a notebook; an occasional one in a log."""

    def __init__(self) -> None:
        self.live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.due = time.monotonic() + 0.1
        self.first: Progress | None = None
        self.started = 0.0
        self.drawn = 0

    def __call__(self, now: Progress) -> None:
        clock = time.monotonic()
        if not self.first or now.phase != self.first.phase or now.done < self.first.done:
            self.first, self.started = now, clock
            self.due = self.due if self.live else max(self.due, clock + 1)
        if clock < self.due:
            return
        self.due = clock + (0.1 if self.live else 5)
        line = f"{now.phase} {now.done}" + (f"/{now.total}" if now.total else "")
        if not math.isnan(now.loss):
            line += f"  loss {now.loss:#.4g}"
        if self.first.done < now.done <= now.total:
            rate = (now.done - self.first.done) / (clock - self.started)
            minutes, seconds = divmod(round((now.total - now.done) / rate), 60)
            line += f"  {rate:.1f}/s  {minutes}:{seconds:02} left"
        if self.live:
            print(f"\r{line:{self.drawn}}", end="", file=sys.stderr, flush=True)
            self.drawn = len(line)
        else:
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.drawn:
            print(f"\r{'':{self.drawn}}\r", end="", file=sys.stderr, flush=True)


class Watch:
    """Runs long calls on a thread of their own, so that this one can take Ctrl-C.

    A KeyboardInterrupt raised inside a ctypes callback would be printed and lost.
    """

    def __init__(self, progress: bool | Callable[[Progress], object]) -> None:
        self.progress = progress
        # Not a method, whose reference to `self` would leave the task to the cycle collector.
        self.listeners: list[Callable[[Progress], object]] = []
        self.raised: list[BaseException] = []
        listeners, raised = self.listeners, self.raised

        def tick(_context: object, pointer: Any) -> bool:
            at = pointer.contents
            now = Progress(at.phase.decode(), at.done, at.total, at.loss, at.learning_rate)
            try:
                for listener in listeners:
                    listener(now)
            except BaseException as exception:
                raised.append(exception)
            return not raised

        self.callback = ProgressCallback(tick)

    @contextlib.contextmanager
    def showing(self) -> Iterator[Callable[[Progress], object]]:
        """Gives the function that takes the progress of one long call."""
        if callable(self.progress):
            callback = self.progress
            yield lambda now: callback(now) if now.total else None
        elif not self.progress:
            yield lambda _now: None
        else:
            with contextlib.closing(Meter()) as meter:
                yield meter

    def run(self, work: Callable[[], T]) -> T:
        self.raised.clear()
        with self.showing() as listener, ThreadPoolExecutor(1, "quantry") as thread:
            self.listeners[:] = [listener]
            try:
                return thread.submit(work).result()
            except Error:
                if not self.raised:
                    raise
            except BaseException as exception:
                self.raised.append(exception)  # stops the work, which the executor waits for
        raise self.raised[0]
