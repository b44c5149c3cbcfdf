"""One deadline for every stage of a run."""

import time
from dataclasses import dataclass


@dataclass
class Clock:
    deadline: float
    whole: "Clock | None" = None
    interrupted: bool = False

    @property
    def left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)

    def check(self) -> None:
        if not self.left:
            raise TimeoutError

    def part(self, share: float) -> "Clock":
        """A clock that leaves the rest of the time to later stages."""
        return Clock(time.monotonic() + self.left * max(share, 1e-9), self)

    def interrupt(self) -> None:
        """After Ctrl-C there is no time left for any stage."""
        self.deadline, self.interrupted = 0.0, True
        if self.whole:
            self.whole.interrupt()
