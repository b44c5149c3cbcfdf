"""Writes a model for another tool: a file for each group and rate, and a manifest of the answers.

The folder may also hold an older export and the user's own files. The first line of each model is a
digest of the rest. A file whose digest fits is ours and unedited, even after an interrupted export,
and only such files are replaced or removed.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq
from sympy import Rational

from fairverify import _files
from fairverify._analyses.envelope.pool import Frequencies, tree_coins
from fairverify._analyses.envelope.run import FreeChoice
from fairverify._analyses.exact.declared import population_of
from fairverify._analyses.exact.run import chosen_populations
from fairverify._binding.load import load
from fairverify._clock import progress
from fairverify._engines.declared import declared_rates
from fairverify._engines.one_tree import as_diagram, as_one_tree, closed_tree
from fairverify._engines.paths import reachable
from fairverify._engines.probabilities import slice_rates
from fairverify._engines.query import Favoured
from fairverify._errors import InputError
from fairverify._files import parse_json, read_bytes, write_sealed, write_whole
from fairverify._ir.bound import ANY_RATE, Bound, as_mpq, parse_fraction, rational
from fairverify._ir.model import LEAF, Model
from fairverify._ir.problem import Slice
from fairverify._ir.variables import Box, group_name
from fairverify._ir.walk import leaf_boxes, leaves_reached
from fairverify._json import fields_of
from fairverify._options import Budget, Options
from fairverify._options.shared import DECLARED
from fairverify._populations.base import Independent, Observed, PerSplit, TablePopulation
from fairverify._populations.declared.population import DeclaredPopulation
from fairverify._populations.network import ChowLiuNetwork
from fairverify._populations.tally import Tally
from fairverify._report.cells import Cell, exact_cell
from fairverify._report.document import ASSUMED, Document, Headline, Notes, Table
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted, decimal
from fairverify_encoders import pcsp, prism, smtlib
from fairverify_encoders.process import Encoded, Process

MANIFEST, KIND, VERSION = "manifest.json", "fairverify-export", 1
# From the index of a slice to its process.
Processes = Callable[[int], Process]
_MOST_LISTED = 12
_STEM = re.compile(r"(group\d+|envelope)_(true_|false_)?positive")
_AMONG = {
    "positive": "",
    "true_positive": ", among those whose true outcome is favourable",
    "false_positive": ", among those whose true outcome is unfavourable",
}


@dataclass(frozen=True)
class Entry:
    """One exported file."""

    file: str
    # None for an envelope, which covers all groups.
    group: Mapping[str, str] | None
    rate: str
    assertion: str
    # The exact rate, an envelope's least and greatest probability, or in SMT-LIB open bounds.
    value: Bound
    rescaled: bool
    sha256: str

    def __json__(self) -> dict[str, Any]:
        return fields_of(self, without="value") | fields_of(self.value)

    def cells(self) -> dict[str, Cell | str]:
        """Start a table's row about it."""
        group = "all groups" if self.group is None else group_name(self.group)
        rate = self.rate.replace("_", " ")
        exact = exact_cell(self.value, places=7)
        return {"File": self.file, "Group": group, "Rate": rate, "Exact": exact}


@contextmanager
def usable(folder: Path) -> Iterator[None]:
    """Turn the system's refusals, such as a lack of permission, into a message."""
    try:
        yield
    except OSError as error:
        place = str(error.filename or folder)
        raise InputError(f"Cannot use {place!r}: {error.strerror}. Check the path.") from error


def require_room(
    flag: str, paths: Iterable[Path], kind: _files.IsOurs, inputs: list[object], *, force: bool
) -> None:
    """Stop before anything is written if a file of the user's is in the way."""
    for path in paths:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise InputError(f"{str(path)!r} is in the way, and is no plain file. Move it.")
        _files.require_room({flag: (path, kind)}, inputs, force=force)


def is_exported(path: Path) -> bool:
    return bool(_manifest(path)) if path.name == MANIFEST else _files.is_sealed(path)


