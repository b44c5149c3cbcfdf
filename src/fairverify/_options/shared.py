"""The groups of options that commands share."""

# ruff: noqa: RUF009

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from fairverify._errors import InputError
from fairverify._options.kinds import (
    CERTIFICATE,
    COLUMN,
    FILE,
    JUNIT,
    LISTS,
    MARKER,
    MODEL,
    NAMES,
    NAMES_WITH_COMMAS,
    PAGE,
    PAIRS,
    RISK,
    SWITCH,
    TEXT,
    VALUE,
    WORKBOOK,
    PathLike,
    count,
    number,
    one_of,
    option,
    share,
    some_of,
)

# The keys of three registries, which are too slow to import for `--help`. A test compares them.
POPULATIONS = ("independent", "observed", "per-split", "network")
FORMATS = ("pcsp", "prism", "smtlib")
METRICS = (
    "statistical_parity",
    "disparate_impact",
    "equal_opportunity",
    "average_odds",
    "equalized_odds",
    "accuracy_parity",
    "true_negative_parity",
    "balanced_accuracy_parity",
    "mistreatment",
    "predictive_parity",
    "reference_ratio",
    "true_positive_ratio",
    "false_negative_ratio",
    "false_positive_ratio",
    "true_negative_ratio",
)
# Whether to run a model file's code is for whoever runs the command to say, never for a file.
TRUST = ("trust_pickle", "trust_type")
# The one population of a population file.
DECLARED = "declared"

# Each declares an option under one heading of `--help`.
in_decisions = partial(option, panel="The decisions")
in_roles = partial(option, panel="Groups and outcomes")
in_population = partial(option, panel="Population")
in_verdict = partial(option, panel="Verdict")
in_output = partial(option, panel="Output and gate")
in_search = partial(option, panel="Search")
in_model = partial(option, panel="Reading the model")
in_table = partial(option, panel="Reading the table")
in_guesses = partial(option, panel="Settling guesses")


@dataclass(frozen=True)
class DecisionOptions:
    """Where each row's decision comes from, for the commands that take a table first."""

    model: Any = in_decisions(MODEL, "FILE", "A model that decides each row.")
    scores: Any = in_decisions(
        COLUMN, "COLUMN", "Or each row's score. Default cut-off: the median."
    )
    decisions: Any = in_decisions(COLUMN, "COLUMN", "Or each row's decision.")
    amounts: Any = in_decisions(COLUMN, "COLUMN", "Or each row's price, limit or pay.")


@dataclass(frozen=True)
class PopulationOptions:
    population: tuple[str, ...] = in_population(
        some_of((*POPULATIONS, DECLARED)), "NAME", f"From: {', '.join(POPULATIONS)}.", ()
    )
    pooled: bool = in_population(
        SWITCH, "", "Use all groups' frequencies together, to isolate direct use.", False
    )

    def only(self, model_kind: str) -> str:
        """For commands that take one. The default is the paper's, which an ensemble lacks."""
        first, *others = self.population or [
            "independent" if model_kind == "ensemble" else "per-split"
        ]
        if others:
            raise InputError(f"This command takes one population. Pass only --population {first}.")
        return first


@dataclass(frozen=True)
class Budget:
    """What a search and draws may spend."""

    time_limit: float = in_search(
        number(0), "SECONDS", "Stop searching and drawing after this long. Default: {default}.", 20
    )
    tolerance: Fraction | None = in_search(
        share(), "WIDTH", "Stop once all proved bounds are this narrow; 0 asks for exact."
    )
    risk: Fraction = in_search(
        RISK,
        "P",
        "The most chance that any sampled bound is wrong; 0 allows only proofs. Default: 1e-12.",
        Fraction(1, 10**12),
    )
    precision: Fraction | None = in_search(
        share(), "WIDTH", "Draw until every rate is known this closely, by proof or sampling."
    )
    jobs: int | None = in_search(count(1), "N", "Cores to use. Default: all.")
    scheduler: str | None = in_search(
        TEXT, "ADDRESS", "Spread the search over this Dask cluster.", may_be_in_config=False
    )
    seed: int = in_search(count(0), "N", "Seed for whatever is sampled. Default: {default}.", 0)


