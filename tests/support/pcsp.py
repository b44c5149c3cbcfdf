"""A strict reader of the PCSP# that PAT is known to get right, with exact arithmetic.

It shares nothing with the encoder. `evaluate(text)` gives each assertion's `(least, greatest)`
probability, and raises `Refused` on whatever PAT rejects or answers wrongly in silence.
"""

import re
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter

INT32 = range(-(2**31), 2**31)
DEEPEST = 1000
RESERVED = {
    *("alpha", "beta", "sigma", "tau", "theta", "min", "max", "prob", "pmin", "pmax", "reward"),
    *("call", "case", "default", "new", "var", "if", "else", "pcase", "Stop", "Skip"),
    *("reaches", "with", "true", "false"),
}
_TOKEN = re.compile(r"[ \t\r\n]+|//[^\r\n]*|(#?[A-Za-z_]\w*|\d+|->|<>|==|[-+(){};:=>])", re.ASCII)
_END = "end of file"


class Refused(Exception):
    pass


def evaluate(text):
    program = _Parser(text)
    _check_calls(program)
    answers = {}
    for assertion, (process, goal, mode) in program.assertions.items():
        if goal not in program.goals:
            raise Refused(f"the goal {goal} is not a #define")
        least, greatest = _reach(program, process, program.goals[goal])
        answers[assertion] = (
            greatest if mode == "pmax" else least,
            least if mode == "pmin" else greatest,
        )
    return answers


def pcsp_range(path):
    """The answer to a file's first assertion."""
    return next(iter(evaluate(path.read_bytes().decode()).values()))


def _tokens(text):
    position = 0
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise Refused(f"cannot read {text[position : position + 20]!r}")
        if match[1]:
            yield match[1]
        position = match.end()


class _Parser:
    """Terms are tuples, kept in `terms` and known by their index there."""

    def __init__(self, text):
        self.tokens, self.at = [*_tokens(text), *[_END] * 4], 0
        self.variables, self.processes, self.goals, self.assertions = {}, {}, {}, {}
        self.terms, self.kinds, self.calls = [], {}, {}
        while self.tokens[self.at] != _END:
            self.declaration()
            self.expect(";")

    def take(self):
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, token):
        found = self.tokens[self.at] == token
        self.at += found
        return found

    def expect(self, *tokens):
        for token in tokens:
            if not self.accept(token):
                raise Refused(f"expected {token!r}, found {self.tokens[self.at]!r}")

    def name(self, kind, defined=()):
        name = self.take()
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or name in RESERVED:
            raise Refused(f"{name!r} cannot name a {kind}")
        if self.kinds.setdefault(name, kind) != kind or name in defined:
            raise Refused(f"the name {name!r} is used twice")
        return name

    def variable(self):
        if (name := self.name("variable")) not in self.variables:
            raise Refused(f"{name} is not declared")
        return list(self.variables).index(name)

    def integer(self, signed=True):
        sign = -1 if signed and self.accept("-") else 1
        if not (digits := self.take()).isdigit() or int(digits) not in INT32:
            raise Refused(f"{digits!r} is not a 32-bit integer")
        return sign * int(digits)

    def declaration(self):
        if self.accept("var"):
            name = self.name("variable", self.variables)
            self.expect("=")
            self.variables[name] = self.integer()
        elif self.accept("#define"):
            name, variable = self.name("define", self.goals), self.variable()
            self.expect("==")
            self.goals[name] = (variable, self.integer())
        elif self.accept("#assert"):
            self.assertion()
        else:
            name = self.name("process", self.processes)
            self.expect("(", ")", "=")
            self.called = self.calls[name] = set()
            self.processes[name] = self.sequence(0)

    def assertion(self):
        process = self.name("process")
        self.expect("(", ")", "reaches")
        goal = self.name("define")
        self.expect("with")
        mode = self.take()
        text = f"{process}() reaches {goal} with {mode}"
        if mode not in ("prob", "pmin", "pmax") or text in self.assertions:
            raise Refused(f"unknown or repeated assertion: {text}")
        self.assertions[text] = (process, goal, mode)

    def term(self, *parts):
        self.terms.append(parts)
        return len(self.terms) - 1

    def sequence(self, depth):
        parts = [self.choice(depth)]
        while self.tokens[self.at] == ";" and not self.declaration_follows():
            self.take()
            parts.append(self.choice(depth + len(parts)))
        last = parts.pop()
        while parts:
            last = self.term("then", parts.pop(), last)
        return last

    def declaration_follows(self):
        ahead = self.tokens[self.at + 1 : self.at + 5]
        return ahead[0] in ("var", "#define", "#assert", _END) or ahead[1:] == ["(", ")", "="]

    def choice(self, depth):
        options = [self.atom(depth)]
        while self.accept("<>"):
            options.append(self.atom(depth))
        return options[0] if len(options) == 1 else self.term("choice", *options)

    def enclosed(self, opening, closing, depth):
        self.expect(opening)
        inside = self.sequence(depth + 1)
        self.expect(closing)
        return inside

    def atom(self, depth):
        if depth > DEEPEST:
            raise Refused("nested too deeply")
        if self.tokens[self.at] in ("Stop", "Skip"):
            return self.term(self.take())
        if self.tokens[self.at] == "(":
            return self.enclosed("(", ")", depth)
        if self.accept("pcase"):
            return self.pcase(depth)
        if self.accept("if"):
            self.expect("(")
            variable = self.variable()
            self.expect(">")
            limit = self.integer()
            self.expect(")")
            above = self.enclosed("{", "}", depth)
            self.expect("else")
            return self.term("if", variable, limit, above, self.enclosed("{", "}", depth))
        if self.tokens[self.at + 1] == "{":
            return self.event(depth)
        name = self.name("process")
        self.expect("(", ")")
        self.called.add(name)
        return self.term("call", name)

    def pcase(self, depth):
        self.expect("{")
        branches = []
        while not self.accept("}"):
            weight = self.integer(signed=False)
            self.expect(":")
            branches.append((weight, self.choice(depth + 1)))
        total = sum(weight for weight, _ in branches)
        if not total or total not in INT32:
            raise Refused(f"the weights sum to {total}")
        return self.term("pcase", *((Fraction(w, total), then) for w, then in branches if w))

    def event(self, depth):
        self.name("event")
        self.expect("{")
        target, source = self.variable(), None
        self.expect("=")
        if self.tokens[self.at] in self.variables:
            source = self.variable()
            if (sign := self.take()) not in ("+", "-"):
                raise Refused(f"unknown operator {sign!r}")
            amount = int(f"{sign}{self.integer(signed=False)}")
        else:
            amount = self.integer()
        self.expect(";", "}", "->")
        return self.term("event", target, source, amount, self.atom(depth + 1))


