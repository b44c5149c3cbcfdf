"""Runs the user's own copy of PAT or reads its output, and compares that with an export."""

import codecs
import os
import re
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Any, Literal

from sympy import Rational

from fairverify._clock import progress
from fairverify._errors import InputError, listing
from fairverify._evidence.export import Entry, read_manifest, require_room, usable
from fairverify._files import StrPath, read_bytes, sealed_digest, write_whole
from fairverify._ir.bound import Bound
from fairverify._json import fields_of
from fairverify._options import Options, PathLike
from fairverify._report.cells import exact_cell, verdict_cell
from fairverify._report.document import Document, Headline, Notes, Table
from fairverify._report.result import Gating
from fairverify._report.text import counted, limit_text

# PAT prints five decimals of arithmetic that is about as precise as float32.
TOLERANCE = Rational(1, 100_000)

Agreement = Literal["agrees", "disagrees", "undecided"]
_MOST_QUOTED = 300
# Windows counts a wait in 32-bit milliseconds.
_LONGEST_WAIT = 2_000_000
_ANSWER = re.compile(r"The Assertion \((.*?)(?: with (\S+))?\) is (.*)", re.IGNORECASE)
_FAULT = re.compile(r"Parsing Error: |Error occurred: |Invalid arguments\.")
_NUMBER = r"(\d{1,3}(?:[.,]\d{1,20})?(?:e[-+]?\d{1,3})?)"
_INTERVAL = re.compile(rf"valid with probability \[{_NUMBER}, {_NUMBER}\];", re.ASCII)
_ONE_END = re.compile(rf"valid with (min|max) probability {_NUMBER};", re.ASCII)
# PAT puts 0 and 1 into words, but not in every mode.
_WORDS = {
    ("prob", "not valid."): 0,
    ("prob", "valid."): 1,
    ("pmin", "valid."): 1,
    ("pmax", "not valid."): 0,
}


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
        command = pat_command(pat)
        found = list[Comparison]()
        require_room("--pat", outputs, is_output, [pat], force=options.outputs.force)
        with progress("Running PAT", len(outputs)) as advance:
            for path, entry in zip(outputs, entries, strict=True):
                advance(len(found), entry.file)
                # Only this run's output counts, whatever an earlier one left.
                if output := run_pat(command, place / entry.file, time_limit):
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
    text = decoded(read_bytes(path, "output of PAT"))
    exact = entry.value
    every = read_answers(text)
    claim = entry.assertion.partition(" with ")[0]
    # Without `with ...`, VALID means only that the goal can be reached.
    if not (answers := [answer for answer in every if answer.claim == claim and answer.mode]):
        problem = "holds no answer from PAT" if text.strip() else "is empty"
        if every:
            problem = f"does not answer {entry.assertion!r}, so it is from another model or export"
        elif reported := fault(text):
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


@dataclass(frozen=True)
class PatAnswer:
    # The assertion without its `with ...`, and what follows that word, if anything.
    claim: str
    mode: str | None
    # Each is None unless PAT gave it as a probability.
    least: Rational | None
    greatest: Rational | None
    # PAT's own words.
    said: str


def decoded(content: bytes) -> str:
    """Decode a saved output. PowerShell's redirection writes UTF-16."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def read_answers(text: str) -> list[PatAnswer]:
    answers = []
    for line in text.splitlines():
        if match := _ANSWER.fullmatch(" ".join(line.split())):
            claim, mode, tail = match.groups()
            answers.append(PatAnswer(claim, mode, *_ends(mode, tail.lower()), tail))
    return answers


def is_output(path: Path) -> bool:
    """Whether a file holds answers or an error from PAT."""
    text = decoded(path.read_bytes())
    return bool(read_answers(text) or fault(text))


def fault(text: str) -> str | None:
    """Find the line in which PAT reports an error. Its exit code is 0 all the same."""
    return next((line for line in map(str.strip, text.splitlines()) if _FAULT.match(line)), None)


def _ends(mode: str | None, tail: str) -> tuple[Rational | None, Rational | None]:
    if (mode, tail) in _WORDS:
        low = high = Rational(_WORDS[str(mode), tail])
    elif mode == "prob" and (match := _INTERVAL.fullmatch(tail)):
        low, high = map(_number, match.groups())
    elif (match := _ONE_END.fullmatch(tail)) and mode == f"p{match[1]}":
        low = high = _number(match[2])
    else:
        return None, None
    return None if mode == "pmax" else low, None if mode == "pmin" else high


def _number(text: str) -> Rational:
    return Rational(text.replace(",", "."))


def pat_command(pat: StrPath) -> list[str]:
    """Give the program itself, or mono and the program where an .exe cannot run on its own."""
    given = os.fspath(pat)
    path = Path(given if Path(given).is_file() else shutil.which(given) or given).absolute()
    if not path.is_file():
        raise InputError(f"There is no program at {given!r}. Give --pat your PAT3.Console.exe.")
    if path.suffix.lower() != ".exe" or sys.platform == "win32":
        return [str(path)]
    if (mono := shutil.which("mono")) is None:
        raise InputError(f"{path.name!r} needs mono, which is not on the PATH. Install mono.")
    return [str(Path(mono).absolute()), str(path)]


def run_pat(command: list[str], model: Path, time_limit: float) -> bytes | None:
    """Give what PAT wrote about the model, or None if it ran out of time.

    PAT empties its last argument and resolves relative paths against its own folder. So it is given
    absolute paths in a scratch folder, and only a copy of the model.
    """
    with tempfile.TemporaryDirectory(prefix="fairverify-", ignore_cleanup_errors=True) as scratch:
        copy, out, console = (Path(scratch, name) for name in (model.name, "answers", "console"))
        copy.write_bytes(read_bytes(model, "model"))
        code = _run([*command, "-pcsp", str(copy), str(out)], console, time_limit)
        if code is None:
            return None
        output = out.read_bytes() if out.is_file() else b""
        printed = decoded(console.read_bytes())
    problem = fault(printed) or fault(decoded(output))
    if problem or code or not output.strip():
        what = f"stopped with exit code {code}" if code else "wrote no output"
        raise InputError(
            f"PAT {'failed' if problem else what} on {model.name!r}. It printed "
            f"{(problem or printed.strip())[:_MOST_QUOTED]!r}. Check that --pat is the console of "
            "PAT 3.5.1 or later, and runs on its own."
        )
    return output


def _run(arguments: list[str], console: Path, time_limit: float) -> int | None:
    # A file, unlike a pipe, cannot be held open by a child that outlives PAT.
    with console.open("wb") as printed:
        streams: Any = {"stdin": DEVNULL, "stdout": printed, "stderr": printed}
        try:
            process = Popen(arguments, cwd=console.parent, start_new_session=True, **streams)
        except OSError as error:
            raise InputError(f"Cannot run {arguments[0]!r} for --pat: {error.strerror}.") from error
    try:
        return process.wait(min(time_limit, _LONGEST_WAIT))
    except TimeoutExpired:
        return None
    finally:
        # End whatever it has started too, since --pat may be a wrapper script.
        if process.returncode is None and sys.platform != "win32":
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
