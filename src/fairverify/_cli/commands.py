"""Runs a command, prints its result and leaves with its exit code."""

import inspect
import json
import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

import fairverify
from fairverify._api import COMMANDS, Command, options_of
from fairverify._errors import InputError, printable
from fairverify._options.kinds import Option, flag

if TYPE_CHECKING:
    from fairverify._report.result import Result


class PlainHelp:
    """Keeps typer from showing `--help` as if it took a value."""

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):  # type: ignore[misc]
            option.metavar = ""
        return option


class _Command(PlainHelp, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value for a flag that takes one, lest it replace the first."""
        values, _, met = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(met).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(f"{option.opts[0]} takes one value, and was given {times} times.")
        # The first is the champion, and only here is it known which of two flags came first.
        sources = [option.name for option in met if option.name in ("model", "scores")]
        if self.name == "compare" and sources[:1] == ["scores"] and "model" in sources:
            ctx.default_map = {"champion": values["scores"][0]}
        return super().parse_args(ctx, args)


def add_command(app: typer.Typer, name: str, panel: str | None) -> None:
    def run(*, as_json: bool, **given: Any) -> None:
        _finish(getattr(fairverify, name)(**given), as_json=as_json)

    command = COMMANDS[name]
    special: dict[str, Callable[..., None]] = {"individual": _individual, "mitigate": _mitigate}
    required = {"out": command.options["out"]} if name in ("explain", "repair", "mitigate") else {}
    text = f"{command.description}Example: fairverify {name} {command.example}"
    function = with_flags(special.get(name, run), command, required)
    app.command(name, cls=_Command, help=text, rich_help_panel=panel)(function)


def _individual(*, as_json: bool, **given: Any) -> None:
    try:
        result = fairverify.individual(**given)
    except KeyboardInterrupt:
        # Once the search is under way it answers for itself. This is for the reading before it.
        nothing = {"schema": 1, "verdict": "undecided", "basis": "interrupted", "witnesses": []}
        nothing |= {"rows_flipped": None, "share": {"independent": None, "observed": None}}
        print(json.dumps(nothing) if as_json else "UNDECIDED\n  Interrupted before any answer.")
        raise typer.Exit(3) from None
    _finish(result, as_json=as_json)


def _mitigate(*, as_json: bool, **given: Any) -> None:
    """The public function gives a frame, which the command does not need."""
    from fairverify._analyses.mitigate import run

    _finish(run(given["data"], options_of("mitigate", given)), as_json=as_json)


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


_JSON = Annotated[
    bool, typer.Option("--json", metavar="", help="Print one JSON object and nothing else.")
]


def with_flags(
    run: Callable[..., None], command: Command, required: dict[str, Option]
) -> Callable[..., None]:
    """Give `run` the signature that typer reads. A flag that is left out arrives as None.

    `required` holds flags that only the command line needs.
    """
    own = inspect.signature(command.function).parameters
    parameters = [
        _parameter(name, Annotated[str, typer.Argument(metavar=each.metavar, help=each.help)])
        for name, each in command.arguments.items()
    ]
    parameters = [each.replace(default=own[each.name].default) for each in parameters]
    for name, option in {**command.options, **required}.items():
        is_required = name in required and option.default is None
        is_required |= name in own and own[name].default is inspect.Parameter.empty
        parameter = _parameter(name, _flag(name, option))
        parameters.append(parameter if is_required else parameter.replace(default=None))
    parameters.append(_parameter("as_json", _JSON).replace(default=False))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)


def _flag(name: str, option: Option) -> Any:
    spelling = f"{flag(name)}/{flag(f'no_{name}')}" if option.default is True else flag(name)
    declared = typer.Option(
        spelling,
        metavar=option.metavar,
        help=option.help,
        rich_help_panel=option.panel,
        show_default=False,
        callback=_split_commas if option.kind.has_commas else None,
    )
    return Annotated[option.kind.parsed_as | None, declared]


def _split_commas(values: list[str] | None) -> list[str]:
    # Older releases of typer fail on None here, and turn an empty list back into it.
    return values[0].split(",") if values and len(values) == 1 else values or []
