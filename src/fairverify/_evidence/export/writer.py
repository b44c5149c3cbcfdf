"""Writes an export's files and their manifest in one of the formats, and says what it wrote."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fairverify._analyses.envelope.run import FreeChoice
from fairverify._analyses.exact.declared import population_of
from fairverify._analyses.exact.run import chosen_populations
from fairverify._binding.load import load
from fairverify._engines.paths import reachable
from fairverify._errors import InputError
from fairverify._evidence.export import folder as files
from fairverify._evidence.export.folder import KIND, MANIFEST, Entry, is_exported
from fairverify._evidence.export.jobs import Job, declared_jobs, envelope_jobs, table_jobs
from fairverify._files import write_whole
from fairverify._ir.model import Model
from fairverify._ir.variables import group_name
from fairverify._ir.walk import leaf_boxes
from fairverify._json import fields_of
from fairverify._options import Options
from fairverify._options.shared import DECLARED
from fairverify._outputs import write_sealed
from fairverify._populations.tally import Tally
from fairverify._progress import progress
from fairverify._report.document import ASSUMED, Document, Headline, Notes, Table
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted, decimal
from fairverify_encoders import pcsp, prism, smtlib
from fairverify_encoders.process import Encoded, Process

_MOST_LISTED = 12
_STEM = re.compile(r"(group\d+|envelope)_(true_|false_)?positive")
_AMONG = {
    "positive": "",
    "true_positive": ", among those whose true outcome is favourable",
    "false_positive": ", among those whose true outcome is unfavourable",
}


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
    with files.usable(folder):
        paths = [folder / name for name in (MANIFEST, *named)]
        force = options.outputs.force
        files.require_room("--out", paths, is_exported, options.input_files, force=force)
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
