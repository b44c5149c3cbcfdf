"""Running the user's own copy of PAT, and reading its output from the console or its window."""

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
from typing import Any

from sympy import Rational

from fairverify._errors import InputError
from fairverify._files import StrPath, read_bytes

_MOST_QUOTED = 300
# Windows counts a wait in 32-bit milliseconds.
_LONGEST_WAIT = 2_000_000
_ANSWER = re.compile(r"The Assertion \((?P<assertion>.*)\) is (?P<tail>.*)", re.IGNORECASE)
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
    for match in filter(None, map(_ANSWER.fullmatch, map(str.strip, text.splitlines()))):
        claim, mode = split_assertion(match["assertion"])
        ends = _ends(mode, " ".join(match["tail"].lower().split()))
        answers.append(PatAnswer(claim, mode, *ends, match["tail"]))
    return answers


def is_output(path: Path) -> bool:
    """Whether a file holds answers or an error from PAT."""
    text = decoded(path.read_bytes())
    return bool(read_answers(text) or fault(text))


def split_assertion(assertion: str) -> tuple[str, str | None]:
    words = assertion.split()
    if words[-2:-1] == ["with"]:
        return " ".join(words[:-2]), words[-1]
    return " ".join(words), None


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
