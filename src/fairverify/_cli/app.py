"""The `fairverify` program: its commands, and the exit codes for failures."""

import atexit
import errno
import gc
import io
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Annotated, Any, TextIO, cast

import typer
from typer.core import TyperGroup

import fairverify
from fairverify import _process
from fairverify._api import COMMANDS
from fairverify._cli.commands import PlainHelp, add_command
from fairverify._errors import InputError, printable

BAD_INPUT, OUR_BUG = 2, 4
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE)


class _GuardedStream:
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


def _trouble_behind(error: BaseException | None) -> str | None:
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


class _Program(PlainHelp, TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EOFError, BrokenPipeError) as error:
            # typer would exit 1 on these, which means "violated".
            raise RuntimeError("a stream ended early") from error


app = typer.Typer(
    cls=_Program,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 holds or done, 1 violated, 2 bad input or trouble with the machine, "
    "3 undecided, 4 our own bug.",
)
for command in COMMANDS.values():
    add_command(app, command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fairverify {fairverify.__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", metavar="", callback=_show_version, help="Show the version.")


@app.callback()
def _program(version: Annotated[bool, _VERSION] = False) -> None:
    """Audit a model's decisions, prove or refute its fairness, and repair it."""


def main() -> None:
    # Importing the libraries makes a great many objects that last until the end. Searching them
    # for garbage, on the way and at exit, would take a sixth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # Whoever has replaced the stream is running us inside a program of their own.
    _process.is_ours = sys.stdout is sys.__stdout__
    out = _GuardedStream(sys.stdout, "standard output")
    err = _GuardedStream(sys.stderr, "standard error")
    with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, err)):
        code = _run()
        out.flush()
        if out.failure:
            code = _refuse(out.failure)
        err.flush()
    sys.exit(BAD_INPUT if err.failure else code)


def _run() -> int:
    try:
        app(prog_name="fairverify")
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        raise
    # Not only Exception: a panic in a compiled library must not exit 1, which means "violated".
    except BaseException as error:
        if message := str(error) if isinstance(error, InputError) else _trouble_behind(error):
            return _refuse(message)
        traceback.print_exception(error)
        print("This is a bug in FairVerify. Please report the lines above.", file=sys.stderr)
        return OUR_BUG
    return 0


def _refuse(message: str) -> int:
    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return BAD_INPUT
