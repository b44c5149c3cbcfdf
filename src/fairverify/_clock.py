"""The course of a long run: one deadline for all of its stages, Ctrl-C, and progress bars."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol


@dataclass
class Clock:
    # Seconds from `started`. It may be infinite.
    limit: float
    whole: "Clock | None" = None
    started: float = field(default_factory=lambda: time.monotonic())
    interrupted: bool = False
    # Whether some work on this clock, or on a part of it, was cut short.
    ran_out: bool = False

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        return max(self.limit - self.spent, 0.0)

    def check(self) -> None:
        if not self.left:
            raise TimeoutError

    def part(self, share: float) -> "Clock":
        """A clock that leaves the rest of the time to later stages."""
        return Clock(self.left * max(share, 1e-9), self)

    def at_most(self, seconds: float) -> "Clock":
        return Clock(min(self.left, seconds), self)

    @contextmanager
    def paused(self) -> Iterator[None]:
        since = time.monotonic()
        yield
        clock: Clock | None = self
        while clock:
            clock.started, clock = clock.started + time.monotonic() - since, clock.whole

    def note_time_out(self) -> None:
        self.ran_out = True
        if self.whole:
            self.whole.note_time_out()

    def interrupt(self) -> None:
        """After Ctrl-C there is no time left for any stage."""
        self.limit, self.interrupted = 0.0, True
        if self.whole:
            self.whole.interrupt()


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn Ctrl-C into a flag, so that it cannot land between two halves of an update."""
    pressed = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    if not in_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed
        return
    signal.signal(signal.SIGINT, lambda number, frame: pressed.set())
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


# Two bars at once would draw over each other, so the outer one alone is shown.
_showing = threading.Lock()


class Advance(Protocol):
    """Moves a bar to an absolute position."""

    def __call__(self, completed: float, detail: str = "") -> None: ...


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Advance]:
    """In a terminal, show a bar until the block ends. `total` is None where it is unknown."""
    if _showing.locked() or not (sys.stderr and sys.stderr.isatty()):
        yield lambda completed, detail="": None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    console = Console(stderr=True)
    bars = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    with _showing, bars:
        task = bars.add_task(description, total=total, detail="")
        yield lambda completed, detail="": bars.update(task, completed=completed, detail=detail)
