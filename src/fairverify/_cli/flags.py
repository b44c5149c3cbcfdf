"""The flags that commands share, one for each of the Python options."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from fairverify._options import flag

Command = TypeVar("Command", bound=Callable[..., None])

Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A skops, XGBoost, LightGBM, CatBoost or ONNX file, a JSON tree, or a rule list.",
    ),
]
Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="A CSV, TSV, Parquet or xlsx file, or - for standard input."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

# By help panel: each option's type, the name of its value, and its help.
_FLAGS: dict[str, dict[str, tuple[Any, str | None, str]]] = {
    "Groups and outcomes": {
        "sensitive": (
            list[str],
            "NAME",
            "A column, a one-hot prefix, or bands such as age:25,62. Repeat for compound groups.",
        ),
        "label": (str, "COLUMN", "True outcomes, for the true and false positive rates."),
        "label_positive": (str, "VALUE", "The favourable label, if labels are not the classes."),
        "positive": (str, "CLASS", "The model's favourable class. Default: the second."),
        "weight": (str, "COLUMN", "Row weights."),
    },
    "Population": {
        "population": (list[str], "NAME", "independent, observed, network or per-split."),
        "pooled": (bool, None, "Use all groups' frequencies together, to isolate direct use."),
    },
    "Verdict": {
        "metric": (
            list[str],
            "NAME",
            "Repeat to choose what decides. Default: statistical_parity, disparate_impact and, "
            "with a label, equal_opportunity, average_odds. Also: equalized_odds, accuracy_parity, "
            "true_negative_parity, balanced_accuracy_parity, mistreatment, predictive_parity.",
        ),
        "max_gap": (str, "GAP", "The largest gap that holds. Default: 0.1."),
        "min_ratio": (str, "RATIO", "The smallest ratio that holds. Default: 0.8."),
        "min_group_size": (int, "N", "List smaller groups, but do not compare them."),
        "reference": (str, "GROUP", "Also show ratios to this group, such as sex=Male,race=White."),
    },
    "Output and gate": {
        "paths": (bool, None, "Show each favourable path and its probability as a product."),
        "certificate": (str, "FILE", "Write evidence that `fairverify check` can re-check."),
        "html": (str, "FILE", "Write a self-contained audit page."),
        "junit": (str, "FILE", "Write JUnit XML."),
        "baseline": (str, "FILE", "An earlier --json report: fail only on what got worse."),
        "config": (str, "FILE", "Options from a TOML file, or its tool.fairverify table."),
    },
    "Search": {
        "time_limit": (float, "SECONDS", "Stop searching after this long. Default: 20."),
        "tolerance": (str, "WIDTH", "Stop once all bounds are this narrow; 0 asks for exact."),
        "jobs": (int, "N", "Cores to use. Default: all."),
        "scheduler": (str, "ADDRESS", "Spread the search over this Dask cluster."),
        "seed": (int, "N", "Seed for whatever is sampled. Default: 0."),
    },
    "Reading the model": {
        "trust_pickle": (bool, None, "Load a pickle or joblib file, which runs the code in it."),
        "threshold": (str, "P", "Predict the second class when its probability is at least P."),
        "missing": (float, "NUMBER", "What XGBoost was told means missing; its files omit that."),
        "features": (list[str], "A,B,...", "The columns, in order, of a model without names."),
        "categories": (
            list[str],
            "COLUMN=A,B",
            "Categories in training order, if a file lacks them.",
        ),
    },
    "Reading the table": {
        "one_hot": (list[str], "NAME=A,B", "Read these 0/1 columns as one variable."),
        "no_one_hot": (list[str], "PREFIX", "Keep these 0/1 columns apart; * means all."),
        "separator": (str, "CHAR", "Default: detected."),
        "decimal": (str, "CHAR", "The decimal mark. Default: detected."),
        "encoding": (str, "NAME", "Default: detected."),
        "sheet": (str, "NAME", "The sheet of an xlsx file."),
    },
}


def takes(options: type) -> Callable[[Command], Command]:
    """Give a command a flag for each shared option in a TypedDict.

    They arrive as its `**options`, None where not given. Its own parameters take precedence.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        shared = [
            _parameter(name, panel, *described)
            for panel, flags in _FLAGS.items()
            for name, described in flags.items()
            if name in options.__annotations__ and name not in signature.parameters
        ]
        command.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own + shared}
        return command

    return decorate


def _parameter(
    name: str, panel: str, kind: Any, metavar: str | None, text: str
) -> inspect.Parameter:
    option = typer.Option(
        flag(name),
        metavar=metavar,
        help=text,
        rich_help_panel=panel,
        show_default=False,
        callback=_split_commas if name == "features" else None,
    )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _split_commas(values: list[str] | None) -> list[str] | None:
    """One value is a list; repeating the flag lets names hold commas."""
    return values[0].split(",") if values and len(values) == 1 else values
