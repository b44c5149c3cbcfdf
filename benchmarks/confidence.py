"""How often `audit` gives each verdict, on seeded tables whose true rates are known.

Run as `python -m benchmarks.confidence [RUNS] [WORD]`, where WORD picks trials by name.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import fairverify

SIX = [35, 60, 150, 400, 1000, 3000]
rng = np.random.default_rng(0)


def drawn(rates: list[float], sizes: list[int]) -> dict[str, np.ndarray]:
    groups = np.repeat(range(len(sizes)), sizes)
    return {"g": groups, "d": rng.random(len(groups)) < np.take(rates, groups)}


def audit(table: dict[str, np.ndarray], **options: object) -> fairverify.AuditReport:
    return fairverify.audit(table, decisions="d", positive=True, sensitive="g", **options)


def weighted() -> fairverify.AuditReport:
    """A tenth of the rows weigh 30, and in one group those are selected less often."""
    table = drawn([0, 0], [1000, 1000])
    weights = np.where(rng.random(2000) < 0.1, 30, 1)
    rates = np.where(table["g"] == 1, 0.5, np.where(weights > 1, 0.25, 0.895))
    return audit(table | {"d": rng.random(2000) < rates}, weight=weights, reference="1")


def by_probability() -> fairverify.AuditReport:
    p = rng.beta(0.8, 1.2, 3000)
    table = {"p": p, "q": 1 - p, "d": rng.random(3000) < np.where(rng.random(3000) < p, 0.399, 0.5)}
    return fairverify.audit(table, decisions="d", positive=True, group_shares="g=p,q")


def gated(before: list[float], now: list[float], sizes: list[int]) -> fairverify.AuditReport:
    with tempfile.TemporaryDirectory() as folder:
        baseline = Path(folder) / "baseline.json"
        baseline.write_text(audit(drawn(before, sizes)).to_json())
        return audit(drawn(now, sizes), baseline=baseline)


def with_people_left_out() -> fairverify.AuditReport:
    table = drawn([0.5] * 8, [2000, 2000, 300, 25, 20, 10, 5, 3])
    return audit(table | {"g": np.where(table["g"] == 2, np.nan, table["g"])})


def unstated() -> fairverify.AuditReport:
    table = {"g": np.repeat(range(3), 2000), "s": rng.normal(size=6000)}
    return fairverify.audit(table, scores="s", sensitive="g")


def priced(noise: str, size: int, spread: float = 1, gap: float = 1) -> fairverify.AuditReport:
    """One group pays `gap` more after a control, against a limit of 1 and 1,000 others."""
    groups = np.repeat([0, 1], [size, 1000])
    draws = {
        "lognormal": rng.lognormal(0, 1, len(groups)) - np.exp(0.5),
        "Pareto": rng.pareto(2.5, len(groups)) - 1 / 1.5,
        "Student": rng.standard_t(3, len(groups)),
    }[noise]
    risk = rng.normal(groups == 0)
    table = {"g": groups, "x": risk, "y": risk + np.where(groups, draws, gap + spread * draws)}
    options = {"control": "x", "max_gap": 1, "lower_is_better": True, "reference": "1"}
    return fairverify.audit(table, amounts="y", sensitive="g", **options)


UNEQUAL, PAIR = [0.3, 0.35, 0.4, 0.3, 0.32, 0.5], [1000, 1000]
TRIALS = {
    "equal rates, six groups: violated": (1, lambda: audit(drawn([0.3] * 6, SIX))),
    "ratio 0.8, six groups: violated": (1, lambda: audit(drawn([0.4] * 5 + [0.5], SIX))),
    "ratio 0.798: holds": (0, lambda: audit(drawn([0.399, 0.5], PAIR))),
    "ratio 0.798, weights: holds": (0, weighted),
    "ratio 0.798, probabilities: holds": (0, by_probability),
    "ratio 0.64: violated": (1, lambda: audit(drawn([0.32, 0.5], PAIR))),
    "unchanged, six groups: gate fails": (1, lambda: gated(UNEQUAL, UNEQUAL, SIX)),
    "unchanged, two groups: gate fails": (1, lambda: gated([0.32, 0.5], [0.32, 0.5], PAIR)),
    "ratio 0.9 to 0.64: gate fails": (1, lambda: gated([0.45, 0.5], [0.32, 0.5], PAIR)),
    "equal rates, small and unknown groups: holds": (0, with_people_left_out),
    "equal scores, no cut-off or direction: holds": (0, unstated),
    "amounts 0.5 over the limit: violated": (1, partial(priced, "lognormal", 500, gap=1.5)),
    **{
        f"{noise}, {size} rows, spread x{spread}: {verdict}": (
            code,
            partial(priced, noise, size, spread),
        )
        for noise in ("lognormal", "Pareto", "Student")
        for size, spread in ((30, 3), (300, 1))
        for code, verdict in enumerate(("holds", "violated"))
    },
}

if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    for name, (code, trial) in TRIALS.items():
        if "".join(sys.argv[2:]) in name:
            share = sum(trial().exit_code == code for _ in range(runs)) / runs
            print(f"{name:<46} {share:6.1%} of {runs:,} runs", flush=True)
