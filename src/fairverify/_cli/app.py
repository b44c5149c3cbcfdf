"""The `fairverify` program: each command's flags, its printed result, and its exit code."""

import atexit
import errno
import gc
import io
import json
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO, cast

import typer
from typer.core import TyperCommand, TyperGroup

import fairverify
from fairverify import _process
from fairverify._api import COMMANDS, Command
from fairverify._errors import InputError, printable
from fairverify._options.kinds import Option, flag

if TYPE_CHECKING:
    from fairverify._report.result import Result

_JSON = Annotated[bool, typer.Option("--json", metavar="", help="Print only one JSON object.")]


class _PlainHelp:
    """Keeps typer from showing `--help` as if it took a value."""

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):  # type: ignore[misc]
            option.metavar = ""
        return option


class _Command(_PlainHelp, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value for a flag that takes one, lest it replace the first."""
        *_, met = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(met).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(f"{option.opts[0]} takes one value, and was given {times} times.")
        return super().parse_args(ctx, args)


def add_command(app: typer.Typer, command: Command) -> None:
    # Making the flags of the commands that were not typed would slow every start.
    declared = command.declared if command.name in sys.argv else {}

    def run(*, ctx: typer.Context, as_json: bool, **given: Any) -> None:
        # In the order in which they were typed, since the first model is the champion.
        typed = (key for key in ctx.params if key in given)
        given = {key: _as_keyword(given[key], declared[key]) for key in typed}
        _finish(_result(command, given, as_json=as_json), as_json=as_json)

    # typer reads the flags from the signature. One that is left out arrives as None.
    parameters = [_parameter(key, option) for key, option in declared.items()]
    parameters.append(Parameter("ctx", Parameter.KEYWORD_ONLY, annotation=typer.Context))
    parameters.append(Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=_JSON))
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    text = f"{command.description}Example: fairverify {command.name} {command.example}"
    app.command(command.name, cls=_Command, help=text, rich_help_panel=command.panel)(run)


def _result(command: Command, given: dict[str, Any], *, as_json: bool) -> "Result":
    if command.name == "mitigate":
        # The public function gives a frame, which the command does not need.
        from fairverify._analyses.mitigate import run

        return run(given["data"], command.options(given))
    try:
        return cast("Result", command.run(given))
    except KeyboardInterrupt:
        if command.name != "individual":
            raise
        # Once the search is under way it answers for itself. This is for the reading before it.
        nothing = {"schema": 1, "verdict": "undecided", "basis": "interrupted", "witnesses": []}
        nothing |= {"rows_flipped": None, "share": {"independent": None, "observed": None}}
        print(json.dumps(nothing) if as_json else "UNDECIDED\n  Interrupted before any answer.")
        raise typer.Exit(3) from None


def _finish(result: "Result", *, as_json: bool) -> NoReturn:
    if as_json:
        for warning in result.warnings:
            print(f"Warning: {printable(warning)}", file=sys.stderr)
        print(result.to_json())
    elif sys.stdout.isatty():
        from rich.console import Console

        from fairverify._report.result import document_of
        from fairverify._report.terminal import show

        show(document_of(result), Console())
    else:
        print(result)
    raise typer.Exit(result.exit_code)


def _parameter(name: str, option: Option) -> Parameter:
    declared: Any = typer.Argument(metavar=option.metavar, help=option.help)
    if not option.is_positional:
        declared = typer.Option(
            f"{flag(name)}/{flag(f'no_{name}')}" if option.default is True else flag(name),
            metavar=option.metavar,
            help=option.help + (" Repeatable." if option.kind.is_repeatable else ""),
            rich_help_panel=option.panel,
            show_default=False,
        )
    annotation = Annotated[option.kind.parsed_as | None, declared]  # type: ignore[name-defined]
    default = Parameter.empty if option.is_required else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _as_keyword(parsed: Any, option: Option) -> Any:
    """A flag that was left out must be None, or it would override the config."""
    if parsed == []:
        return None
    is_lone_list = option.kind.has_commas and parsed and len(parsed) == 1
    return parsed[0].split(",") if is_lone_list else parsed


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


class _Program(_PlainHelp, TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (EOFError, BrokenPipeError) as error:
            # typer would exit 1 on these, which means "violated".
            raise RuntimeError("a stream ended early") from error


def _app() -> typer.Typer:
    app = typer.Typer(
        cls=_Program,
        callback=_program,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog="Exit codes: 0 holds or done, 1 violated, 2 bad input or trouble with the machine, "
        "3 undecided, 4 our own bug.",
    )
    for command in COMMANDS.values():
        add_command(app, command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fairverify {fairverify.__version__}")
        raise typer.Exit


_VERSION = typer.Option("--version", metavar="", callback=_show_version, help="Show the version.")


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
        _app()(prog_name="fairverify")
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
