"""The `fairverify` program: its commands, and the exit codes for failures."""

import atexit
import gc
import io
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from typing import Annotated, Any, TextIO, cast

import typer
from typer.core import TyperGroup

import fairverify
from fairverify import _process
from fairverify._api import COMMANDS
from fairverify._cli.commands import PlainHelp, add_command
from fairverify._cli.machine import GuardedStream, trouble_behind
from fairverify._errors import InputError, printable

BAD_INPUT, OUR_BUG = 2, 4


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
_GROUPS = {
    "Judge a model": ("demo", "review", "audit", "exact", "individual", "segments", "probe"),
    "Explain and fix": ("proxies", "repair", "compare"),
    "Evidence and PAT": ("check", "population", "export", "crosscheck"),
    "The paper's methods": ("envelope", "explain", "mitigate"),
}
_PANELS = {name: panel for panel, names in _GROUPS.items() for name in names if name in COMMANDS}
for name in dict.fromkeys([*_PANELS, *COMMANDS]):
    add_command(app, name, _PANELS.get(name))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fairverify {fairverify.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", metavar="", callback=_show_version, help="Show the version."),
    ] = False,
) -> None:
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
    out = GuardedStream(sys.stdout, "standard output")
    err = GuardedStream(sys.stderr, "standard error")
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
        return _failed(error)
    return 0


def _failed(error: BaseException) -> int:
    if message := str(error) if isinstance(error, InputError) else trouble_behind(error):
        return _refuse(message)
    traceback.print_exception(error)
    print("This is a bug in FairVerify. Please report it with the lines above.", file=sys.stderr)
    return OUR_BUG


def _refuse(message: str) -> int:
    print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return BAD_INPUT
