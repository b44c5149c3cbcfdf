"""Writes a plan's files and their manifest in one of the formats, and says what it wrote."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairverify._analyses.envelope.run import FreeChoice
from fairverify._analyses.exact.declared import FileAnalysis
from fairverify._analyses.exact.run import chosen_populations
from fairverify._binding.load import load
from fairverify._engines.solver import reachable
from fairverify._errors import InputError
from fairverify._evidence.export.folder import (
    KIND,
    MANIFEST,
    VERSION,
    Entry,
    file_name,
    remove_leftovers,
    require_room,
    usable,
)
from fairverify._evidence.export.jobs import Job, Plan, declared_plan, envelope_plan, group_plan
from fairverify._files import write_whole
from fairverify._ir.bound import Bound
from fairverify._ir.describe import group_name
from fairverify._ir.walk import leaf_boxes
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._outputs import write_sealed
from fairverify._populations.tally import Tally
from fairverify._progress import progress
from fairverify._report.cells import Cell, exact_cell
from fairverify._report.document import ASSUMED, Document, Facts, Headline, Notes, Row, Table
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted
from fairverify_encoders import pcsp, prism, smtlib
from fairverify_encoders.process import Encoded, TooLargeError

_MOST_LISTED = 12
_AMONG = {
    "positive": "",
    "true_positive": ", among those whose true outcome is favourable",
    "false_positive": ", among those whose true outcome is unfavourable",
}
# Given a job and the lines of its heading.
Printer = Callable[[Job, Sequence[str]], Encoded]


@dataclass(frozen=True)
class Format:
    title: str
    suffix: str
    comment_mark: str
    printer: Callable[[Plan], Printer]
    # Whether its files hold probabilities.
    weighted: bool = True


def _weighted(encode: Callable[..., Encoded], plan: Plan) -> Printer:
    def printer(job: Job, heading: Sequence[str]) -> Encoded:
        assert job.process is not None
        return encode(job.process(), heading, envelope=job.group is None)

    return printer


def _smtlib(plan: Plan) -> Printer:
    model = plan.model
    paths = [dict(leaf_boxes(model, tree)) for tree in model.trees]
    groups = {job.index: job.box for job in plan.jobs}
    boxes = [box for own in paths for box in own.values()]
    reach = dict(zip(groups, reachable(model.variables, boxes, [*groups.values()]).T, strict=True))

    def printer(job: Job, heading: Sequence[str]) -> Encoded:
        answers = iter(reach[job.index].tolist())
        feasible = [{leaf: next(answers) for leaf in own} for own in paths]
        return smtlib.encode(model, job.box, feasible, heading)

    return printer


FORMATS = {
    "pcsp": Format("PCSP#", ".pcsp", "//", partial(_weighted, pcsp.encode)),
    "prism": Format("PRISM", ".prism", "//", partial(_weighted, prism.encode)),
    "smtlib": Format("SMT-LIB", ".smt2", ";", _smtlib, weighted=False),
}


@dataclass(frozen=True)
class Settings:
    format: str
    population: str
    pooled: bool
    envelope: bool

    @property
    def drawn(self) -> str:
        return f"{self.population}, pooled" if self.pooled else self.population


@dataclass(frozen=True, repr=False)
class Export(SubjectResult):
    """`to_dict()` is the manifest. Each of `models` has a `file`, `group`, `rate` and `value`."""

    folder: Path
    models: tuple[Entry, ...]
    _skipped: tuple[Job, ...]
    _settings: Settings
    _subject: Subject

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": KIND,
            "schema": VERSION,
            **vars(self._settings),
            "models": [entry.to_dict() for entry in self.models],
            "skipped": [{"group": job.group, "rate": job.rate} for job in self._skipped],
            **self._subject.to_dict(),
        }

    @property
    def exit_code(self) -> int:
        """0, or 3 if the files rest on an assumption that is in doubt."""
        return 3 if self._subject.doubts else 0

    def _document(self) -> Document:
        subject, settings = self._subject, self._settings
        files = counted(len(self.models), f"{FORMATS[settings.format].title} file")
        summary = f"Wrote {files} and {MANIFEST} to {self.folder}"
        rows = [Row([*entry_names(entry), range_cell(entry.value)]) for entry in self.models]
        facts, notes = [*subject.facts(), ("Drawn", settings.drawn)], []
        if settings.format == "pcsp":
            folder = shlex.quote(str(self.folder))
            facts.append(("Next", f"fairverify crosscheck {folder} --pat PAT3.Console.exe"))
        if skipped := len(self._skipped):
            notes.append(f"No file for {counted(skipped, 'rate')} with no rows; see 'skipped'.")
        if rescaled := sum(entry.rescaled for entry in self.models):
            files = counted(rescaled, "file")
            notes.append(f"Weights were rescaled to fit PAT's integers in {files}.")
        table = Table(["File", "Group", "Rate", "Exact"], rows, most=_MOST_LISTED)
        return Document(
            Headline("undecided" if subject.doubts else None, "", summary, subject.doubts),
            [Facts(facts), table, Notes(notes, title=ASSUMED), *subject.closing()],
            title=f"Export of {subject.about()}",
        )


def entry_names(entry: Entry) -> tuple[str, str, str]:
    """Name the file, the group and the rate for people."""
    group = "all groups" if entry.group is None else group_name(entry.group)
    return entry.file, group, entry.rate.replace("_", " ")


def range_cell(value: Bound | None, places: int = 5) -> Cell:
    """Show one number, or the two ends of an envelope."""
    if value is None or value.is_exact:
        return exact_cell(value, places=places)
    ends = (exact_cell(end, places=places).text for end in (value.lower, value.upper))
    return replace(exact_cell(value, places=places), text=" to ".join(ends))


def _write(
    folder: Path, plan: Plan, settings: Settings, subject: Subject, options: Options
) -> Export:
    target = FORMATS[settings.format]
    groups = len({job.index for job in plan.jobs})
    jobs = {
        file_name(job.index, groups, job.rate, target.suffix): (job, job.value)
        for job in plan.jobs
        if job.value is not None
    }
    if not jobs:
        raise InputError("No group has any rows, so there is nothing to export. Check --sensitive.")
    require_room(folder, jobs, options)
    printer = target.printer(plan)
    entries: list[Entry] = []
    with progress("Exporting", len(jobs)) as advance:
        for name, (job, value) in jobs.items():
            advance(len(entries))
            heading = _heading(job, settings, subject)
            try:
                encoded = printer(job, heading)
            except TooLargeError as error:
                raise InputError(
                    f"{target.title} has 32-bit integers, and {error}. Use smaller rule weights, "
                    "or --population independent."
                ) from error
            digest = write_sealed(folder / name, encoded.text, target.comment_mark)
            entries.append(
                Entry(name, job.group, job.rate, encoded.assertion, value, encoded.rescaled, digest)
            )
    skipped = tuple(job for job in plan.jobs if job.value is None)
    export = Export(folder, tuple(entries), skipped, settings, subject)
    write_whole(folder / MANIFEST, export.to_json() + "\n")
    remove_leftovers(folder, jobs, target.suffix)
    return export


def _heading(job: Job, settings: Settings, subject: Subject) -> list[str]:
    everyone = f"any; tests on {', '.join(subject.sensitive)} may go either way"
    return [
        f"Model: {subject.model.description}",
        f"Group: {everyone if job.group is None else group_name(job.group)}",
        f"Goal: the favourable class, {subject.positive}{_AMONG[job.rate]}",
        f"Population: {settings.drawn}",
        *([f"Given: {subject.condition()}"] if subject.given else []),
        f"Probability: {range_cell(job.value, 6).text}",
    ]


def run(model: object, data: object, options: Options) -> Export:
    written_as, out = options.export.format, options.export.out
    if written_as is None:
        raise InputError(f"Name one --format: {', '.join(FORMATS)}.")
    if out is None:
        raise InputError("Name a folder for the files, as in --out models.")
    is_envelope, pooled = options.export.envelope, options.population.pooled
    budget = options.budget
    dataset, weighted = load(model, data, options, declares=True), FORMATS[written_as].weighted
    name = DECLARED if dataset.declared else options.population.only(dataset.problem.model.kind)
    if dataset.declared:
        people = FileAnalysis(dataset, options).population
        plan = declared_plan(people, budget, weighted=weighted)
    elif is_envelope:
        plan = envelope_plan(FreeChoice(dataset.problem, name, budget))
    else:
        (population,) = chosen_populations(dataset, Tally(dataset.problem), options, [name])
        plan = group_plan(population, budget, weighted=weighted)
    settings = Settings(written_as, name, pooled or is_envelope, is_envelope)
    with usable(Path(out)):
        return _write(
            Path(out), plan, settings, Subject.of(dataset, pooled=settings.pooled), options
        )
