"""The paper's claims, each put as checks on the results.

A claim held if all of its checks pass, and held partly if at least half do. The paper states most
of them in words, so each one's evidence says how it was read.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product

import pandas as pd

from paper_repro.measures import METRICS, TITLES
from paper_repro.published import NOTABLE
from paper_repro.results import Results

_KINDS = ("tree", "forest")
_MITIGATIONS = ("recalibration", "augmentation")
# The checks, of which there are none if the claim cannot be tested, and the evidence in words.
Finding = tuple[Iterable[bool], str]


@dataclass(frozen=True)
class Claim:
    section: str
    statement: str
    outcome: str
    evidence: str


def judge(results: Results) -> list[Claim]:
    claims = []
    for section, statement, examine in _CLAIMS:
        found, evidence = examine(results)
        checks = list(found)
        short_of_all = "partly" if 2 * sum(checks) >= len(checks) else "not held"
        outcome = "held" if all(checks) else short_of_all
        claims.append(Claim(section, statement, outcome if checks else "not tested", evidence))
    return claims


def differences(table: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    """How far apart two sets of the four metrics are, given their columns' prefixes."""
    return pd.DataFrame({m: (table[first + m] - table[second + m]).abs() for m in METRICS})


def _metrics(results: Results, kind: str, method: str) -> pd.DataFrame:
    table = results.table2
    own = table[(table.model == kind) & (table.method == method)]
    # A change too small to show in the table counts as none.
    return own.set_index(["dataset", "sensitive"])[list(METRICS)].round(3)


def _forests(results: Results) -> pd.DataFrame:
    return results.table2[results.table2.model == "forest"]


def _counts(results: Results) -> Finding:
    table, keys = results.table1, ("rows", "initial_features", "processed_features")
    checks = [same for key in keys for same in table[key] == table[f"paper_{key}"]]
    return checks, f"{sum(checks)} of {len(checks)} counts are equal."


def _fidelity(results: Results) -> Finding:
    rows = _forests(results).query("method == 'original'")
    rows = rows.drop_duplicates(["dataset", "paper_fidelity"])
    figures = (
        f"{name} {own.fidelity.iloc[0]:.3f} (paper "
        f"{' and '.join(map(str, own.paper_fidelity))}; one constant answer reaches "
        f"{own.majority_baseline.iloc[0]:.3f})"
        for name, own in rows.groupby("dataset")
    )
    return rows.fidelity >= rows.paper_fidelity, f"On the test rows: {', '.join(figures)}."


def _stand_in(results: Results) -> Finding:
    errors = differences(_forests(results), "", "observed_").stack().dropna()
    alone = differences(_forests(results), "rules_observed_", "observed_").stack().dropna()
    return errors <= NOTABLE, (
        f"{(errors <= NOTABLE).sum()} of the {len(errors)} figures that the paper's method gives "
        f"are within {NOTABLE} of the forest's own on the test rows; the mean error is "
        f"{errors.mean():.3f} and the largest {errors.max():.3f}. Counting the rules on the same "
        f"rows, without coins, leaves a mean of {alone.mean():.3f} and a largest of "
        f"{alone.max():.3f}."
    )


def _same_result(results: Results) -> Finding:
    fast = results.table3.query("algorithm == 'fast'")
    excess = differences(fast, "", "attained_").max(axis=1)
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


def _augmentation(results: Results) -> Finding:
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


def _augmentation_pooled(results: Results) -> Finding:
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


def _clearer_for_trees(results: Results) -> Finding:
    (trees, size), (forests, _) = (_augmentation_wins(results, kind) for kind in _KINDS)
    return [2 * trees > size and trees > forests], (
        f"Augmentation gives the lower figure in {trees} of {size} cases for trees and {forests} "
        "for forests."
    )


def _bank_marital(results: Results) -> Finding:
    key, methods = ("Bank", "marital"), ("original", "recalibration")
    if "Bank" not in set(results.table1.dataset):
        return [], "Bank was skipped."
    before, after = (_metrics(results, "tree", method).loc[key] for method in methods)
    changes = (f"{TITLES[m]} {before[m]:.3f} to {after[m]:.3f}" for m in METRICS)
    return after > before, f"The paper's tree gets worse on all four. Ours: {', '.join(changes)}."


