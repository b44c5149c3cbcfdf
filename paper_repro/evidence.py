"""For each of the paper's claims, the checks on the results and the evidence in words."""

from collections.abc import Iterable
from itertools import product

import pandas as pd

from paper_repro.measures import METRICS, TITLES
from paper_repro.published import NOTABLE
from paper_repro.results import Results

_KINDS = ("tree", "forest")
_MITIGATIONS = ("recalibration", "augmentation")
# Reports mark smaller groups as small.
LEAST_ROWS = 30
# The checks, of which there are none if the claim cannot be tested, and the evidence in words.
Finding = tuple[Iterable[bool], str]


def _differences(table: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    """How far apart two sets of the four metrics are, given their columns' prefixes."""
    return pd.DataFrame({m: (table[first + m] - table[second + m]).abs() for m in METRICS})


def _metrics(results: Results, kind: str, method: str) -> pd.DataFrame:
    table = results.table2
    own = table[(table.model == kind) & (table.method == method)]
    # A change too small to show in the table counts as none.
    return own.set_index(["dataset", "sensitive"])[list(METRICS)].round(3)


def _forests(results: Results) -> pd.DataFrame:
    return results.table2[results.table2.model == "forest"]


def counts(results: Results) -> Finding:
    table, keys = results.table1, ("rows", "initial_features", "processed_features")
    checks = [same for key in keys for same in table[key] == table[f"paper_{key}"]]
    return checks, f"{sum(checks)} of {len(checks)} counts are equal."


def fidelity(results: Results) -> Finding:
    rows = _forests(results).query("method == 'original'")
    rows = rows.drop_duplicates(["dataset", "paper_fidelity"])
    figures = (
        f"{name} {own.fidelity.iloc[0]:.3f} (paper "
        f"{' and '.join(map(str, own.paper_fidelity))}; one constant answer reaches "
        f"{own.majority_baseline.iloc[0]:.3f})"
        for name, own in rows.groupby("dataset")
    )
    return rows.fidelity >= rows.paper_fidelity, f"On the test rows: {', '.join(figures)}."


def stand_in(results: Results) -> Finding:
    errors = _differences(_forests(results), "", "observed_").stack().dropna()
    alone = _differences(_forests(results), "rules_observed_", "observed_").stack().dropna()
    return errors <= NOTABLE, (
        f"{(errors <= NOTABLE).sum()} of the {len(errors)} figures that the paper's method gives "
        f"are within {NOTABLE} of the forest's own on the test rows; the mean error is "
        f"{errors.mean():.3f} and the largest {errors.max():.3f}. Counting the rules on the same "
        f"rows, without coins, leaves a mean of {alone.mean():.3f} and a largest of "
        f"{alone.max():.3f}."
    )


def same_result(results: Results) -> Finding:
    fast = results.table3.query("algorithm == 'fast'")
    excess = _differences(fast, "", "attained_").max(axis=1)
    return excess < 1e-9, (
        f"The fast algorithm equals a traversal with the same pooled frequencies in "
        f"{(excess < 1e-9).sum()} of {len(fast)} cases, and overstates a metric by up to "
        f"{excess.max():.3f}. It chooses afresh at every sensitive node, which no group can do."
    )


def _augmentation_wins(results: Results, kind: str) -> tuple[int, int]:
    lower = _metrics(results, kind, "augmentation") < _metrics(results, kind, "recalibration")
    return int(lower.sum().sum()), lower.size


def _improved(results: Results, kind: str, method: str) -> pd.DataFrame:
    return _metrics(results, kind, method) < _metrics(results, kind, "original")


def augmentation(results: Results) -> Finding:
    checks, parts = [], []
    for kind in _KINDS:
        wins, size = _augmentation_wins(results, kind)
        resampled, copied = (_improved(results, kind, m).sum().sum() for m in _MITIGATIONS)
        checks += [2 * wins > size, copied > resampled]
        parts.append(
            f"For {kind}s it gives the lower figure in {wins} of {size} cases, and improves on the "
            f"original in {copied}, against re-calibration's {resampled}."
        )
    return checks, " ".join(parts)


def augmentation_pooled(results: Results) -> Finding:
    means = results.table2.groupby(["model", "method"]).pooled_sp.mean()
    checks, parts = [], []
    for kind in _KINDS:
        original, resampled, copied = (means[kind, m] for m in ("original", *_MITIGATIONS))
        checks += [copied < resampled, copied < original]
        parts.append(
            f"For {kind}s the mean pooled SP is {original:.4f} at first, {resampled:.4f} after "
            f"re-calibration and {copied:.4f} after augmentation."
        )
    return checks, " ".join(parts)


def clearer_for_trees(results: Results) -> Finding:
    resampled, copied = (
        pd.Series([_metrics(results, kind, method).stack().mean() for kind in _KINDS])
        for method in _MITIGATIONS
    )
    trees, forests = copied / resampled
    return [trees < min(forests, 1)], (
        f"The mean metric after augmentation is {trees:.2f} times that after re-calibration for "
        f"trees, and {forests:.2f} times for forests."
    )


def added_bias(results: Results) -> Finding:
    before, after = (_metrics(results, "tree", method) for method in ("original", "recalibration"))
    rising = (after > before).sum(axis=1)
    cases = [f"{name} by {attribute} ({n})" for (name, attribute), n in rising[rising > 0].items()]
    return [2 * rising.max() > len(METRICS)], (
        f"Trees with metrics that rise, and how many: {', '.join(cases) or 'none'}. The largest "
        f"change upwards is {max((after - before).max().max(), 0):.3f}."
    )


def bank_marital(results: Results) -> Finding:
    key, methods = ("Bank", "marital"), ("original", "recalibration")
    if "Bank" not in set(results.table1.dataset):
        return [], "Bank was skipped."
    before, after = (_metrics(results, "tree", method).loc[key] for method in methods)
    changes = (f"{TITLES[m]} {before[m]:.3f} to {after[m]:.3f}" for m in METRICS)
    return after > before, f"The paper's tree gets worse on all four. Ours: {', '.join(changes)}."


def two_groups(results: Results) -> Finding:
    before, *after = (
        _metrics(results, "tree", method).sum(axis=1) for method in ("original", *_MITIGATIONS)
    )
    changes = pd.concat(after, axis=1, keys=_MITIGATIONS).div(before, axis=0) - 1
    checks, parts = [], []
    for name in (name for name, attribute in before.index if attribute == "sex"):
        sex, race = (changes.loc[name, attribute] for attribute in ("sex", "race"))
        checks.append(sex.mean() < min(race.mean(), 0))
        parts += [f"{name}, {m}: {sex[m]:+.1%} against {race[m]:+.1%}" for m in _MITIGATIONS]
    return checks, f"The change for sex against race. {'; '.join(parts)}."


def forest_odds(results: Results) -> Finding:
    improved = [_improved(results, "forest", m)[["eopp", "eodds"]] for m in _MITIGATIONS]
    resampled, copied = (int(each.sum().sum()) for each in improved)
    size = improved[0].size
    return [2 * resampled <= size, 2 * copied <= size], (
        f"Of {size} figures, re-calibration improves {resampled} and augmentation {copied}. They "
        "are the rules' figures, and carry the stand-in's error."
    )


def lowest_group(results: Results) -> Finding:
    rates = results.figure5
    if rates.dataset[0] != "COMPAS":
        return [], "COMPAS was skipped."
    is_named = (rates.age_band == 1) & (rates.sex == "Female")
    named, others = rates[is_named].iloc[0], rates[~is_named]
    large = others[others.rows >= LEAST_ROWS].per_split
    lower = [
        f"{g.sex}, {g.ages} ({g.rows} in the test rows)"
        for g in others[others.per_split < named.per_split].itertuples()
    ]
    return [named.per_split < large.min()], (
        f"Women aged {named.ages} have the rate {named.per_split:.3f}, against {large.min():.3f} "
        f"to {large.max():.3f}. Lower, at any size: {'; '.join(lower) or 'none'}. The positive "
        "class is reoffending, so a low rate is no disadvantage."
    )


def more_attributes(results: Results) -> Finding:
    means = results.figure6.groupby(["model", "sensitive"])[list(METRICS)].mean().round(3)
    steps = [("race", middle) for middle in ("race+sex", "race+age")]
    steps += [(middle, "race+sex+age") for _, middle in steps]
    pairs = [
        (means[metric][kind, fewer], means[metric][kind, more])
        for kind, metric, (fewer, more) in product(_KINDS, METRICS, steps)
    ]
    rising = sum(after > before for before, after in pairs)
    checks = [after > before or after == 1 for before, after in pairs]
    return checks, (
        f"Of {len(checks)} steps, the mean rises in {rising} and stays at 1 in "
        f"{sum(checks) - rising}. Some of that is chance, since finer groups have fewer rows."
    )


def near_justicia(results: Results) -> Finding:
    table, checks, parts = results.table3, [], []
    for algorithm, rows in table.groupby("algorithm", sort=False):
        ours, theirs = (
            _differences(rows, first, f"{first}justicia_").round(6) <= NOTABLE
            for first in ("", "paper_")
        )
        near, published = ours.sum().sum(), theirs.sum().sum()
        checks.append(near >= published)
        parts.append(f"{near} of {ours.size} {algorithm} figures (paper {published})")
    return checks, (
        f"Within {NOTABLE}: {' and '.join(parts)}. Like for like, no rate differs by more than "
        f"{table.largest_rate_difference.max():.4f}. Any larger difference comes from empty "
        "groups, to which Justicia gives a rate, or from the fast algorithm's outer bounds."
    )


def scales(results: Results) -> Finding:
    times, evidence = results.figure7, "Justicia is not run here."
    if "storm_seconds" in times:
        largest = times.loc[times.nodes.idxmax()]
        evidence += (
            f" On the largest tree, of {largest.nodes:,} nodes, Storm takes "
            f"{largest.storm_seconds / largest.traversal_seconds:.1f} times as long as the "
            f"traversal. Its fractions equal ours in {times.storm_equal.sum():,} of "
            f"{times.storm_models.sum():,} models."
        )
    return [], evidence
