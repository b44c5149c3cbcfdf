"""What ends a run early: one deadline for all of its stages, and Ctrl-C."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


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
