"""Printing a command's result and leaving with its exit code."""

import os
import sys
from typing import TYPE_CHECKING, NoReturn

import typer

from fairverify._errors import printable

if TYPE_CHECKING:
    from fairverify._report.result import Result


def finish(result: "Result", *, as_json: bool) -> NoReturn:
    try:
        _show(result, as_json=as_json)
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader such as `head` that leaves early must not turn the verdict into another code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise typer.Exit(result.exit_code)


def _show(result: "Result", *, as_json: bool) -> None:
    if as_json:
        for warning in result.warnings:
            print(f"Warning: {printable(warning)}", file=sys.stderr)
        print(result.to_json())
    elif sys.stdout.isatty():
        from rich.console import Console

        result._print(Console())
    else:
        print(result)
