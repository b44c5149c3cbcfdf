"""PCSP# for PAT: the paper's Algorithms 1, 2 and 4, in the subset that PAT gets right.

The paper's own notation, with `;` between branches and an inline goal, does not parse.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gmpy2 import mpq

from fairverify_encoders.process import INT32_MAX, LEGEND, Encoded, Process, Votes, comment

_RESCALED_SUM = 10**9
# PAT's stack overflows on deep nesting, so long sequences and chains of calls are cut into parts.
_LONGEST_SEQUENCE = 100
_RESCALED = (
    "Weights marked 'rescaled' passed PAT's 32-bit integers. Each such probability is rounded by "
    "at most 1e-9."
)


def encode(process: Process, heading: Sequence[str]) -> Encoded:
    coins = (coin for tree in process.coins for coin in tree.values())
    rescaled = any(isinstance(coin, mpq) and coin.denominator > INT32_MAX for coin in coins)
    lines = [
        *(comment("//", note) for note in (*heading, LEGEND, *[_RESCALED] * rescaled)),
        "",
        "var label = -1;",
        *(_rules(process) if process.model.kind == "rules" else _tree(process)),
        "Yes() = pos{label = 1;} -> Stop;",
        "No() = neg{label = 0;} -> Stop;",
        "",
    ]
    # PAT repeats the goal's name, so an answer about another model cannot pass for this one's.
    goal = "goal_" + hashlib.sha256("\n".join(lines).encode()).hexdigest()[:12]
    modes = ("prob", "pmin", "pmax") if process.is_envelope else ("prob",)
    assertions = [f"T() reaches {goal} with {mode}" for mode in modes]
    lines += [f"#define {goal} label == 1;", *(f"#assert {each};" for each in assertions), ""]
    return Encoded("\n".join(lines), assertions[0], rescaled)


def _tree(process: Process) -> Iterator[str]:
    ends = {leaf: "Yes()" if is_yes else "No()" for leaf, is_yes in process.outcomes().items()}

    def call(node: int) -> str:
        return ends.get(node) or f"N{node}()"

    yield f"\nT() = {call(0)};"
    yield from _tests(process, 0, call)


def _rules(process: Process) -> Iterator[str]:
    votes = Votes(process.model)
    yield "// The favourable class's lead in votes."
    yield f"var d = {votes.start};\n"
    yield from _sequence([*(f"R{rule}()" for rule in range(1, len(votes.added) + 1)), "Decide()"])
    for index, added in enumerate(votes.added):
        yield from _rule(process, index, added)
    yield "Decide() = if (d > 0) { Yes() } else { No() };"


def _rule(process: Process, index: int, added: dict[int, int]) -> Iterator[str]:
    number = index + 1

    def call(node: int) -> str:
        if node not in added:
            return f"R{number}_{node}()" if node else f"R{number}()"
        return f"V{number}_{node}()" if added[node] else "Skip"

    if 0 in added:
        yield f"R{number}() = {call(0)};"
    yield from _tests(process, index, call)
    for node, vote in added.items():
        if vote:
            yield f"{call(node)} = vote{{d = d {'+' if vote > 0 else '-'} {abs(vote)};}} -> Skip;"


def _sequence(calls: list[str]) -> Iterator[str]:
    parts = 0
    while len(calls) > _LONGEST_SEQUENCE:
        whole = calls
        calls = []
        for start in range(0, len(whole), _LONGEST_SEQUENCE):
            parts += 1
            calls.append(f"Part{parts}()")
            yield f"{calls[-1]} = ({'; '.join(whole[start : start + _LONGEST_SEQUENCE])});"
    yield f"T() = ({'; '.join(calls)});"


def _tests(process: Process, index: int, call: Callable[[int], str]) -> Iterator[str]:
    # By node: the most processes in a row above it that only call the next.
    bare_calls: Counter[int] = Counter()
    for node, left, right, coin, test in process.steps(index):
        if coin is None:
            body = f"{call(left)} <> {call(right)}"
        elif coin.denominator > 1:
            if coin.denominator > INT32_MAX:
                # Neither branch may become impossible.
                coin = mpq(max(int(coin * _RESCALED_SUM), 1), _RESCALED_SUM)
                test = f"rescaled: {test}"
            first = coin.numerator
            second = coin.denominator - coin.numerator
            body = f"pcase {{ {first} : {call(left)}  {second} : {call(right)} }}"
        else:
            body = call(child := left if coin else right)
            if bare_calls[node] == _LONGEST_SEQUENCE:
                body = f"pcase {{ 1 : {body}  0 : {body} }}"
            else:
                bare_calls[child] = max(bare_calls[child], bare_calls[node] + 1)
        yield f"{call(node)} = {body};  {comment('//', test)}"