def _two_groups(results: Results) -> Finding:
    before, checks, parts = _metrics(results, "tree", "original").sum(axis=1), [], []
    names = [name for name, attribute in before.index if attribute == "sex"]
    for name, method in product(names, _MITIGATIONS):
        change = (_metrics(results, "tree", method).sum(axis=1) / before - 1)[name]
        checks.append(change["sex"] < min(change["race"], 0))
        parts.append(f"{name}, {method}: {change['sex']:+.0%} against {change['race']:+.0%}")
    return checks, f"The change in the four metrics' sum, for sex against race. {'; '.join(parts)}."


def _forest_odds(results: Results) -> Finding:
    improved = [_improved(results, "forest", m)[["eopp", "eodds"]] for m in _MITIGATIONS]
    resampled, copied = (int(each.sum().sum()) for each in improved)
    size = improved[0].size
    return [2 * resampled <= size, 2 * copied <= size], (
        f"Of {size} figures, re-calibration improves {resampled} and augmentation {copied}. The "
        "claim is read as at most half."
    )


def _lowest_group(results: Results) -> Finding:
    rates = results.figure5
    if rates.dataset[0] != "COMPAS":
        return [], "COMPAS was skipped."
    ranked = rates.dropna().sort_values("per_split", kind="stable").reset_index(drop=True)
    at = ranked.index[(ranked.age_band == 1) & (ranked.sex == "Female")][0]
    named = ranked.loc[at]
    lower = [f"{g.sex}, {g.ages} ({g.rows} in the test rows)" for g in ranked[:at].itertuples()]
    return ranked.per_split.drop(at) > named.per_split, (
        f"Women aged {named.ages} have the rate {named.per_split:.3f}, against at most "
        f"{ranked.per_split.max():.3f}. Lower: {'; '.join(lower) or 'none'}. The positive class "
        "is reoffending, so a low rate is no disadvantage."
    )


def _more_attributes(results: Results) -> Finding:
    means = results.figure6.groupby(["model", "sensitive"])[list(METRICS)].mean()
    steps = [("race", middle) for middle in ("race+sex", "race+age")]
    steps += [(middle, "race+sex+age") for _, middle in steps]
    checks = [
        # DI cannot pass 1, so staying level counts.
        means[metric][kind, more] >= means[metric][kind, fewer]
        for kind, metric, (fewer, more) in product(_KINDS, METRICS, steps)
    ]
    return checks, (
        f"Adding an attribute raises a mean metric, or leaves it level, in {sum(checks)} of "
        f"{len(checks)} cases. Some of that is chance, since finer groups have fewer rows."
    )


def _near_justicia(results: Results) -> Finding:
    table = results.table3
    near = differences(table, "", "justicia_") <= NOTABLE
    is_fast = table.algorithm == "fast"
    return near.stack(), (
        f"Within {NOTABLE}: {near[~is_fast].sum().sum()} of {near[~is_fast].size} traversal "
        f"figures and {near[is_fast].sum().sum()} of {near[is_fast].size} fast ones. Like "
        f"for like, no rate differs by more than {table.largest_rate_difference.max():.4f}. Larger "
        "differences come from empty groups, to which Justicia gives a rate, and from the fast "
        "algorithm's outer bounds."
    )


def _scales(results: Results) -> Finding:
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


_CLAIMS: tuple[tuple[str, str, Callable[[Results], Finding]], ...] = (
    ("2.2", "A forest's rules reach the published fidelity.", _fidelity),
    ("2.2", "The rules are close enough to stand in for the forest's fairness.", _stand_in),
    ("2.3", "For direct discrimination, both algorithms give the same result.", _same_result),
    ("3.1", "The data sets have the sizes in Table 1.", _counts),
    ("3.2", "Augmentation is more effective and steadier than re-calibration.", _augmentation),
    ("3.2", "Augmentation is the better one if only direct use counts.", _augmentation_pooled),
    ("3.2", "Augmentation's advantage is clearer for trees than forests.", _clearer_for_trees),
    ("3.2", "Re-calibration adds bias for marital status in Bank.", _bank_marital),
    ("3.2", "For trees, the mitigations work better on two groups than on more.", _two_groups),
    ("3.2", "For forests, the mitigations hardly improve E.Opp and E.Odds.", _forest_odds),
    ("3.3", "In COMPAS, women in age band 1 get the lowest positive rate.", _lowest_group),
    ("3.3", "The metrics grow as sensitive attributes are added.", _more_attributes),
    ("3.4", "The results are very close to Justicia's.", _near_justicia),
    ("3.4", "On large trees the method is faster than Justicia.", _scales),
)