def _check_calls(program):
    asserted = {process for process, _, _ in program.assertions.values()}
    if undefined := asserted.union(*program.calls.values()) - set(program.processes):
        raise Refused(f"undefined processes: {sorted(undefined)}")
    try:
        order = list(TopologicalSorter(program.calls).static_order())
    except CycleError as error:
        raise Refused("the model has a cycle") from error
    # A process that only calls another takes no step, so such calls nest.
    depths = {}
    for name in order:
        kind, *called = program.terms[program.processes[name]]
        depths[name] = depths[called[0]] + 1 if kind == "call" else 0
        if depths[name] > DEEPEST:
            raise Refused("calls are nested too deeply")


def _moves(program, state):
    """The next states with their probabilities, which are None for a free choice."""
    term, rest, values = state
    match program.terms[term]:
        case ("Stop",) if rest:
            raise Refused("after Stop, the rest of a sequence never runs")
        case ("Skip",) if rest:
            return [(1, (rest[0], rest[1:], values))]
        case ("call", name):
            return [(1, (program.processes[name], rest, values))]
        case ("then", first, second):
            return [(1, (first, (second, *rest), values))]
        case ("if", variable, limit, above, otherwise):
            return [(1, (above if values[variable] > limit else otherwise, rest, values))]
        case ("choice", *options):
            return [(None, (option, rest, values)) for option in options]
        case ("pcase", *branches):
            return [(share, (then, rest, values)) for share, then in branches]
        case ("event", target, source, amount, then):
            value = amount + (0 if source is None else values[source])
            if value not in INT32:
                raise Refused("a variable wraps around")
            return [(1, (then, rest, (*values[:target], value, *values[target + 1 :])))]
    return []


def _reach(program, process, goal):
    start = (program.processes[process], (), tuple(program.variables.values()))
    known, pending = {}, [start]
    while pending:
        state = pending[-1]
        reached = state[2][goal[0]] == goal[1]
        moves = [] if reached else _moves(program, state)
        if waiting := [following for _, following in moves if following not in known]:
            pending += waiting
            continue
        pending.pop()
        if not moves:
            known[state] = (Fraction(reached), Fraction(reached))
        elif moves[0][0] is None:
            known[state] = (min(known[s][0] for _, s in moves), max(known[s][1] for _, s in moves))
        elif len(moves) == 1:
            known[state] = known[moves[0][1]]
        else:
            known[state] = tuple(sum(p * known[s][end] for p, s in moves) for end in (0, 1))
    return known[start]