@dataclass(frozen=True)
class ReadingOptions:
    """How the model and the table are read, and paired with each other."""

    trust_pickle: bool = in_model(
        SWITCH,
        "",
        "Load a pickle or joblib file, which runs the code in it.",
        False,
        may_be_in_config=False,
    )
    trust_type: tuple[str, ...] = in_model(
        NAMES,
        "TYPE",
        "Allow this type in a skops file, which imports and runs its code. Repeatable.",
        (),
        may_be_in_config=False,
    )
    missing: float | None = in_model(
        MARKER, "NUMBER", "What XGBoost was told means missing, or nan; its files omit that."
    )
    rounds: str | None = in_model(
        one_of(("best", "all")), "best|all", "Which rounds of an early-stopped booster are served."
    )
    features: tuple[str, ...] = in_model(
        NAMES_WITH_COMMAS, "A,B,...", "The columns, in order, of a model without names.", ()
    )
    sensitive_features: tuple[str, ...] = in_model(
        NAMES_WITH_COMMAS,
        "A,B,...",
        "The columns that predict takes as an argument of this name. Default: the sensitive ones.",
        (),
    )
    categories: Mapping[str, tuple[str, ...]] = in_model(
        LISTS, "COLUMN=A,B", "Categories in training order, if a file lacks them.", dict
    )

    one_hot: Mapping[str, tuple[str, ...]] = in_table(
        LISTS, "NAME=A,B", "Read these 0/1 columns as one variable.", dict
    )
    no_one_hot: tuple[str, ...] = in_table(
        NAMES, "PREFIX", "Keep these 0/1 columns apart; * means all.", ()
    )
    columns: tuple[str, ...] = in_table(
        NAMES_WITH_COMMAS, "A,B,...", "Names for a file without a header, or for an array.", ()
    )
    na: tuple[str, ...] = in_table(
        NAMES, "TEXT", "This text means missing; COLUMN=TEXT for one column. Repeatable.", ()
    )
    separator: str | None = in_table(TEXT, "CHAR", "The mark between columns. Default: detected.")
    decimal: str | None = in_table(TEXT, "CHAR", "The decimal mark. Default: detected.")
    encoding: str | None = in_table(TEXT, "NAME", "The text encoding. Default: detected.")
    sheet: str | int | None = in_table(VALUE, "NAME", "The sheet of an xlsx file.")

    same_as: Mapping[str, str] = in_guesses(
        PAIRS, "COLUMN=ATTRIBUTE", "This input restates that sensitive attribute. Repeatable.", dict
    )
    unrelated: tuple[str, ...] = in_guesses(
        NAMES, "COLUMN", "This input does not restate a sensitive attribute. Repeatable.", ()
    )
    as_is: tuple[str, ...] = in_guesses(
        NAMES,
        "COLUMN",
        "Take this column as it stands, despite any doubt about it. Repeatable; * means all.",
        (),
    )
    strict: bool = in_guesses(
        SWITCH, "", "Refuse in place of any guess, naming the option that settles it.", False
    )


@dataclass(frozen=True)
class Outputs:
    """What is written beside the result, and the files that it is judged by."""

    paths: bool = in_output(
        SWITCH, "", "Show each favourable path and its probability as a product.", False
    )
    certificate: PathLike | None = in_output(
        CERTIFICATE, "FILE", "Write evidence that `fairverify check` can re-check."
    )
    html: PathLike | None = in_output(PAGE, "FILE", "Write one self-contained page.")
    title: str | None = in_output(TEXT, "TEXT", "The page's title.")
    purpose: str | None = in_output(
        TEXT, "TEXT", "What the decisions are for, as the page says it."
    )
    date: str | None = in_output(TEXT, "TEXT", "The date on the page. Default: none.")
    xlsx: PathLike | None = in_output(WORKBOOK, "FILE", "Write the tables as a workbook.")
    junit: PathLike | None = in_output(JUNIT, "FILE", "Write JUnit XML.")
    baseline: PathLike | None = in_output(
        FILE, "FILE", "An earlier JSON report: fail only on what got worse."
    )
    force: bool = in_output(
        SWITCH, "", "Let an output replace any file but an input.", False, may_be_in_config=False
    )
    config: PathLike | None = in_output(
        FILE,
        "FILE",
        "Options from a TOML file, or its tool.fairverify table.",
        may_be_in_config=False,
    )
