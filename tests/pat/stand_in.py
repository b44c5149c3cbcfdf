"""Stands in for PAT's console, with its habits. The file `habit` beside it picks a fault."""

import os
import sys
from pathlib import Path

from tests.support.pcsp import evaluate


def main(home, arguments):
    habit = (home / "habit").read_text()
    # PAT resolves paths against its own folder, and empties its last argument before all else.
    os.chdir(home)
    out = Path(arguments[-1])
    out.write_text("")
    if len(arguments) != 3 or arguments[0] != "-pcsp":
        habit = "Invalid arguments."
    if habit[0].isupper():
        print(habit)
    elif habit != "silent":
        out.write_text(answers(Path(arguments[1]).read_text(), habit))
    if habit == "wipe":
        Path(arguments[1]).write_text("")
    if habit == "crash":
        sys.exit("Stack overflow")
    print("PAT finished successfully.")


def answers(model, habit):
    lines = []
    for assertion, ends in evaluate(model).items():
        low, high = (f"{round(float(end) + 0.01 * (habit == 'wrong'), 5):g}" for end in ends)
        tail = {
            "prob": f"Valid with Probability [{low}, {high}];",
            "pmin": f"Valid with Min Probability {low};",
            "pmax": f"Valid with Max Probability {high};",
        }[assertion.split()[-1]]
        tail = "NEITHER PROVED NOR DISPROVED." if habit == "fault" else tail
        lines += [f"Assertion: {assertion}", f"The Assertion ({assertion}) is {tail}", ""]
    return "\r\n".join(lines)
