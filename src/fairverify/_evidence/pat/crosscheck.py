"""PAT's answers to an export against the exact values."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from sympy import Rational

from fairverify._errors import InputError, listing
from fairverify._evidence.export.folder import Entry, read_manifest, usable
from fairverify._evidence.export.writer import entry_names, range_cell
from fairverify._evidence.pat.console import (
    PatAnswer,
    decoded,
    fault,
    pat_command,
    read_answers,
    run_pat,
    split_assertion,
)
from fairverify._files import read_bytes, write_whole
from fairverify._ir.bound import Bound, fraction_text, ratio
from fairverify._options import PathLike
from fairverify._outputs import sealed_digest
from fairverify._progress import progress
from fairverify._report.cells import BLANK, Cell, verdict_cell
from fairverify._report.document import Document, Headline, Notes, Row, Table
from fairverify._report.result import Gating
from fairverify._report.text import counted, limit_text

# PAT prints five decimals of arithmetic that is about as precise as float32.
TOLERANCE = Rational(1, 100_000)

Agreement = Literal["agrees", "disagrees", "undecided"]


@dataclass(frozen=True)
class Comparison:
    model: Entry
    verdict: Agreement
    # PAT's least and greatest probability, and their larger distance from the exact ones.
    pat: Bound | None = None
    difference: Rational | None = None
    # Why the verdict is undecided.
    reason: str | None = None


def compare(entry: Entry, output: str, name: str) -> Comparison:
    """Every answer to the model's assertion must agree, and together they must give both ends."""
    answers = _answers_about(entry, output, name)
    exact = entry.value
    low = _farthest([answer.least for answer in answers], exact.lower)
    high = _farthest([answer.greatest for answer in answers], exact.upper)
    ends = ((low, exact.lower), (high, exact.upper))
    difference = max((abs(got - end) for got, end in ends if got is not None), default=None)
    pat = None if low is None or high is None else Bound(low, high)
    if difference is not None and difference > TOLERANCE:
        return Comparison(entry, "disagrees", pat, difference)
    if vague := [each for each in answers if each.least is None and each.greatest is None]:
        return Comparison(entry, "undecided", reason=f"PAT said {vague[0].said!r}")
    if pat is None:
        return Comparison(entry, "undecided", reason="PAT gave only one of pmin and pmax")
    return Comparison(entry, "agrees", pat, difference)


def _answers_about(entry: Entry, output: str, name: str) -> list[PatAnswer]:
    claim, _ = split_assertion(entry.assertion)
    every = read_answers(output)
    # Without `with ...`, VALID means only that the goal can be reached.
    answers = [each for each in every if each.claim == claim and each.mode]
    if answers := [each for each in answers if each.model == entry.file] or answers:
        return answers
    if every:
        problem = f"does not answer {entry.assertion!r}, so it is from another model or export"
    elif reported := fault(output):
        problem = f"holds an error from PAT: {reported!r}"
    else:
        problem = "holds no answer from PAT" if output.strip() else "is empty"
    raise InputError(f"{name!r} {problem}. Run PAT on {entry.file!r} again, or pass --pat.")


def _farthest(values: list[Fraction | None], exact: Rational) -> Rational | None:
    given = [ratio(value.numerator, value.denominator) for value in values if value is not None]
    return max(given, key=lambda value: abs(value - exact), default=None)


