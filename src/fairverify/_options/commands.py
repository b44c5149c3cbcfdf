"""The options that belong to one command. They hide shared options of the same names."""

# ruff: noqa: RUF009

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from fairverify._options.kinds import (
    FILE,
    MODELS,
    NAMES,
    NAMES_OR_MAPPING,
    OUT,
    PAIRS_TABLE,
    POPULATION_FILE,
    REPAIRED_MODEL,
    RULE_LIST,
    SWITCH,
    TEXT,
    Class,
    Exact,
    PathLike,
    count,
    number,
    one_of,
    option,
    share,
    some_of,
)
from fairverify._options.shared import (
    FORMATS,
    in_decisions,
    in_model,
    in_output,
    in_population,
    in_search,
    in_table,
    in_verdict,
)

PARTS = ("audit", "exact", "individual", "segments", "proxies", "repair")
in_question = partial(option, panel="The question")
in_rules = partial(option, panel="Rules")


@dataclass(frozen=True)
class AuditSettings:
    sweep: bool = in_decisions(SWITCH, "", "Also show the result at every cut-off.", False)
    control: tuple[str, ...] = in_decisions(
        NAMES, "COLUMN", "For --amounts: hold this column or its bands level. Repeatable.", ()
    )
    max_gap: Fraction | None = in_verdict(
        share("0", "1e100"),
        "GAP",
        "The largest gap that holds, which then decides too. Default: 0.1; for --amounts, 0.3 of "
        "their standard deviation.",
    )
    law_144: bool = in_output(SWITCH, "", "Put the tables of Local Law 144 on the page.", False)


@dataclass(frozen=True)
class IndividualSettings:
    assume: tuple[str, ...] = in_question(
        NAMES, "EXPR", "Only inputs that satisfy this, such as 'a + b <= 1'.", ()
    )
    similar: tuple[str, ...] | Mapping[str, Exact] = in_question(
        NAMES_OR_MAPPING, "COLUMN=DELTA", "Let a column differ by up to so much, or by 'any'.", ()
    )
    refused: tuple[str, ...] | Mapping[str, Class] = in_question(
        NAMES_OR_MAPPING, "GROUP", "One-way: only refusals in this group, such as sex=Female.", ()
    )
    accepted: tuple[str, ...] | Mapping[str, Class] = in_question(
        NAMES_OR_MAPPING, "GROUP", "One-way: only acceptances in this group.", ()
    )
    margin: Fraction = in_question(
        share("0", "1e30"),
        "G",
        "Only flips with both raw scores this far from the cut-off.",
        Fraction(),
    )
    no_missing: bool = in_question(SWITCH, "", "No input is missing.", False)
    dropped_level: tuple[str, ...] = in_question(
        NAMES, "BLOCK", "This one-hot block can be all 0, though no row is.", ()
    )
    witnesses: int = in_question(
        count(1),
        "N",
        "Show this many real rows, in files too. Default: {default}, in the terminal.",
        3,
    )
    no_row_search: bool = in_question(
        SWITCH, "", "Decide without the table's rows; still count them.", False
    )


@dataclass(frozen=True)
class SegmentsSettings:
    by: tuple[str, ...] = in_search(
        NAMES, "COLUMN", "Make segments of this column. Repeatable. Default: every other one.", ()
    )
    depth: int = in_search(count(1, 8), "N", "The most conditions. Default: {default}.", 3)
    bins: int = in_search(count(2, 100), "N", "Quantile bins of a number. Default: {default}.", 8)
    show: int = in_output(count(1, 100), "N", "The most segments to list. Default: {default}.", 10)


@dataclass(frozen=True)
class ReviewSettings(SegmentsSettings):
    skip: tuple[str, ...] = option(
        some_of(PARTS), "PART", "Leave this part out of the review and its verdict. Repeatable.", ()
    )
    out: PathLike | None = option(REPAIRED_MODEL, "FILE", "Write the repaired model, if any.")


@dataclass(frozen=True)
class ProbeSettings:
    method: str = in_search(
        one_of(("symbolic", "random")),
        "NAME",
        "symbolic (default) finds the most; random estimates the share.",
        "symbolic",
    )
    budget: int = in_search(
        count(1, 1_000_000), "N", "Distinct inputs to try. Default: {default}.", 1000
    )
    time_limit: float = in_search(
        number(0), "SECONDS", "Stop before the budget is spent. Default: no limit.", math.inf
    )
    directed: bool = in_search(SWITCH, "", "Search around each find. Default: on.", True)
    undirected: bool = in_search(SWITCH, "", "Explore the model's other paths. Default: on.", True)
    samples: int = in_search(
        count(10, 100_000), "N", "Model calls per local surrogate. Default: {default}.", 100
    )
    categorical: tuple[str, ...] = in_table(
        NAMES, "COLUMN", "Its numbers are codes: try only those in the table. Repeatable.", ()
    )
    witnesses: PathLike | None = in_output(PAIRS_TABLE, "FILE", "Write every pair as CSV.")


