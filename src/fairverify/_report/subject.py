"""What a result is about: the model, the table and its witnesses, and what was assumed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fairverify._assumptions import FOR_PAIRS, FOR_POOLED_RATES, FOR_RATES, Earned
from fairverify._binding.dataset import Dataset, FoundBlock, ReadingCheck, UnseenValue
from fairverify._errors import listing
from fairverify._ir.model import LEAF
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value, cell_text, value_text
from fairverify._json import as_json
from fairverify._report.document import (
    ASSUMED,
    RECHECKING,
    Block,
    Case,
    Document,
    Facts,
    Headline,
    Notes,
    Shown,
)
from fairverify._report.result import ListedGuess, Result
from fairverify._report.text import counted, in_words
from fairverify._verdict import Verdict

_MOST_GUESSES_SHOWN = 5


@dataclass(frozen=True)
class ModelFacts:
    name: str | None
    sha256: str | None
    kind: str
    description: str
    trees: int
    leaves: int
    classes: tuple[str, ...]
    threshold: float | None
    # "read", "called", or "column" where the table holds the decisions.
    access: str
    # Why a called model was not read.
    reason: str | None
    # What each of its trees stands for.
    part: str


@dataclass(frozen=True)
class TableFacts:
    name: str | None
    sha256: str | None
    rows: int
    # Rows left out because a sensitive value is missing.
    unknown_group_rows: int
    unlabelled_rows: int
    label: str | None
    # The value of the label that is the favourable outcome.
    label_positive: str | None
    weight: str | None


@dataclass(frozen=True)
class Subject:
    model: ModelFacts
    table: TableFacts
    # None for a probed model with no known favourable class.
    positive: str | None
    sensitive: tuple[str, ...]
    # None where there was no live estimator to compare with.
    reading_check: ReadingCheck | None
    one_hot: tuple[FoundBlock, ...]
    unseen: tuple[UnseenValue, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    guesses: tuple[ListedGuess, ...]
    # What speaks against an assumption that the verdict rests on. Each is a warning too.
    doubts: tuple[str, ...]
    # The conditions of `--given`, and how many rows fail them.
    given: tuple[str, ...] = ()
    excluded_rows: int = 0
    # Whether the doubts leave the question undecided, even if the figures show a violation.
    withheld: bool = False

    @classmethod
    def of(cls, dataset: Dataset, *, pooled: bool = False, pairs: bool = False) -> "Subject":
        """`pairs` is for questions about individuals rather than about the rates of groups."""
        problem, findings = dataset.problem, dataset.findings
        model = problem.model
        for_rates = FOR_POOLED_RATES if pooled else FOR_RATES
        topics = FOR_PAIRS if pairs else for_rates
        return cls(
            _model_facts(dataset),
            _table_facts(dataset),
            value_text(model.classes[model.favourable]),
            tuple(attribute.name for attribute in problem.attributes),
            dataset.reading_check,
            dataset.blocks,
            tuple(findings.unseen),
            (*findings.notes, *(_pooling_notes(dataset) if pooled else ())),
            (*findings.doubts({*topics, *FOR_RATES}), *findings.warnings),
            ListedGuess.all_in(findings),
            tuple(findings.doubts(topics)),
            problem.given,
            problem.excluded if dataset.table.has_rows else 0,
        )

    def after(self, earned: Earned) -> "Subject":
        """Take on what the other readings showed."""
        warnings = tuple(dict.fromkeys((*earned.doubts, *self.warnings)))
        withheld = earned.verdict == "undecided" and bool(earned.doubts)
        return replace(self, doubts=earned.doubts, warnings=warnings, withheld=withheld)

    def settled(self, verdict: Verdict) -> Verdict:
        """Nothing holds while there is a doubt."""
        return "undecided" if self.withheld or (verdict == "holds" and self.doubts) else verdict

    def doubt_reasons(self) -> list[str]:
        return ["The verdict turns on something that was not stated.", *self.doubts]

    def outcome(self) -> str:
        """Name the good outcome for the first lines, since the verdict turns on it."""
        label = self.table.label
        same = label is None or self.table.label_positive == self.positive
        also = "" if same else f", and so is {label} = {self.table.label_positive}"
        return f"Class {self.positive} is taken as the favourable outcome{also}."

    def document(
        self,
        title: str,
        headline: Headline,
        *blocks: Block | None,
        facts: Mapping[str, str | None] | None = None,
        cases: Iterable[Case] = (),
        gate: Headline | None = None,
    ) -> Document:
        """Put a command's blocks between the facts and the closing. `title` is as "Probe of"."""
        lines = {**self._facts(), **(facts or {})}
        opening = Facts([(label, text) for label, text in lines.items() if text])
        body = [opening, *(block for block in blocks if block is not None), *self._closing()]
        name = self.table.name if self.model.access == "column" else self.model.name
        title += f" {name or self.model.description}"
        title += f" by {in_words(self.sensitive)}" if self.sensitive else ""
        return Document(headline, body, title=title, cases=[*cases], gate=gate)

    @property
    def _source(self) -> str:
        return "Table" if self.table.rows else "People"

    def _facts(self) -> dict[str, str | None]:
        """Describe the model, the favourable class and the table, a line each."""
        model, table = self.model, self.table
        sizes = {"tree": counted(model.leaves, "leaf", "leaves"), "called": "called"}
        what = model.description
        if model.access != "column":
            what += f", {sizes.get(model.kind, counted(model.trees, model.part))}"
            what += f"; favourable class {self.positive or 'not stated'}"
        if model.threshold is not None:
            what += f"; predicts {model.classes[1]} from a score of {model.threshold} up"
        people = counted(table.rows, "row") if table.rows else "a declared population"
        roles = (table.label and f"label {table.label}", table.weight and f"weight {table.weight}")
        source = _described(table.name, people, *roles)
        scope = " beyond the table's rows" if table.rows else ""
        return {
            "Model": _described(model.name, what),
            "Called": model.reason and f"{model.reason} So nothing is proved{scope}.",
            self._source: source if table.rows or table.name else "",
            "Given": self.condition() if self.given else "",
        }

    def _closing(self) -> list[Block]:
        """End a document with what was assumed, and the digests of the files."""
        guesses = [("Guessed", f"{g.what} Settle it with {g.settle_with}.") for g in self.guesses]
        few = guesses[:_MOST_GUESSES_SHOWN]
        if more := len(guesses) - len(few):
            few.append(("Guessed", f"{more:,} more things, which --json lists."))
        files: dict[str, ModelFacts | TableFacts] = {"Model": self.model, self._source: self.table}
        digests = [
            (role, f"{file.name or 'In memory'}, SHA-256 {file.sha256}")
            for role, file in files.items()
            if file.sha256
        ]
        return [
            Notes([*self.notes, *self._remarks()], title=ASSUMED),
            Facts(few, shown=Shown.TERMINAL),
            Facts(guesses, title=ASSUMED, shown=Shown.FILES),
            Facts(digests, title=RECHECKING, shown=Shown.FILES),
        ]

    def condition(self) -> str:
        """Say whom `--given` keeps."""
        text = " and ".join(f"({part})" if self.given[1:] else part for part in self.given)
        rows = self.table.rows
        return f"{text}, met by {counted(rows - self.excluded_rows, 'row')}" if rows else text

    def _remarks(self) -> Iterator[str]:
        if self.one_hot:
            blocks = ", ".join(map(_block_text, self.one_hot))
            yield f"One-hot blocks: {blocks}. Override with --one-hot or --no-one-hot."
        if self.model.access == "read" and (check := self.reading_check):
            rows = f"{counted(check.rows, 'row')} and " if self.table.rows else ""
            yield f"The reading matches the model's own predict on {rows}{check.probes:,} probes."
        elif self.model.access == "read":
            yield "The reading was not compared with predict: no live estimator."


