"""Trouble with the machine, which must read neither as a verdict nor as our bug."""

import errno
import os
from collections.abc import Callable
from typing import Any, TextIO

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE)


class GuardedStream:
    """Notes its first failure in place of raising it, since typer and rich would exit 1."""

    def __init__(self, stream: TextIO | None, name: str) -> None:
        # Python has no stream for a closed descriptor. Writing to this one fails likewise.
        self._stream = stream or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
        self._name = name
        self.failure: str | None = None

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            # A reader such as `head` that leaves early has what it wants, and the verdict stands.
            if not isinstance(error, BrokenPipeError):
                reason = "it is closed" if error.errno == errno.EBADF else error.strerror
                self.failure = f"Cannot write to {self._name}: {reason}."
            # Python would try the unwritten text again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def trouble_behind(error: BaseException | None) -> str | None:
    """Give a message if the error, or one that led to it, is the machine's."""
    seen = []
    while error is not None and error not in seen:
        code = error.errno if isinstance(error, OSError) else None
        if isinstance(error, MemoryError) or code == errno.ENOMEM:
            return "Too little memory. Free some, or use a smaller table or fewer --jobs."
        if code in _NO_ROOM:
            return f"The machine has run out of room: {os.strerror(code)}."
        seen.append(error)
        error = error.__cause__ or error.__context__
    return None