def read_manifest(folder: Path) -> tuple[str, list[Entry]]:
    """Give the format of the files, and their entries."""
    path = folder / MANIFEST
    if not (document := _manifest(path)):
        raise InputError(
            f"{str(folder)!r} holds no {MANIFEST} of an export. Name the --out folder of "
            "`fairverify export`."
        )
    if (version := document.get("schema")) != VERSION:
        raise InputError(f"{str(path)!r} has version {version!r}. Upgrade FairVerify.")
    try:
        if not (entries := [*map(_entry, document["models"])]):
            raise ValueError("it lists no models")
        return document["format"], entries
    except (KeyError, TypeError, ValueError) as error:
        reason = f"{error} is absent" if isinstance(error, KeyError) else error
        raise InputError(f"{str(path)!r} is damaged: {reason}. Export again.") from error


def _manifest(path: Path) -> dict[str, Any] | None:
    content = read_bytes(path, "manifest") if path.is_file() else b""
    with suppress(ValueError, RecursionError, AttributeError):
        if (document := parse_json(content)).get("kind") == KIND:
            return dict(document)
    return None


def _entry(stored: dict[str, Any]) -> Entry:
    file, rate, assertion, sha256 = (stored[key] for key in ("file", "rate", "assertion", "sha256"))
    group = None if stored["group"] is None else {**stored["group"]}
    if not all(isinstance(text, str) for text in (file, rate, assertion, *(group or {}).values())):
        raise TypeError("a name is not text")
    # A manifest can come from someone else, and must not point outside its folder.
    if not file.isprintable() or not Path(file).suffix or {*file} & {*"/\\:"}:
        raise ValueError(f"{file!r} is not a plain file name")
    value = Bound(parse_fraction(stored["lower"]), parse_fraction(stored["upper"]))
    return Entry(file, group, rate, assertion, value, bool(stored["rescaled"]), str(sha256))


@dataclass(frozen=True)
class Job:
    # The group's number from 1, its values and its cells. An envelope, for all groups, has none.
    number: int
    group: Mapping[str, str] | None
    box: Box
    rate: str
    # From the engine of `exact` or `envelope`, and from the coins only if that stays open.
    value: Bound | None
    # Built when its file is written, so that only one is in memory.
    process: Callable[[], Process] | None


def table_jobs(population: TablePopulation, budget: Budget, *, weighted: bool) -> list[Job]:
    """Unless the format is `weighted`, an ensemble need not close, and its rates may be bounds."""
    problem = population.problem
    diagram = None
    model = problem.model
    if weighted and model.kind != "tree" and not isinstance(population, PerSplit):
        diagram = as_diagram(problem, budget) if isinstance(population, Independent) else None
        model = model if diagram else as_one_tree(problem, budget)
    tolerance = Fraction(0) if weighted else budget.tolerance or Fraction(0)
    budget = replace(budget, tolerance=tolerance, risk=Fraction(0))
    rates = slice_rates(Favoured(model), population, budget)
    if rates.stop == "interrupted":
        raise KeyboardInterrupt
    process = _processes(diagram or model, population) if weighted else None
    return _jobs(population.tally.slices, rates.bounds, process)


def declared_jobs(population: DeclaredPopulation, budget: Budget, *, weighted: bool) -> list[Job]:
    budget = replace(budget, risk=Fraction(0))
    if not weighted:
        return _jobs(population.slices, declared_rates(population, budget).bounds, None)
    tree = closed_tree(population.problem.model, population.support, budget)
    process = _by_boxes(tree, partial(population.exact_masses, asker="This format"))
    unknown = [ANY_RATE if has_people else None for has_people in population.defined]
    return _jobs(population.slices, unknown, cache(process))


def envelope_jobs(free: FreeChoice) -> list[Job]:
    """Follow the paper's Algorithm 4, which leaves the sensitive tests open."""
    jobs = []
    for rate, pool in free.pools.items():
        coins = free.coins(pool) if pool else []
        process = partial(Process, free.problem.model, coins, is_envelope=True)
        jobs.append(Job(0, None, {}, rate, free.outer(pool, coins) if pool else None, process))
    return jobs


def _jobs(
    slices: Sequence[Slice], values: Sequence[Bound | None], process: Processes | None
) -> list[Job]:
    jobs = []
    for index, (part, value) in enumerate(zip(slices, values, strict=True)):
        make = partial(process, index) if process else None
        closed = _closed(value, make()) if make and value and not value.is_exact else value
        group = part.group
        jobs.append(Job(part.group_index + 1, group.values, group.box, part.rate, closed, make))
    return jobs


