"""Runs the user's own copy of PAT's console."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from fairverify._errors import InputError
from fairverify._files import StrPath, read_bytes
from fairverify._pat.log import decoded, fault

_MOST_QUOTED = 300
# Windows counts a wait in 32-bit milliseconds.
_LONGEST_WAIT = 2_000_000


def pat_command(pat: StrPath) -> list[str]:
    """The program itself, or mono and the program where an .exe cannot run on its own."""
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
    """What PAT wrote about the model, or None if it ran out of time.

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
    if problem := fault(printed) or fault(decoded(output)):
        raise InputError(
            f"PAT did not check {model.name!r}: {problem[:_MOST_QUOTED]!r}. Check that --pat is "
            "the console of PAT 3.5.1 or later."
        )
    if code or not output.strip():
        what = f"stopped with exit code {code}" if code else "wrote no output"
        said = f" It printed {printed.strip()[:_MOST_QUOTED]!r}." if printed.strip() else ""
        raise InputError(f"PAT {what} on {model.name!r}.{said} Check that --pat runs on its own.")
    return output


def _run(arguments: list[str], console: Path, time_limit: float) -> int | None:
    # A file, unlike a pipe, cannot be held open by a child that outlives PAT.
    with console.open("wb") as printed:
        try:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=subprocess.STDOUT,
                cwd=console.parent,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"Cannot run {arguments[0]!r}: {error.strerror}. Check the path given to --pat."
            ) from error
        try:
            return process.wait(min(time_limit, _LONGEST_WAIT))
        except subprocess.TimeoutExpired:
            return None
        finally:
            _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End PAT if it still runs, with whatever it started, since --pat may be a wrapper script."""
    if process.returncode is None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
