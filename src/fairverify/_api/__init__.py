"""The public functions. Their signatures and docstrings also make the command line.

So that `--help` is quick, each imports what does the work only when it is called.
"""

import functools
import inspect
import textwrap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, TypeVar, get_args

from fairverify._errors import InputError, suggestion
from fairverify._options import Options, declarations
from fairverify._options.kinds import Option
from fairverify._process import review_loads

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Argument:
    metavar: str
    help: str
    # What else it may be in Python.
    in_python: str = ""


ARGUMENTS = {
    "model": Argument(
        "MODEL",
        "A skops, pickle, XGBoost, LightGBM, CatBoost or ONNX file, an MLflow folder, a JSON tree "
        "or a rule list.",
        "Or a fitted estimator or pipeline, or a function from a pandas frame to decisions.",
    ),
    "data": Argument(
        "DATA",
        "A CSV, TSV, Parquet, xlsx, Stata, SAS or SPSS file, or - for standard input.",
        "Or a pandas or polars frame, a numpy array, or a mapping of columns.",
    ),
    "certificate": Argument(
        "CERTIFICATE", "A file from `exact --certificate`.", "Or its parsed JSON."
    ),
    "folder": Argument("DIR", "A PCSP# export, with NAME.out beside each NAME.pcsp."),
}
TABLE_OR_POPULATION = f"{ARGUMENTS['data'].help} A .toml file declares a population instead."


@dataclass(frozen=True)
class Command:
    function: Callable[..., Any]
    # The docstring up to its first section.
    description: str
    example: str
    arguments: Mapping[str, Argument]
    options: Mapping[str, Option]
    unaffected_by: Collection[str]


COMMANDS: dict[str, Command] = {}


def command(
    example: str, *, unaffected_by: Collection[str] = (), **reworded: str
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function a command, and write the Parameters section of its docstring.

    Its positional parameters are keys of `ARGUMENTS`, and its keywords are declared options.
    `example` is what follows its name on a command line. `reworded` replaces a parameter's help.
    `unaffected_by` names the parts of a config's question that cannot change the answer.
    """

    def declare(function: Callable[P, R]) -> Callable[P, R]:
        name, declared = function.__name__, declarations(function.__name__)
        signature = _spelt_out(inspect.signature(function), list(declared))
        parameters = signature.parameters
        keywords = [key for key, each in parameters.items() if each.kind == each.KEYWORD_ONLY]

        @functools.wraps(function)
        def public(*args: P.args, **kwargs: P.kwargs) -> R:
            for key in kwargs:
                if key not in parameters:
                    raise InputError(f"Unknown option {key!r}. {suggestion(key, keywords)}")
            return function(*args, **kwargs)

        def described(key: str, known: Mapping[str, Any]) -> Any:
            return replace(known[key], help=reworded[key]) if key in reworded else known[key]

        public.__signature__ = signature  # type: ignore[attr-defined]
        arguments = {key: described(key, ARGUMENTS) for key in parameters if key not in keywords}
        options = {key: described(key, declared) for key in keywords}
        description, heading, rest = (inspect.getdoc(function) or "").partition("Returns\n---")
        public.__doc__ = description + _parameters_section(arguments, options) + heading + rest
        COMMANDS[name] = Command(public, description, example, arguments, options, unaffected_by)
        return public

    return declare


def _spelt_out(signature: inspect.Signature, order: list[str]) -> inspect.Signature:
    """Names each keyword of `**shared`, and puts all keywords in the order of their declaration."""
    parameters, keyword_only = dict(signature.parameters), inspect.Parameter.KEYWORD_ONLY
    if shared := parameters.pop("shared", None):
        for key, hint in get_args(shared.annotation)[0].__annotations__.items():
            parameters[key] = inspect.Parameter(key, keyword_only, default=None, annotation=hint)

    def place(parameter: inspect.Parameter) -> int:
        return order.index(parameter.name) if parameter.kind == keyword_only else -1

    return signature.replace(parameters=sorted(parameters.values(), key=place))


def _parameters_section(arguments: Mapping[str, Argument], options: Mapping[str, Option]) -> str:
    texts = {name: f"{each.help} {each.in_python}" for name, each in arguments.items()}
    for name, option in options.items():
        is_list = option.kind.parsed_as == list[str]
        form = f"{option.metavar}, or a list of them" if is_list else option.metavar or "bool"
        texts[f"{name} : {'a list of names' if option.kind.has_commas else form}"] = option.help
    entries = [
        f"{name}\n{textwrap.indent(textwrap.fill(text, 76), '    ')}\n"
        for name, text in texts.items()
    ]
    return f"Parameters\n----------\n{''.join(entries)}\n"


def options_of(name: str, parameters: Mapping[str, Any]) -> Options:
    """The checked options of a command, from its `locals()`."""
    given, called = {**parameters, **parameters.get("shared", {})}, COMMANDS[name]
    keywords = {key: given.get(key) for key in called.options}
    arguments = {key: given[key] for key in called.arguments if given[key] is not None}
    in_review = review_loads.get() is not None
    options = Options.of(keywords, name, called.unaffected_by, in_review=in_review)
    options = replace(options, arguments=arguments)
    options.require_room()
    return options
