"""The PRISM language: a DTMC, or an MDP where choices are left open. Probabilities are exact."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

from gmpy2 import mpz

from fairverify_encoders.process import INT32_MAX, LEGEND, Encoded, Process, Votes, comment


def encode(process: Process, heading: Sequence[str]) -> Encoded:
    body, goal = _rules(process) if process.model.kind == "rules" else _tree(process)
    lines = [
        *(comment("//", note) for note in (*heading, LEGEND)),
        "",
        "mdp" if process.is_envelope else "dtmc",
        "",
        "module classifier",
        *(f"  {line}" for line in body),
        "endmodule",
        "",
        f'label "positive" = {goal};',
        "",
    ]
    operators = ("Pmin", "Pmax") if process.is_envelope else ("P",)
    return Encoded("\n".join(lines), "; ".join(f'{each}=? [ F "positive" ]' for each in operators))


def _tree(process: Process) -> tuple[list[str], str]:
    """The state is the node, and then one of two outcomes."""
    outcomes = process.outcomes()
    no = len(process.model.trees[0].split)

    def state(node: int) -> int:
        return no + outcomes[node] if node in outcomes else node

    return [
        f"s : [0..{no + 1}] init {state(0)};",
        *_tests(process, 0, 0, lambda node: f"(s'={state(node)})"),
        f"[] s>={no} -> true;",
    ], f"s={no + 1}"


def _rules(process: Process) -> tuple[list[str], str]:
    """The nodes of all rules are numbered in one run, and a leaf leads to the next rule."""
    votes = Votes(process.model)
    low, high = votes.span
    starts = [0, *accumulate(len(tree.split) for tree in process.model.trees)]
    lines = [
        f"s : [0..{starts[-1]}] init 0;",
        "// The favourable class's lead in votes.",
        f"d : [{low}..{max(high, low + 1)}] init {votes.start};",
    ]

    def update(index: int, node: int) -> str:
        if node not in (added := votes.added[index]):
            return f"(s'={starts[index] + node})"
        # No reachable state needs the clamp, but PRISM tries an update on the whole range.
        vote = f"&(d'=max({low},min({high},d{added[node]:+})))" if added[node] else ""
        return f"(s'={starts[index + 1]}){vote}"

    for index, start in enumerate(starts[:-1]):
        lines.append(f"// Rule {index + 1}")
        if 0 in votes.added[index]:
            lines.append(f"[] s={start} -> {update(index, 0)};")
        lines += _tests(process, index, start, partial(update, index))
    return [*lines, f"[] s={starts[-1]} -> true;"], f"s={starts[-1]} & d>0"


def _tests(process: Process, index: int, start: int, update: Callable[[int], str]) -> Iterator[str]:
    for node, left, right, coin, test in process.steps(index):
        guard = f"[] s={start + node} ->"
        if coin is None:
            commands = f"{guard} {update(left)}; {guard} {update(right)};"
        elif coin.denominator > 1:
            weights = coin.numerator, coin.denominator - coin.numerator, coin.denominator
            first, second, total = map(_number, weights)
            commands = f"{guard} {first}/{total}:{update(left)} + {second}/{total}:{update(right)};"
        else:
            commands = f"{guard} {update(left if coin else right)};"
        yield f"{commands}  {comment('//', test)}"


def _number(value: mpz) -> str:
    # Integer literals have a fixed width, while decimal ones are read exactly at any length.
    return str(value) if value <= INT32_MAX else f"{value}.0"
