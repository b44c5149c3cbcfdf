"""`explain` and its result."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from sympy import Rational

from fairverify._analyses.explain.document import rule_texts, rules_document, rules_text
from fairverify._analyses.explain.forest import Basis, live_forest, read_leaves, tree_accuracies
from fairverify._analyses.explain.tuning import PARAMETERS, Referee, RuleBudget, tuned
from fairverify._binding.dataset import Columns, Dataset
from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._files import write_whole
from fairverify._ir.arrays import Bools, CellColumns, Ints
from fairverify._ir.bound import Bound, fraction_text, ratio
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model
from fairverify._ir.problem import UNKNOWN
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.live import cells_of
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Options
from fairverify._report.cells import count_cell
from fairverify._report.document import ASSUMED, Document, Facts, Headline, Notes, Row, Table
from fairverify._report.result import Result
from fairverify._report.subject import Subject
from fairverify._report.text import counted, decimal

_HELD_OUT_SHARE = 0.3
_LEAST_ROWS, _MOST_SEARCH_ROWS = 10, 30_000
_BASES: dict[Basis, str] = {
    "out-of-bag": "The table is the training set, so each tree is rated by out-of-bag accuracy.",
    "table": "The table gives no out-of-bag rows, so each tree is rated by its accuracy on the "
    "rows that the search saw.",
    "agreement": "Without --label, each tree is rated by its agreement with the forest.",
}


@dataclass(frozen=True)
class Search:
    """How the rules were found."""

    rows: int
    held_out_rows: int
    fidelity: Rational
    tree_accuracy: Basis


@dataclass(frozen=True, repr=False)
class Explanation(Result):
    """Weighted rules that stand in for a forest.

    `model` is the rule list, which the other functions take as their model. `fidelity` is the share
    of held-out rows on which it decides as the forest does; `baseline` is that share for always
    giving the forest's commoner decision. `parameters` holds theta, phi, psi and k.
    """

    model: dict[str, Any]
    fidelity: Rational
    baseline: Rational
    parameters: Mapping[str, float]
    _search: Search = field(kw_only=True)
    _subject: Subject = field(kw_only=True)
    # Each rule's conditions in words.
    _texts: tuple[str, ...] = field(kw_only=True)
    _out: str | None = field(kw_only=True)

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.fidelity > self.baseline:
            return self._subject.warnings
        return (
            *self._subject.warnings,
            "The rules agree with the forest no more often than one constant answer does, so they "
            "say little about it.",
        )

    def to_dict(self) -> dict[str, Any]:
        search = self._search
        return {
            "schema": 1,
            "fidelity": fraction_text(self.fidelity),
            "baseline": fraction_text(self.baseline),
            "held_out_rows": search.held_out_rows,
            "search": {
                "rows": search.rows,
                "fidelity": fraction_text(search.fidelity),
                "tree_accuracy": search.tree_accuracy,
            },
            "parameters": dict(self.parameters),
            "classes": self.model["classes"],
            "otherwise": self.model["otherwise"],
            "rules": [
                {**rule, "text": text}
                for rule, text in zip(self.model["rules"], self._texts, strict=True)
            ],
            **self._subject.to_dict(),
            "warnings": list(self.warnings),
        }

    def _document(self) -> Document:
        search, subject = self._search, self._subject
        otherwise = value_text(self.model["otherwise"])
        summary = (
            f"FIDELITY {_shown(self.fidelity)} with {counted(len(self._texts), 'rule')}, on "
            f"{counted(search.held_out_rows, 'row')} that the search did not see"
        )
        reasons = [
            f"Always answering {otherwise} would reach {_shown(self.baseline)}.",
            f"On the other {counted(search.rows, 'row')}: {_shown(search.fidelity)}.",
        ]
        settings = " ".join(f"--{key} {value_text(each)}" for key, each in self.parameters.items())
        written = [("Written", self._out)] if self._out else []
        rows = [
            Row([*map(count_cell, (index + 1, rule["weight"], *rule["signature"])), text])
            for index, (rule, text) in enumerate(zip(self.model["rules"], self._texts, strict=True))
        ]
        headers = ["Rule", "weight", *(f"for {name}" for name in subject.model.classes), "if"]
        notes = [
            f"Each rule that fires adds its weight times its votes. The class with more votes "
            f"wins; on a tie, or when no rule fires, {otherwise} does.",
            _BASES[search.tree_accuracy],
            "The rules stand in for the forest. What is verified of them need not hold for it.",
        ]
        blocks = [
            Facts([*subject.facts(), ("Settings", settings), *written]),
            Table(headers, rows, most=len(rows)),
            Notes([*notes, *subject.notes], title=ASSUMED),
        ]
        return Document(Headline(None, "", summary, reasons), blocks, title="Rules for a forest")

    def __repr__(self) -> str:
        return f"<Explanation: {counted(len(self._texts), 'rule')}, fidelity {self.fidelity}>"


def _shown(value: Rational) -> str:
    return decimal(Bound.exactly(value))


def run(model: object, data: object, options: Options) -> Explanation:
    out = options.explain.out
    fixed = _fixed(options)
    budget = _budget(options, fixed)
    chance = np.random.default_rng(options.budget.seed)
    dataset = load(model, data, options, needs_groups=False)
    forest, read = live_forest(dataset.reading), dataset.reading.model

    inputs = dataset.inputs()
    cells = _cells(read, inputs)
    second = favoured(read, cells)
    searched = _search_rows(len(second), chance)
    labelled = dataset.problem.labels is not None
    accuracies, basis = tree_accuracies(
        forest, read, cells, _truth(dataset, second), searched, labelled=labelled
    )
    referee = Referee(read, [column[searched] for column in cells], second[searched])
    leaves = read_leaves(read, forest.estimators_, accuracies)
    parameters, rules = tuned(leaves, referee, fixed, budget, chance)

    # Fidelity is that of the rules as they are stored and read back.
    document = rules_document(read, rules, referee.otherwise, inputs)
    stored = read_model(json.loads(rules_text(document)), ReadOptions()).model
    agrees = favoured(stored, _cells(stored, inputs)) == second
    fidelity = _share(agrees[~searched])
    about = {"forest": read.description, **asdict(parameters), "fidelity": fraction_text(fidelity)}
    document = (
        {key: document.pop(key) for key in ("format", "version")} | {"about": about} | document
    )
    if out is not None:
        write_whole(out, rules_text(document))
    return Explanation(
        document,
        fidelity,
        _share(second[~searched] == referee.otherwise),
        asdict(parameters),
        _search=Search(referee.rows, len(second) - referee.rows, _share(agrees[searched]), basis),
        _subject=Subject.of(dataset),
        _texts=rule_texts(stored, dataset.problem.model, inputs),
        _out=None if out is None else os.fspath(out),
    )


def _fixed(options: Options) -> dict[str, float]:
    own = options.explain
    shares = {"theta": own.theta, "phi": own.phi, "psi": own.psi}
    fixed = {name: float(share) for name, share in shares.items() if share is not None}
    return fixed | ({"k": own.k} if own.k else {})


def _budget(options: Options, fixed: Mapping[str, Any]) -> RuleBudget:
    own = options.explain
    is_capped = len(fixed) < len(PARAMETERS) or "max_rules" in options.given
    return RuleBudget(own.max_rules if is_capped else None, own.particles, own.generations)


def _cells(model: Model, inputs: Columns) -> CellColumns:
    return [cells_of(variable, inputs[variable.name]) for variable in model.variables]


def _search_rows(count: int, chance: np.random.Generator) -> Bools:
    if count < _LEAST_ROWS:
        raise InputError(
            f"The table needs at least {_LEAST_ROWS} rows, so that some can be held out to measure "
            f"fidelity, but has {count}."
        )
    return chance.permutation(count) < min(round(count * (1 - _HELD_OUT_SHARE)), _MOST_SEARCH_ROWS)


def _truth(dataset: Dataset, second: Bools) -> Ints:
    """Each row's class index: from its label, or without labels from the forest."""
    labels = dataset.problem.labels
    if labels is None:
        return second.astype(np.int8)
    return (
        labels
        if dataset.problem.model.favourable
        else np.where(labels == UNKNOWN, labels, 1 - labels)
    )


def _share(flags: Bools) -> Rational:
    return ratio(int(flags.sum()), len(flags))