class SubjectResult(Result):
    """A result that takes its warnings, and the last keys of its JSON, from its subject."""

    _subject: Subject

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._subject.warnings

    def to_dict(self) -> dict[str, Any]:
        """Give the JSON form, with fractions as strings."""
        found = super().to_dict()
        shared = as_json(self._subject) | {"warnings": list(self.warnings)}
        return found | {key: value for key, value in shared.items() if key not in found}


def _model_facts(dataset: Dataset) -> ModelFacts:
    model = dataset.problem.model
    return ModelFacts(
        dataset.model_name,
        dataset.reading.sha256,
        model.kind,
        model.description,
        len(model.trees),
        sum(int((tree.split == LEAF).sum()) for tree in model.trees),
        tuple(map(value_text, model.classes)),
        dataset.threshold,
        model.kind if model.kind in ("called", "column") else "read",
        dataset.why_called if model.kind == "called" else None,
        "term" if dataset.reading.terms else "rule" if model.kind == "rules" else "tree",
    )


def _table_facts(dataset: Dataset) -> TableFacts:
    problem = dataset.problem
    unknown = sum(attribute.codes == UNKNOWN for attribute in problem.attributes)
    unlabelled = 0 if problem.labels is None else int((problem.labels == UNKNOWN).sum())
    counts = problem.size, int(np.count_nonzero(unknown)) - problem.excluded, unlabelled
    # A digest helps to find a file again; for a frame it would only cost time.
    file = dataset.table_name, None if dataset.in_memory else dataset.table.sha256()
    roles = dataset.label, dataset.label_positive, dataset.weight
    return TableFacts(*file, *(counts if dataset.table.has_rows else (0, 0, 0)), *roles)


def _described(name: str | None, *parts: str | None) -> str:
    return (f"{name}: " if name else "") + ", ".join(filter(None, parts))


def _block_text(block: FoundBlock) -> str:
    dropped = " + 1 dropped" if block.dropped_level else ""
    return f"{block.name} ({len(block.columns)}{dropped})"


def _pooling_notes(dataset: Dataset) -> Iterator[str]:
    model = dataset.problem.model
    for attribute in dataset.problem.attributes:
        read = [model.variables[i].name for i in attribute.variables if i in model.tested]
        if not read:
            yield f"The model never tests {attribute.name!r}, so pooled rates cannot differ by it."
        elif others := [name for name in read if name != attribute.name]:
            yield f"Not pooled, as a form of {attribute.name!r}: {listing(others)}."


def witness_facts(
    title: str, sides: Mapping[str, Mapping[str, Value | None]], shown: Shown
) -> Facts:
    """`sides` has the two inputs by their decisions. What they share is listed once."""
    a, b = sides.values()
    differing = [name for name in a if a[name] != b[name]]
    lines = [(decision, row, differing) for decision, row in sides.items()]
    lines.append(("both", a, [name for name in a if name not in differing]))
    items = [
        (label, ", ".join(f"{name}={cell_text(row[name])}" for name in names))
        for label, row, names in lines
        if names
    ]
    return Facts(items, title=title, shown=shown)