def _closed(bound: Bound, process: Process) -> Bound:
    """Sum a process where the search has left bounds open. The sum must lie within them."""
    rates = defaultdict(mpq, {leaf: mpq(is_yes) for leaf, is_yes in process.outcomes().items()})
    for node, left, right, coin, _ in reversed([*process.steps(0)]):
        rates[node] = coin * rates[left] + (1 - coin) * rates[right]
    if not bound.lower <= (value := rational(rates[0])) <= bound.upper:
        raise RuntimeError("The decision diagram contradicts the search's certified bounds.")
    return Bound.exactly(value)


def _processes(model: Model, population: TablePopulation) -> Processes:
    """Make the process of any defined slice. Except under per-split, `model` has one tree."""
    if isinstance(population, ChowLiuNetwork):
        network = population.distribution
        return _by_boxes(model, lambda index, boxes: map(network(index).mass, boxes))
    if isinstance(population, Observed):
        reached = leaves_reached(model, model.trees[0], population.problem.cells)
        weights = population.tally.count(reached, len(model.trees[0].split))
        return lambda index: _by_masses(model, weights[index].tolist())
    given_path = isinstance(population, Independent)

    def process(index: int) -> Process:
        frequencies: Frequencies = dict(enumerate(population.products[index].running))
        coins = partial(tree_coins, model, frequencies=frequencies, given_path=given_path)
        return Process(model, [*map(coins, model.trees)])

    return process


def _by_boxes(model: Model, weigh: Callable[[int, list[Box]], Iterable[Rational]]) -> Processes:
    """Make each slice's process from the probabilities that it gives the tree's paths."""
    boxes = dict(leaf_boxes(model, model.trees[0]))

    def process(index: int) -> Process:
        masses = np.zeros(len(model.trees[0].split), object)
        masses[[*boxes]] = [*map(as_mpq, weigh(index, [*boxes.values()]))]
        return _by_masses(model, masses.tolist())

    return process


def _by_masses(model: Model, masses: list[mpq]) -> Process:
    """Give each branch its share of its node's mass. A node that has none is left out."""
    (tree,) = model.trees
    left, right = tree.left.tolist(), tree.right.tolist()
    inner = np.flatnonzero(tree.split != LEAF).tolist()
    for node in reversed(inner):
        masses[node] = masses[left[node]] + masses[right[node]]
    return Process(model, [{n: mpq(masses[left[n]]) / masses[n] for n in inner if masses[n]}])


class Format(NamedTuple):
    title: str
    suffix: str
    comment_mark: str
    # Prints a process below a heading. None where the files hold no probabilities.
    encode: Callable[[Process, Sequence[str]], Encoded] | None


FORMATS = {
    "pcsp": Format("PCSP#", ".pcsp", "//", pcsp.encode),
    "prism": Format("PRISM", ".prism", "//", prism.encode),
    "smtlib": Format("SMT-LIB", ".smt2", ";", None),
}


@dataclass(frozen=True, repr=False)
class Export(SubjectResult):
    """`to_dict()` is the manifest. Each of `models` has a `file`, `group`, `rate` and `value`."""

    folder: Path
    format: str
    population: str
    pooled: bool
    envelope: bool
    models: tuple[Entry, ...]
    # Each group and rate that has no rows, and so no file.
    skipped: tuple[dict[str, Any], ...]
    _subject: Subject

    def __json__(self) -> dict[str, Any]:
        return {"kind": KIND, **fields_of(self, without="folder")}

    @property
    def exit_code(self) -> int:
        """0, or 3 if the files rest on an assumption that is in doubt."""
        return 3 if self._subject.doubts else 0

    @property
    def drawn(self) -> str:
        return f"{self.population}, pooled" if self.pooled else self.population

    def _document(self) -> Document:
        doubts = self._subject.doubts
        notes = []
        written = counted(len(self.models), f"{FORMATS[self.format].title} file")
        summary = f"Wrote {written} and {MANIFEST} to {self.folder}"
        if self.skipped:
            notes.append(f"No file for {counted(len(self.skipped), 'rate')} with no rows.")
        if rescaled := sum(entry.rescaled for entry in self.models):
            notes.append(f"Weights were rescaled for PAT in {counted(rescaled, 'file')}.")
        check = f"fairverify crosscheck {shlex.quote(str(self.folder))} --pat PAT3.Console.exe"
        return self._subject.document(
            "Export of",
            Headline("undecided" if doubts else None, "", summary, doubts),
            Table.of(map(Entry.cells, self.models), most=_MOST_LISTED),
            Notes(notes, title=ASSUMED),
            facts={"Drawn": self.drawn, "Next": check if self.format == "pcsp" else None},
        )


