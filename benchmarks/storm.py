"""`exact` against Storm on the exported models: a depth-12 Adult tree, 40 groups, three rates.

Run as `python -m benchmarks.storm`. `exact` is timed from the model and table files to the report.
Storm is timed on parsing, building and checking each PRISM file in exact arithmetic; writing the
files is not counted. They take turns in this process after a warm-up, and must give the same
fractions. Times are medians.
"""

import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path
from statistics import median

import fairverify
from tests.support.exports import adult_case
from tests.support.storm import storm_range

LEAST_RATIO, REPEATS = 20, 5
# The mark is for the paper's Algorithm 1, whose files hold the whole tree. Under `independent`
# they hold only the nodes that the group reaches, so Storm has less to read.
MARKED, POPULATIONS = "per-split", ("per-split", "independent")


def measure(population: str, folder: Path) -> tuple[int, float, float, bool]:
    """The number of files, our seconds, Storm's seconds, and whether all fractions are equal."""
    model, table, options = adult_case("d12_race+sex+age")
    options["population"] = population
    export = fairverify.export(model, table, format="prism", out=folder, **options)
    paths = [folder / entry.file for entry in export.models]
    fairverify.exact(model, table, **options)
    storm_range(paths[0])

    our_seconds, their_seconds = [], []
    for _ in range(REPEATS):
        started = time.perf_counter()
        report = fairverify.exact(model, table, **options)
        report.to_dict()
        between = time.perf_counter()
        theirs = [storm_range(path) for path in paths]
        our_seconds.append(between - started)
        their_seconds.append(time.perf_counter() - between)

    # From the report itself, since its JSON hides the rates of a group of one person.
    ours = [
        (Fraction(str(bound.lower)), Fraction(str(bound.upper)))
        for group in report.populations[population].groups
        for bound in group.rates.values()
        if bound is not None
    ]
    return len(paths), median(our_seconds), median(their_seconds), ours == theirs


def main() -> int:
    marks = {}
    print(f"{'population':<14}{'files':>6}{'exact s':>9}{'Storm s':>9}{'ratio':>7}")
    for population in POPULATIONS:
        with tempfile.TemporaryDirectory() as folder:
            files, ours, theirs, equal = measure(population, Path(folder))
        print(f"{population:<14}{files:>6}{ours:>9.2f}{theirs:>9.2f}{theirs / ours:>7.1f}")
        marks[f"The same fractions, {population}"] = equal
        if population == MARKED:
            marks[f"At least {LEAST_RATIO}x, {population}"] = theirs / ours >= LEAST_RATIO
    for mark, met in marks.items():
        print(f"{mark:<38}{'met' if met else 'MISSED':>7}")
    return 0 if all(marks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
