"""`explain` and its result."""

import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from sympy import Rational

from fairverify._analyses.explain.document import rule_texts, rules_document, rules_text
from fairverify._analyses.explain.forest import Leaves, Parameters, live_forest, tree_accuracies
from fairverify._analyses.explain.tuning import Referee, tuned
from fairverify._binding.comparison import cells_of
from fairverify._binding.dataset import Columns
from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._files import write_whole
from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.bound import ratio
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model
from fairverify._ir.problem import UNKNOWN
from fairverify._json import fields_of
from fairverify._models.prediction.rows import favoured
from fairverify._models.readers.load import read_model
from fairverify._models.readers.reading import ReadOptions
from fairverify._options import Options
from fairverify._report.document import ASSUMED, Document, Headline, Notes, Table
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import counted, decimal

_HELD_OUT_SHARE, _LEAST_ROWS, _MOST_SEARCH_ROWS = 0.3, 10, 30_000
_RATINGS = {
    "out-of-bag": "out-of-bag accuracy, since the table is the training set",
    "table": "its accuracy on the rows that the search saw, since none are out of bag",
    "agreement": "its agreement with the forest, since there is no --label",
}


@dataclass(frozen=True)
class Search:
    """What the search for the rules saw and reached."""

    rows: int
    fidelity: Rational
    tree_accuracy: str


@dataclass(frozen=True, repr=False)
class Explanation(SubjectResult):
    """Weighted rules that stand in for a forest.

    `model` is the rule list, which the other functions take as their model. `fidelity` is the share
    of held-out rows on which it decides as the forest does; `baseline` is that share for always
    giving the forest's commoner decision. `parameters` holds theta, phi, psi and k.
    """

    model: dict[str, Any]
    fidelity: Rational
    baseline: Rational
    parameters: Parameters
    held_out_rows: int
    search: Search
    _subject: Subject
    # Each rule's conditions in words.
    _texts: tuple[str, ...]
    _out: str | None

    @property
    def warnings(self) -> tuple[str, ...]:
        weak = "The rules agree with the forest no more often than one constant answer does."
        return (*self._subject.warnings, *([] if self.fidelity > self.baseline else [weak]))

    def __json__(self) -> dict[str, Any]:
        rules = zip(self.model["rules"], self._texts, strict=True)
        return fields_of(self, without="model") | {
            "classes": self.model["classes"],
            "otherwise": self.model["otherwise"],
            "rules": [{**rule, "text": text} for rule, text in rules],
        }

    def _document(self) -> Document:
        search, otherwise = self.search, value_text(self.model["otherwise"])
        summary = (
            f"FIDELITY {decimal(self.fidelity)} with {counted(len(self._texts), 'rule')}, on "
            f"{counted(self.held_out_rows, 'row')} that the search did not see"
        )
        reasons = [
            f"Always answering {otherwise} would reach {decimal(self.baseline)}.",
            f"On the other {counted(search.rows, 'row')}: {decimal(search.fidelity)}.",
        ]
        settings = " ".join(f"--{name} {value_text(v)}" for name, v in self.parameters.items())
        headers = ["Rule", "weight", *(f"for {name}" for name in self._subject.model.classes), "if"]
        rows = [
            [index + 1, rule["weight"], *rule["signature"], self._texts[index]]
            for index, rule in enumerate(self.model["rules"])
        ]
        notes = [
            f"Each rule that fires adds its weight times its votes. The class with more votes "
            f"wins; on a tie, or when no rule fires, {otherwise} does.",
            f"Each tree is rated by {_RATINGS[search.tree_accuracy]}.",
            "The rules stand in for the forest. What is verified of them need not hold for it.",
        ]
        return self._subject.document(
            "Rules for",
            Headline(None, "", summary, reasons),
            Table(headers, rows, most=len(rows)),
            Notes(notes, title=ASSUMED),
            facts={"Settings": settings, "Written": self._out},
        )

    def __repr__(self) -> str:
        return f"<Explanation: {counted(len(self._texts), 'rule')}, fidelity {self.fidelity}>"


def run(model: object, data: object, options: Options) -> Explanation:
    dataset = load(model, data, options, needs_groups=False)
    forest, read, problem = live_forest(dataset.reading), dataset.reading.model, dataset.problem
    if (size := problem.size) < _LEAST_ROWS:
        raise InputError(
            f"The table needs at least {_LEAST_ROWS} rows, so that some can be held out to measure "
            f"fidelity, but has {size}."
        )
    chance = np.random.default_rng(options.budget.seed)
    inputs = dataset.inputs()
    rows = min(round(size * (1 - _HELD_OUT_SHARE)), _MOST_SEARCH_ROWS)
    searched = chance.permutation(size) < rows
    cells = _cells(read, inputs)
    second = favoured(read, cells)

    # Each row's class index: from its label, or without labels from the forest.
    truth = second.astype(np.int8)
    if (labels := problem.labels) is not None:
        truth = np.where(labels == UNKNOWN, UNKNOWN, labels == problem.model.favourable)
    accuracies, basis = tree_accuracies(
        forest, read, cells, truth, searched, labelled=labels is not None
    )
    leaves = Leaves(read, forest.estimators_, accuracies)
    referee = Referee(read, [column[searched] for column in cells], second[searched])
    parameters, rules = tuned(leaves, referee, options, chance)

    # Fidelity is that of the rules as they are stored and read back.
    document = rules_document(read, rules, referee.otherwise, inputs)
    stored = read_model(json.loads(rules_text(document)), ReadOptions()).model
    agrees = favoured(stored, _cells(stored, inputs)) == second
    fidelity = _share(agrees[~searched])
    document["about"] |= {**parameters, "fidelity": str(fidelity)}
    if (out := options.explain.out) is not None:
        write_whole(out, rules_text(document))
    return Explanation(
        document,
        fidelity,
        _share(second[~searched] == referee.otherwise),
        parameters,
        size - rows,
        Search(rows, _share(agrees[searched]), basis),
        Subject.of(dataset),
        rule_texts(stored, inputs),
        None if out is None else os.fspath(out),
    )


def _cells(model: Model, inputs: Columns) -> CellColumns:
    return [cells_of(variable, inputs[variable.name]) for variable in model.variables]


def _share(flags: Bools) -> Rational:
    return ratio(int(flags.sum()), len(flags))
