"""Runs the experiments and writes their tables, figures and page."""

import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from paper_repro import figures
from paper_repro.claims import Claim, judge
from paper_repro.comparison import table3
from paper_repro.compound import group_rates, metrics_by_attributes
from paper_repro.datasets import Dataset, table1
from paper_repro.mitigations import table2
from paper_repro.page import render_page
from paper_repro.results import Results
from paper_repro.sizes import Sizes
from paper_repro.timing import has_storm, timings

_COUNTS = ("rules", "empty_slices")


def reproduce(
    datasets: list[Dataset], sizes: Sizes, out: Path, skipped: Sequence[str] = ()
) -> list[Claim]:
    """`datasets` starts with Adult. `skipped` says why any others are absent."""
    by_name = {data.name: data for data in datasets}
    adult, skipped = by_name["Adult"], list(skipped)
    if "COMPAS" not in by_name:
        skipped.append("Figure 5 shows Adult in place of COMPAS.")
    if not has_storm():
        skipped.append("Storm is left out of Figure 7, since stormpy is not installed.")
    results = Results(
        table1(datasets),
        _for_each("Table 2", datasets, lambda data: table2(data, sizes)),
        _for_each("Table 3", datasets, table3),
        _for_each("Figure 5", [by_name.get("COMPAS", adult)], lambda d: group_rates(d, sizes)),
        _for_each("Figure 6", [adult], lambda data: metrics_by_attributes(data, sizes)),
        _for_each("Figure 7", datasets, lambda data: timings(data, sizes)),
    )
    return write_results(results, sizes, out, skipped)


def write_results(results: Results, sizes: Sizes, out: Path, skipped: Sequence[str]) -> list[Claim]:
    for name, table in vars(results).items():
        whole = table.astype({column: "Int64" for column in _COUNTS if column in table})
        whole.to_csv(out / f"{name}.csv", index=False, float_format="%.6f", lineterminator="\n")
    for draw in (figures.figure5, figures.figure6, figures.figure7):
        draw(getattr(results, draw.__name__)).savefig(out / f"{draw.__name__}.png", dpi=130)
    claims = judge(results)
    (out / "index.html").write_text(render_page(results, claims, sizes, skipped), encoding="utf-8")
    return claims


def _for_each(
    title: str, datasets: Sequence[Dataset], work: Callable[[Dataset], pd.DataFrame]
) -> pd.DataFrame:
    parts = []
    for data in datasets:
        print(f"{title}, {data.name} ...", end="", file=sys.stderr, flush=True)
        start = time.process_time()
        parts.append(work(data))
        print(f" {time.process_time() - start:.0f} CPU seconds", file=sys.stderr)
    return pd.concat(parts, ignore_index=True)