@dataclass(frozen=True)
class ExportSettings:
    format: str | None = option(
        one_of(FORMATS), "NAME", "pcsp for PAT, prism, or smtlib. Required."
    )
    out: PathLike | None = option(OUT, "DIR", "The folder to write to. Required.")
    envelope: bool = option(
        SWITCH, "", "One model for all groups, with sensitive tests left open.", False
    )


@dataclass(frozen=True)
class PopulationFileSettings:
    out: PathLike | None = option(POPULATION_FILE, "FILE", "The .toml file to write. Required.")
    bins: int | None = in_population(
        count(2), "N", "Merge each numeric column into about this many values. Default: 1,000."
    )
    min_rows: int = in_population(
        count(1),
        "N",
        "List only values and groups that at least this many rows have; 1 keeps every value. "
        "Default: {default}.",
        5,
    )


@dataclass(frozen=True)
class CrosscheckSettings:
    pat: PathLike | None = option(
        FILE, "PATH", "First run your own PAT3.Console.exe, under mono if need be."
    )
    time_limit: float = option(
        number(0), "SECONDS", "PAT's time for each model. Default: {default}.", 60
    )


@dataclass(frozen=True)
class ExplainSettings:
    out: PathLike | None = option(RULE_LIST, "FILE", "Where to write the rule list.")
    max_rules: int = in_rules(count(1), "N", "The most rules. Default: {default}.", 100)
    theta: Fraction | None = in_rules(share(), "GAIN", "Fix the least information gain of a test.")
    phi: Fraction | None = in_rules(share(), "QUALITY", "Fix the least quality of a leaf.")
    psi: Fraction | None = in_rules(
        share("0.001"), "SHARE", "Fix the class share that one vote stands for."
    )
    k: int | None = in_rules(count(1), "N", "Fix the rules per signature.")
    particles: int = in_rules(count(1), "N", "The swarm's size. Default: {default}.", 40)
    generations: int = in_rules(count(1), "N", "The swarm's steps. Default: {default}.", 30)


@dataclass(frozen=True)
class MitigateSettings:
    method: str | None = option(
        one_of(("recalibration", "augmentation")),
        "NAME",
        "recalibration resamples each group to the overall share of positive labels; "
        "augmentation copies each row into every other group.",
    )
    out: PathLike | None = option(OUT, "FILE", "Where to write the new table, as CSV.")


@dataclass(frozen=True)
class RepairSettings:
    out: PathLike | None = option(
        REPAIRED_MODEL, "FILE", "Where to write the repaired model. Its ending names the format."
    )
    keep_selected: Fraction = in_verdict(
        share(),
        "WITHIN",
        "Keep the share approved this near the original's, at the least bad rate. 1 frees it, and "
        "goes by accuracy. Default: {default}.",
        Fraction(1, 200),
    )
    held_out: Fraction = in_verdict(
        share(), "SHARE", "The share of the rows that confirm. Default: {default}.", Fraction(1, 2)
    )
    allow_disparate_treatment: bool = option(
        SWITCH, "", "Repair a model that reads the attribute, or a copy of it.", False
    )
    no_monotone: bool = in_model(
        SWITCH, "", "Keep no order or sign that the model does not store as a constraint.", False
    )
    time_limit: float | None = in_search(
        number(0), "SECONDS", "For the search. Default: 20 for a single tree, else no limit."
    )


@dataclass(frozen=True)
class CompareSettings:
    model: tuple[Any, ...] = in_decisions(MODELS, "FILE", "A model to compare. Repeatable.", ())
    scores: tuple[str, ...] = in_decisions(NAMES, "COLUMN", "Or a model's scores. Repeatable.", ())
    champion: str | None = in_decisions(
        TEXT, "NAME", "The file or column that is in use. Default: the first one given."
    )
    max_loss: Fraction = in_verdict(
        share("0", "100"),
        "RISE",
        "The relative rise in the bad rate that is still comparable. Default: {default}.",
        Fraction(1, 20),
    )


@dataclass(frozen=True)
class DemoSettings:
    out: PathLike | None = option(OUT, "DIR", "Keep the files here, and print commands to try.")
