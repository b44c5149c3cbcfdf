"""PAT's answers to an export against the exact values."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sympy import Rational

from fairverify._errors import InputError, listing
from fairverify._evidence.export.folder import Entry, read_manifest, require_room, usable
from fairverify._evidence.pat import console
from fairverify._files import read_bytes, write_whole
from fairverify._ir.bound import Bound
from fairverify._json import fields_of
from fairverify._options import Options, PathLike
from fairverify._outputs import sealed_digest
from fairverify._progress import progress
from fairverify._report.cells import exact_cell, verdict_cell
from fairverify._report.document import Document, Headline, Notes, Table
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

    def __json__(self) -> dict[str, Any]:
        return self.model.__json__() | fields_of(self, without="model")


@dataclass(frozen=True, repr=False)
class Crosscheck(Gating):
    """PAT's answer to each exported model beside the exact one."""

    models: tuple[Comparison, ...]

    @property
    def verdict(self) -> Agreement:
        """Any disagreement wins, then any doubt."""
        found = {comparison.verdict for comparison in self.models}
        if "disagrees" in found:
            return "disagrees"
        return "agrees" if found == {"agrees"} else "undecided"

    def __json__(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "tolerance": TOLERANCE, "models": self.models}

    def _document(self) -> Document:
        rows = [
            {
                **found.model.cells(),
                "PAT": exact_cell(found.pat, places=5),
                "Difference": exact_cell(found.difference, places=7),
                "Verdict": verdict_cell(found.verdict),
            }
            for found in self.models
        ]
        count = sum(found.verdict == "agrees" for found in self.models)
        finding = (
            f"PAT is within {limit_text(TOLERANCE)} of the exact value on {count:,} of "
            f"{counted(len(rows), 'model')}."
        )
        reasons = [f"{found.model.file}: {found.reason}." for found in self.models if found.reason]
        blocks = [Table.of(rows, most=len(rows)), Notes(reasons)]
        headline = Headline(self.verdict, reasons=[finding])
        return Document(headline, blocks, title="Cross-check with PAT")


def run(folder: PathLike, options: Options) -> Crosscheck:
    pat, time_limit = options.crosscheck.pat, options.crosscheck.time_limit
    with usable(place := Path(folder)):
        entries = _unchanged_models(place)
        outputs = [(place / entry.file).with_suffix(".out") for entry in entries]
        if pat is None:
            if absent := [path.name for path in outputs if not path.is_file()]:
                raise InputError(
                    f"PAT's output is missing from {str(place)!r}: {listing(absent, 4)}. Save it "
                    "beside each model under that name, or pass --pat to run your copy of PAT."
                )
            return Crosscheck(tuple(map(_compare, outputs, entries)))
        command = console.pat_command(pat)
        found = list[Comparison]()
        require_room("--pat", outputs, console.is_output, [pat], force=options.outputs.force)
        with progress("Running PAT", len(outputs)) as advance:
            for path, entry in zip(outputs, entries, strict=True):
                advance(len(found), entry.file)
                # Only this run's output counts, whatever an earlier one left.
                if output := console.run_pat(command, place / entry.file, time_limit):
                    write_whole(path, output)
                    found.append(_compare(path, entry))
                else:
                    reason = f"PAT was stopped after {time_limit:g} s; raise --time-limit"
                    found.append(Comparison(entry, "undecided", reason=reason))
    return Crosscheck(tuple(found))


def _unchanged_models(folder: Path) -> list[Entry]:
    written_as, entries = read_manifest(folder)
    if written_as != "pcsp" or not all(entry.file.endswith(".pcsp") for entry in entries):
        raise InputError(f"PAT cannot read {str(folder)!r}. Export with --format pcsp.")
    if changed := [e.file for e in entries if sealed_digest(folder / e.file) != e.sha256]:
        raise InputError(
            f"Missing or changed since the export: {listing(changed, 4)} in {str(folder)!r}. "
            "Export again, to an empty folder."
        )
    return entries


def _compare(path: Path, entry: Entry) -> Comparison:
    """Every answer to the model's assertion must agree, and together they must give both ends."""
    text = console.decoded(read_bytes(path, "output of PAT"))
    exact = entry.value
    every = console.read_answers(text)
    claim = console.split_assertion(entry.assertion)[0]
    # Without `with ...`, VALID means only that the goal can be reached.
    if not (answers := [answer for answer in every if answer.claim == claim and answer.mode]):
        problem = "holds no answer from PAT" if text.strip() else "is empty"
        if every:
            problem = f"does not answer {entry.assertion!r}, so it is from another model or export"
        elif reported := console.fault(text):
            problem = f"holds an error from PAT: {reported!r}"
        raise InputError(f"{str(path)!r} {problem}. Run PAT on its model again, or pass --pat.")
    low = _farthest([answer.least for answer in answers], exact.lower)
    high = _farthest([answer.greatest for answer in answers], exact.upper)
    ends = ((low, exact.lower), (high, exact.upper))
    difference = max((abs(got - end) for got, end in ends if got is not None), default=None)
    pat = None if low is None or high is None else Bound(low, high)
    if difference is not None and difference > TOLERANCE:
        return Comparison(entry, "disagrees", pat, difference)
    if vague := [a.said for a in answers if a.least is None and a.greatest is None]:
        return Comparison(entry, "undecided", reason=f"PAT said {vague[0]!r}")
    if pat is None:
        return Comparison(entry, "undecided", reason="PAT gave only one of pmin and pmax")
    return Comparison(entry, "agrees", pat, difference)


def _farthest(values: list[Rational | None], exact: Rational) -> Rational | None:
    given = [value for value in values if value is not None]
    return max(given, key=lambda value: abs(value - exact), default=None)
