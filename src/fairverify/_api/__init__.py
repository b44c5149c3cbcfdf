"""The public functions. Their settings and docstrings also make the command line."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter
from typing import Any, ParamSpec, TypeVar

from fairverify._errors import InputError, suggestion
from fairverify._options import SETTINGS, Options
from fairverify._options.kinds import PANELS, Option

P = ParamSpec("P")
R = TypeVar("R")
# What else an argument may be in Python.
_IN_PYTHON = {
    "MODEL": "Or a fitted estimator or pipeline, or a function from a pandas frame to decisions.",
    "DATA": "Or a pandas or polars frame, a numpy array, or a mapping of columns.",
    "CERTIFICATE": "Or its parsed JSON.",
}
_SECTIONS = "Bad input raises `InputError`.\n\nParameters\n----------\n"


@dataclass(frozen=True)
class Command:
    name: str
    # From the arguments and the checked options to the result.
    compute: Callable[..., Any]
    # Its heading in `--help`, and what follows its name on a command line.
    panel: str
    example: str

    @functools.cached_property
    def declared(self) -> dict[str, Option]:
        """The arguments, and then the options in the order of `--help`."""
        items = SETTINGS[self.name].declared.items()
        return dict(sorted(items, key=lambda i: (not i[1].is_positional, PANELS.index(i[1].panel))))

    @property
    def description(self) -> str:
        return (inspect.getdoc(self.compute) or "").partition("Returns a")[0]

    def options(self, given: Mapping[str, Any], loads: dict[str, Any] | None = None) -> Options:
        """Check the arguments and keywords, and that the outputs would replace nothing of value."""
        arguments = {n: given.get(n) for n, option in self.declared.items() if option.is_positional}
        keywords = {name: value for name, value in given.items() if name not in arguments}
        options = Options.of(keywords, self.name, in_review=loads is not None)
        options = replace(options, arguments=arguments, loads=loads)
        options.require_room()
        return options

    def run(self, given: Mapping[str, Any]) -> Any:
        """Compute the result, and write the page, workbook and JUnit file that were asked for."""
        options = self.options(given)
        result, outputs = self.compute(*options.arguments.values(), options), options.outputs
        if outputs.html or outputs.xlsx or outputs.junit:
            from fairverify._report.files import write_outputs

            write_outputs(result, options)
        return result


COMMANDS: dict[str, Command] = {}


def command(
    settings: Callable[P, object], panel: str, example: str
) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Make a public function, whose parameters are the fields of `settings`, and its command."""

    def declare(compute: Callable[..., R]) -> Callable[P, R]:
        made = COMMANDS[compute.__name__] = Command(compute.__name__, compute, panel, example)
        parameters = [_parameter(name, option) for name, option in made.declared.items()]
        signature = inspect.signature(compute).replace(parameters=parameters)

        @functools.wraps(compute, assigned=("__module__", "__name__", "__qualname__"))
        def public(*args: P.args, **kwargs: P.kwargs) -> R:
            for name in (name for name in kwargs if name not in made.declared):
                raise InputError(f"Unknown option {name!r}. {suggestion(name, made.declared)}")
            result: R = made.run(kwargs | signature.bind(*args, **kwargs).arguments)
            return result

        public.__signature__ = signature  # type: ignore[attr-defined]
        entries = "".join(_entry(name, option) for name, option in made.declared.items())
        public.__doc__ = f"{inspect.getdoc(compute)}\n\n{_SECTIONS}{entries}"
        return public

    return declare


def _parameter(name: str, option: Option) -> Parameter:
    if not option.is_positional:
        return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option.takes | None)
    default = Parameter.empty if option.is_required else None
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=object)


def _entry(name: str, option: Option) -> str:
    """Describe a parameter for a docstring."""
    form = "a list of names" if option.kind.has_commas else option.metavar or "bool"
    if option.kind.is_repeatable:
        form += ", or a list of them"
    text = textwrap.fill(f"{option.help} {_IN_PYTHON.get(option.metavar, '')}", 76)
    return f"{name} : {form}\n{textwrap.indent(text, '    ')}\n"
