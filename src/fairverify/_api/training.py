"""The commands that make a model, or a table to train one on."""

import warnings
from typing import TYPE_CHECKING, Unpack

from fairverify._api import command, options_of
from fairverify._api.keywords import ModelKeywords, TableKeywords, VerdictKeywords
from fairverify._options.kinds import Exact, Names, PathLike
from fairverify._options.question import LIMITS

if TYPE_CHECKING:
    import pandas as pd

    from fairverify import Demo, Explanation, Repair


@command("--out demo")
def demo(*, out: PathLike | None = None, force: bool | None = None) -> "Demo":
    """Train a tree on the embedded Adult data and verify it.

    The files are `tree.skops`, the held-out rows `adult.csv`, and `train.csv`.

    Returns
    -------
    Demo
        Its `report` is that of `exact`, by sex.
    """
    options = options_of("demo", locals())
    from fairverify._api.demo import run

    return run(options)


@command(
    "forest.skops train.csv --label income --out rules.json",
    unaffected_by=[*LIMITS, "group_shares", "unknown"],
    model="A scikit-learn random forest, extra trees or bagged trees, as a skops file.",
    sensitive="Taken so that the other commands' options carry over. It changes no rule.",
    label="True outcomes, by which the trees are weighted.",
)
def explain(
    model: object,
    data: object,
    *,
    out: PathLike | None = None,
    max_rules: int | None = None,
    theta: Exact | None = None,
    phi: Exact | None = None,
    psi: Exact | None = None,
    k: int | None = None,
    particles: int | None = None,
    generations: int | None = None,
    seed: int | None = None,
    **shared: Unpack[ModelKeywords],
) -> "Explanation":
    """Simplify a forest into weighted rules, as the paper does, and measure their fidelity.

    Particle swarm search tunes whichever of theta, phi, psi and k are not given, on 70% of the
    table; the fidelity is measured on the rest. The rule list is a model for the other commands,
    whose results then describe the rules.

    Returns
    -------
    Explanation
        The rule list as `model`, its `fidelity`, and the `baseline` that a constant reaches.

    Examples
    --------
    >>> rules = fairverify.explain(forest, train, label="income")
    >>> fairverify.exact(rules.model, test, sensitive="sex", population="per-split")
    """
    options = options_of("explain", locals())
    from fairverify._analyses.explain.explanation import run

    return run(model, data, options)


@command(
    "train.csv --method augmentation --sensitive sex --out fairer.csv",
    label="True outcomes, for recalibration.",
)
def mitigate(
    data: object,
    *,
    method: str,
    out: PathLike | None = None,
    force: bool | None = None,
    unknown: Names | None = None,
    seed: int | None = None,
    **shared: Unpack[TableKeywords],
) -> "pd.DataFrame":
    """Change a training table by one of the paper's two mitigations, to retrain on.

    Verify the new model on rows that were not changed.

    Returns
    -------
    pandas.DataFrame
        The new table.

    Examples
    --------
    >>> fairer = fairverify.mitigate(train, method="augmentation", sensitive="sex")
    """
    options = options_of("mitigate", locals())
    from fairverify._analyses.mitigate import run

    result = run(data, options)
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=3)
    return result.table.frame()


@command(
    "model.skops applicants.csv --sensitive sex --label repaid --out repaired.skops",
    model="A scikit-learn tree, forest or booster as a skops file, or an XGBoost or LightGBM file.",
    label="True outcomes, by which accuracy is measured. Required.",
    metric="disparate_impact (default), statistical_parity, equal_opportunity or equalized_odds. "
    "Repeat to meet several.",
    confidence="How sure it must be that the repair meets the limit on new rows; 0 holds no rows "
    "out, and meets it on the table itself. Default: 0.95.",
    min_group_size="List smaller groups, but do not compare them. Default: 30, or none with "
    "--confidence 0.",
    seed="Seed for choosing the held-out rows. Default: 0.",
    html="Write the record of the search as a self-contained page.",
)
def repair(
    model: object,
    data: object,
    *,
    out: PathLike | None = None,
    confidence: Exact | None = None,
    keep_selected: Exact | None = None,
    held_out: Exact | None = None,
    allow_disparate_treatment: bool | None = None,
    no_monotone: bool | None = None,
    time_limit: float | None = None,
    jobs: int | None = None,
    **shared: Unpack[VerdictKeywords],
) -> "Repair":
    """Give the same trees new leaves that meet a fairness limit, and save them natively.

    One part of the table chooses, and the rest confirms. The new model is saved, loaded again and
    verified before it is written. If nothing is confirmed, nothing is written, and the exit code
    is 3.

    Returns
    -------
    Repair
        The new `model`, its figures `before` and `after`, and the `frontier` of the search.

    Examples
    --------
    >>> fairer = fairverify.repair(model, validation, sensitive="sex", label="repaid")
    >>> fairer.model.predict(applicants)
    """
    options = options_of("repair", locals())
    from fairverify._api.repair import run

    return run(model, data, options)
