"""Runs a command, prints its result and leaves with its exit code."""

import json
import sys
from collections import Counter
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, cast

import typer
from typer.core import TyperCommand

from fairverify._api import Command
from fairverify._errors import InputError, printable
from fairverify._options.declaring import Option
from fairverify._options.kinds import flag

if TYPE_CHECKING:
    from fairverify._report.result import Result

_JSON = Annotated[bool, typer.Option("--json", metavar="", help="Print only one JSON object.")]


class PlainHelp:
    """Keeps typer from showing `--help` as if it took a value."""

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):  # type: ignore[misc]
            option.metavar = ""
        return option


class _Command(PlainHelp, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value for a flag that takes one, lest it replace the first."""
        *_, met = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(met).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(f"{option.opts[0]} takes one value, and was given {times} times.")
        return super().parse_args(ctx, args)


def add_command(app: typer.Typer, command: Command) -> None:
    def run(*, ctx: typer.Context, as_json: bool, **given: Any) -> None:
        # In the order in which they were typed, since the first model is the champion.
        given = {key: given[key] for key in ctx.params if key in given}
        _finish(_result(command, given, as_json=as_json), as_json=as_json)

    # typer reads the flags from the signature. One that is left out arrives as None.
    parameters = [_parameter(key, option) for key, option in command.declared.items()]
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
            callback=_split_commas if option.kind.has_commas else None,
        )
    annotation = Annotated[option.kind.parsed_as | None, declared]  # type: ignore[name-defined]
    default = Parameter.empty if option.is_required else None
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _split_commas(values: list[str] | None) -> list[str]:
    # Older releases of typer fail on None here, and turn an empty list back into it.
    return values[0].split(",") if values and len(values) == 1 else values or []
