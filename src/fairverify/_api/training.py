"""The commands that make a model, or a table to train one on."""

import warnings
from typing import TYPE_CHECKING, Unpack

from fairverify._api import command, options_of
from fairverify._api.keywords import ModelKeywords, TableKeywords
from fairverify._options.kinds import Exact, Names, PathLike
from fairverify._options.question import LIMITS

if TYPE_CHECKING:
    import pandas as pd

    from fairverify import Demo, Explanation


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