@dataclass(frozen=True, repr=False)
class Crosscheck(Gating):
    """PAT's answer to each exported model beside the exact one."""

    models: tuple[Comparison, ...]

    @property
    def verdict(self) -> Agreement:
        """Any disagreement wins, then any doubt."""
        found = {each.verdict for each in self.models}
        if "disagrees" in found:
            return "disagrees"
        return "agrees" if found == {"agrees"} else "undecided"

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "verdict": self.verdict,
            "tolerance": fraction_text(TOLERANCE),
            "models": [_model_dict(each) for each in self.models],
        }

    def _document(self) -> Document:
        rows = []
        for found in self.models:
            figures = [range_cell(found.pat), range_cell(found.model.value, 7), BLANK]
            if found.difference is not None:
                figures[2] = Cell(f"{float(found.difference):.1e}", float(found.difference))
            rows.append(Row([*entry_names(found.model), *figures, verdict_cell(found.verdict)]))
        count = sum(found.verdict == self.verdict for found in self.models)
        finding = {
            "agrees": f"PAT is within {limit_text(TOLERANCE)} of the exact value",
            "disagrees": f"PAT is over {limit_text(TOLERANCE)} from the exact value",
            "undecided": "PAT gave no full answer",
        }[self.verdict] + f" on {count:,} of {counted(len(rows), 'model')}."
        headers = ["File", "Group", "Rate", "PAT", "Exact", "Difference", "Verdict"]
        reasons = [f"{found.model.file}: {found.reason}." for found in self.models if found.reason]
        blocks = [Table(headers, rows, most=len(rows)), Notes(reasons)]
        return Document(Headline(self.verdict, "", finding), blocks, title="Cross-check with PAT")


def _model_dict(comparison: Comparison) -> dict[str, Any]:
    difference = comparison.difference
    return {
        **comparison.model.to_dict(),
        "pat": None if comparison.pat is None else comparison.pat.to_dict(),
        "difference": None if difference is None else fraction_text(difference),
        "verdict": comparison.verdict,
        "reason": comparison.reason,
    }


def crosscheck(folder: PathLike, *, pat: PathLike | None, time_limit: float) -> Crosscheck:
    with usable(place := Path(folder)):
        entries = _unchanged_models(place)
        if pat is None:
            _require_outputs(place, entries)
            return Crosscheck(tuple(_compare(place, entry) for entry in entries))
        command = pat_command(pat)
        found: list[Comparison] = []
        with progress("Running PAT", len(entries)) as advance:
            for entry in entries:
                advance(len(found), entry.file)
                found.append(_run(place, entry, command, time_limit))
        return Crosscheck(tuple(found))


def _unchanged_models(folder: Path) -> list[Entry]:
    written_as, entries = read_manifest(folder)
    if written_as != "pcsp" or not all(entry.file.endswith(".pcsp") for entry in entries):
        raise InputError(
            f"The export in {str(folder)!r} is not PCSP#, which is what PAT reads. Export with "
            "--format pcsp."
        )
    if changed := [e.file for e in entries if sealed_digest(folder / e.file) != e.sha256]:
        raise InputError(
            f"Missing or changed since the export: {listing(changed, 4)} in {str(folder)!r}. "
            "Export again, to an empty folder."
        )
    return entries


def _output(folder: Path, entry: Entry) -> Path:
    return (folder / entry.file).with_suffix(".out")


def _require_outputs(folder: Path, entries: list[Entry]) -> None:
    outputs = [_output(folder, entry) for entry in entries]
    if absent := [path.name for path in outputs if not path.is_file()]:
        raise InputError(
            f"PAT's output is missing from {str(folder)!r}: {listing(absent, 4)}. Save it beside "
            "each model under that name, or pass --pat to run your copy of PAT."
        )


def _compare(folder: Path, entry: Entry) -> Comparison:
    path = _output(folder, entry)
    return compare(entry, decoded(read_bytes(path, "output of PAT")), str(path))


def _run(folder: Path, entry: Entry, command: list[str], time_limit: float) -> Comparison:
    """Only this run's output counts, whatever an earlier one left."""
    path = _output(folder, entry)
    if path.is_symlink():
        raise InputError(f"{str(path)!r} is a link, and PAT's output goes there. Remove the link.")
    output = run_pat(command, folder / entry.file, time_limit)
    if output is None:
        reason = f"PAT was stopped after {time_limit:g} s; raise --time-limit"
        return Comparison(entry, "undecided", reason=reason)
    write_whole(path, output)
    return compare(entry, decoded(output), str(path))
