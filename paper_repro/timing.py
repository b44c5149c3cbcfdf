"""The numbers behind Figure 7: CPU time against the size of the tree."""

import math
import time
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import fairverify
from paper_repro.datasets import Dataset
from paper_repro.models import fit_tree
from paper_repro.sizes import Sizes


def has_storm() -> bool:
    return find_spec("stormpy") is not None


def timings(data: Dataset, sizes: Sizes) -> pd.DataFrame:
    """Every group's positive rate under per-split, by each algorithm and by Storm."""
    entries = []
    for depth in sizes.timed_depths:
        tree = fit_tree(data.train, depth)
        inputs: dict[str, Any] = {"sensitive": data.sensitive, "population": "per-split"}
        entry = {
            "dataset": data.name,
            "groups": math.prod(map(data.values, data.sensitive)),
            "depth": depth,
            "nodes": tree.tree_.node_count,
            "traversal_seconds": _seconds(partial(fairverify.exact, tree, data.test, **inputs)),
            "fast_seconds": _seconds(partial(fairverify.envelope, tree, data.test, **inputs)),
        }
        if has_storm():
            with TemporaryDirectory() as folder:
                export = fairverify.export(tree, data.test, format="prism", out=folder, **inputs)
                entry |= _storm(Path(folder), export.to_dict()["models"])
        entries.append(entry)
    return pd.DataFrame(entries)


def _seconds(work: Callable[[], object]) -> float:
    """The faster of two runs, which leaves out imports and compilation."""
    times = []
    for _ in range(2):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def _storm(folder: Path, models: list[dict[str, Any]]) -> dict[str, Any]:
    """Storm parses, builds and checks each group's model, in exact arithmetic."""
    import stormpy

    start, equal = time.process_time(), 0
    for entry in models:
        program = stormpy.parse_prism_program(str(folder / entry["file"]))
        (goal,) = stormpy.parse_properties('P=? [ F "positive" ]', program)
        chain = stormpy.build_model[stormpy.Rational](program, [goal])
        value = stormpy.model_checking(chain, goal).get_value(chain.initial_states[0])
        equal += Fraction(str(value)) == Fraction(entry["lower"])
    seconds = time.process_time() - start
    return {"storm_seconds": seconds, "storm_models": len(models), "storm_equal": equal}
