"""Writes a plan's files and their manifest."""

from pathlib import Path

from fairverify._errors import InputError
from fairverify._export import manifest
from fairverify._export.folder import file_name, remove_leftovers, require_room, write_sealed
from fairverify._export.formats import FORMATS
from fairverify._export.jobs import Job, Plan
from fairverify._export.manifest import Entry
from fairverify._export.result import Export, Settings, range_text
from fairverify._files import write_whole
from fairverify._ir.describe import group_name
from fairverify._progress import progress
from fairverify._report.subject import Subject
from fairverify_encoders.process import TooLargeError

_AMONG = {
    "positive": "",
    "true_positive": ", among those whose true outcome is favourable",
    "false_positive": ", among those whose true outcome is unfavourable",
}


def write_export(folder: Path, plan: Plan, settings: Settings, subject: Subject) -> Export:
    target = FORMATS[settings.format]
    groups = len({job.index for job in plan.jobs})
    jobs = {
        file_name(job.index, groups, job.rate, target.suffix): (job, job.value)
        for job in plan.jobs
        if job.value is not None
    }
    if not jobs:
        raise InputError("No group has any rows, so there is nothing to export. Check --sensitive.")
    require_room(folder, jobs)
    printer = target.printer(plan)
    entries: list[Entry] = []
    with progress("Exporting", len(jobs)) as advance:
        for name, (job, value) in jobs.items():
            advance(len(entries))
            heading = [*_heading(job, settings, subject), f"Probability: {range_text(value, 6)}"]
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
    write_whole(folder / manifest.NAME, export.to_json() + "\n")
    remove_leftovers(folder, jobs, target.suffix)
    return export


def _heading(job: Job, settings: Settings, subject: Subject) -> list[str]:
    everyone = f"any; tests on {', '.join(subject.sensitive)} may go either way"
    return [
        f"Model: {subject.model.description}",
        f"Group: {everyone if job.group is None else group_name(job.group)}",
        f"Goal: the favourable class, {subject.positive}{_AMONG[job.rate]}",
        f"Population: {settings.drawn}",
    ]