def run(model: object, data: object, options: Options) -> Export:
    settings, budget = options.export, options.budget
    if settings.format is None:
        raise InputError(f"Name one --format: {', '.join(FORMATS)}.")
    if settings.out is None:
        raise InputError("Name a folder for the files, as in --out models.")
    dataset = load(model, data, options, declares=True)
    target = FORMATS[settings.format]
    name = DECLARED if dataset.declared else options.population.only(dataset.problem.model.kind)
    weighted = target.encode is not None
    if dataset.declared:
        jobs = declared_jobs(population_of(dataset), budget, weighted=weighted)
    elif settings.envelope:
        jobs = envelope_jobs(FreeChoice(dataset.problem, name, budget))
    else:
        (population,) = chosen_populations(dataset, Tally(dataset.problem), options, [name])
        jobs = table_jobs(population, budget, weighted=weighted)
    folder = Path(settings.out)
    pooled = options.population.pooled or settings.envelope
    skipped = tuple({"group": job.group, "rate": job.rate} for job in jobs if not job.value)
    subject = Subject.of(dataset, pooled=pooled)
    export = Export(folder, settings.format, name, pooled, settings.envelope, (), skipped, subject)

    # Names hold no text of the user's, and sort in the order of the groups.
    digits = len(str(jobs[-1].number))
    stems = ((f"group{job.number:0{digits}}" if job.number else "envelope", job) for job in jobs)
    named = {f"{stem}_{job.rate}{target.suffix}": job for stem, job in stems if job.value}
    if not named:
        raise InputError("No group has any rows, so there is nothing to export. Check --sensitive.")
    with usable(folder):
        paths = [folder / name for name in (MANIFEST, *named)]
        force = options.outputs.force
        require_room("--out", paths, is_exported, options.input_files, force=force)
        entries = _write(export, subject, (dataset.declared or dataset.problem).model, named)
        export = replace(export, models=tuple(entries))
        write_whole(folder / MANIFEST, export.to_json() + "\n")
        for path in folder.glob(f"*{target.suffix}"):
            if path.name not in named and _STEM.fullmatch(path.stem) and is_exported(path):
                path.unlink()
    return export


def _write(
    export: Export, subject: Subject, model: Model, jobs: Mapping[str, Job]
) -> Iterator[Entry]:
    """Write each job under its file name."""
    target = FORMATS[export.format]
    reach = {}
    if target.encode is None:
        boxes = [box for tree in model.trees for _, box in leaf_boxes(model, tree)]
        groups = {job.number: job.box for job in jobs.values()}
        found = reachable(model.variables, boxes, [*groups.values()])
        reach = dict(zip(groups, found.T, strict=True))
    everyone = f"any; tests on {', '.join(subject.sensitive)} may go either way"
    with progress("Exporting", len(jobs)) as advance:
        for done, (name, job) in enumerate(jobs.items()):
            advance(done)
            heading = [
                f"Model: {subject.model.description}",
                f"Group: {group_name(job.group) if job.group else everyone}",
                f"Goal: the favourable class, {subject.positive}{_AMONG[job.rate]}",
                f"Population: {export.drawn}",
                *([f"Given: {subject.condition()}"] if subject.given else []),
                f"Probability: {decimal(job.value, places=6)}",
            ]
            if target.encode and job.process:
                text, assertion, rescaled = target.encode(job.process(), heading)
            else:
                feasible = iter(reach[job.number])
                text, assertion, rescaled = smtlib.encode(model, job.box, feasible, heading)
            digest = write_sealed(export.folder / name, text, target.comment_mark)
            assert job.value
            yield Entry(name, job.group, job.rate, assertion, job.value, rescaled, digest)
