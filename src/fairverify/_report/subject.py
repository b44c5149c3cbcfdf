"""What a result is about: the model, the table, and what was assumed in reading them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fairverify._assumptions import FOR_PAIRS, FOR_POOLED_RATES, FOR_RATES, Earned
from fairverify._binding.dataset import Dataset
from fairverify._binding.schema import FoundBlock, UnseenValue
from fairverify._errors import listing
from fairverify._ir.describe import value_text
from fairverify._ir.model import LEAF
from fairverify._ir.problem import UNKNOWN
from fairverify._json import as_json
from fairverify._models.readers.live import ReadingCheck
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
    access: Literal["read", "called", "column"] = "read"
    # Why a called model was not read.
    reason: str | None = None
    # What each of its trees stands for.
    part: str = "tree"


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
        unknown = sum(attribute.codes == UNKNOWN for attribute in problem.attributes)
        unlabelled = 0 if problem.labels is None else int((problem.labels == UNKNOWN).sum())
        counts = problem.size, int(np.count_nonzero(unknown)) - problem.excluded, unlabelled
        notes, warnings = list(findings.notes), list(findings.warnings)
        topics = FOR_PAIRS if pairs else FOR_POOLED_RATES if pooled else FOR_RATES
        warnings[:0] = findings.doubts({*topics, *FOR_RATES})
        if pooled:
            notes += _pooling_notes(dataset)
        return cls(
            _model_facts(dataset),
            TableFacts(
                dataset.table_name,
                # A digest helps to find a file again; for a frame it would only cost time.
                None if dataset.in_memory else dataset.table.sha256(),
                *(counts if dataset.table.has_rows else (0, 0, 0)),
                dataset.label,
                dataset.label_positive,
                dataset.weight,
            ),
            value_text(model.classes[model.favourable]),
            tuple(attribute.name for attribute in problem.attributes),
            dataset.reading_check,
            dataset.schema.blocks,
            tuple(findings.unseen),
            tuple(notes),
            tuple(warnings),
            ListedGuess.all_in(findings),
            tuple(findings.doubts(topics)),
            problem.given,
            problem.excluded if dataset.table.has_rows else 0,
        )

    def after(self, earned: Earned) -> "Subject":
        """Takes on what the other readings showed."""
        warnings = tuple(dict.fromkeys((*earned.doubts, *self.warnings)))
        withheld = earned.verdict == "undecided" and bool(earned.doubts)
        return replace(self, doubts=earned.doubts, warnings=warnings, withheld=withheld)

    def settled(self, verdict: Verdict) -> Verdict:
        """Nothing holds while there is a doubt."""
        return "undecided" if self.withheld or (verdict == "holds" and self.doubts) else verdict

    def doubt_reasons(self) -> list[str]:
        return ["The verdict turns on something that was not stated.", *self.doubts]

    def to_dict(self) -> dict[str, Any]:
        return dict(as_json(self))

    def outcome(self) -> str:
        """A sentence for the first lines, since the verdict turns on it."""
        label = self.table.label
        same = label is None or self.table.label_positive == self.positive
        also = "" if same else f", and so is {label} = {self.table.label_positive}"
        return f"Class {self.positive} is taken as the favourable outcome{also}."

    def why_called(self) -> str:
        scope = " beyond the table's rows" if self.table.rows else ""
        return f"{self.model.reason} So nothing is proved{scope}."

    def about(self) -> str:
        """Name the model and the attributes for a title, as in "tree.skops by sex"."""
        name = self.table.name if self.model.access == "column" else self.model.name
        by = f" by {in_words(self.sensitive)}" if self.sensitive else ""
        return f"{name or self.model.description}{by}"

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
        own_facts = [(label, text) for label, text in (facts or {}).items() if text]
        body = [
            Facts([*self.facts(), *own_facts]),
            *(b for b in blocks if b is not None),
            *self.closing(),
        ]
        title = f"{title} {self.about()}"
        return Document(headline, body, title=title, cases=list(cases), gate=gate)

    def facts(self) -> list[tuple[str, str]]:
        """Describe the model, the favourable class and the table, a line each."""
        model, table = self.model, self.table
        size = counted(model.leaves, "leaf", "leaves")
        if model.kind == "called":
            size = "called"
        elif model.kind != "tree":
            size = counted(model.trees, model.part)
        outcome = f"favourable class {self.positive or 'not stated'}"
        if model.threshold is not None:
            outcome += f"; predicts {model.classes[1]} from a score of {model.threshold} up"
        roles = (("label", table.label), ("weight", table.weight))
        people = counted(table.rows, "row") if table.rows else "a declared population"
        facts = [people, *(f"{role} {name}" for role, name in roles if name)]
        source = "Table" if table.rows else "People"
        model_name, table_name = (f"{name}: " if name else "" for name in (model.name, table.name))
        what = model.description if model.kind == "column" else f"{model.description}, {size}"
        return [
            ("Model", f"{model_name}{what}; {outcome}"),
            *([("Called", self.why_called())] if model.reason else []),
            *([(source, table_name + ", ".join(facts))] if table.rows or table.name else []),
            *([("Given", self.condition())] if self.given else []),
        ]

    def closing(self) -> list[Block]:
        """End a document with what was assumed, and the digests of the files."""
        guesses = [("Guessed", f"{g.what} Settle it with {g.settle_with}.") for g in self.guesses]
        few = guesses[:_MOST_GUESSES_SHOWN]
        if more := len(guesses) - len(few):
            few.append(("Guessed", f"{more:,} more things, which --json lists."))
        files: dict[str, ModelFacts | TableFacts] = {
            "Model": self.model,
            "Table" if self.table.rows else "People": self.table,
        }
        digests = [
            (role, f"{file.name or 'In memory'}, SHA-256 {file.sha256}")
            for role, file in files.items()
            if file.sha256
        ]
        return [
            Notes(self.remarks(), title=ASSUMED),
            Facts(few, shown=Shown.TERMINAL),
            Facts(guesses, title=ASSUMED, shown=Shown.FILES),
            Facts(digests, title=RECHECKING, shown=Shown.FILES),
        ]

    def condition(self) -> str:
        """Whom `--given` keeps."""
        text = " and ".join(f"({each})" if self.given[1:] else each for each in self.given)
        rows = self.table.rows
        return f"{text}, met by {counted(rows - self.excluded_rows, 'row')}" if rows else text

    def remarks(self) -> list[str]:
        """The notes, with the one-hot blocks and the reading check in words."""
        remarks = list(self.notes)
        if self.one_hot:
            blocks = ", ".join(map(_block_text, self.one_hot))
            remarks.append(f"One-hot blocks: {blocks}. Override with --one-hot or --no-one-hot.")
        if self.model.access != "read":
            return remarks
        if (check := self.reading_check) is None:
            return [*remarks, "The reading was not compared with predict: no live estimator."]
        if not self.table.rows:
            return [
                *remarks,
                f"The reading matches the model's own predict on {check.probes:,} probes.",
            ]
        rows = "all" if check.rows == self.table.rows else "the first"
        return [
            *remarks,
            f"The reading matches the model's own predict on {rows} {counted(check.rows, 'row')} "
            f"and {counted(check.probes, 'probe')}.",
        ]


class SubjectResult(Result):
    """A result that takes its warnings, and the last keys of its JSON, from its subject."""

    _subject: Subject

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._subject.warnings

    def to_dict(self) -> dict[str, Any]:
        """Give the JSON form, with fractions as strings."""
        found = super().to_dict()
        shared = self._subject.to_dict() | {"warnings": list(self.warnings)}
        return found | {key: value for key, value in shared.items() if key not in found}


def _model_facts(dataset: Dataset) -> ModelFacts:
    model = dataset.problem.model
    facts = ModelFacts(
        dataset.model_name,
        dataset.reading.sha256,
        model.kind,
        model.description,
        len(model.trees),
        sum(int((tree.split == LEAF).sum()) for tree in model.trees),
        tuple(map(value_text, model.classes)),
        dataset.threshold,
        part="term" if dataset.reading.terms else "rule" if model.kind == "rules" else "tree",
    )
    if model.kind == "column":
        return replace(facts, access="column")
    if model.kind == "called":
        return replace(facts, access="called", reason=dataset.why_called)
    return facts


def _block_text(block: FoundBlock) -> str:
    dropped = " + 1 dropped" if block.dropped_level else ""
    return f"{block.name} ({len(block.columns)}{dropped})"


def _pooling_notes(dataset: Dataset) -> list[str]:
    model, notes = dataset.problem.model, []
    for attribute in dataset.problem.attributes:
        read = [model.variables[at].name for at in attribute.variables if at in model.tested]
        if not read:
            notes.append(
                f"The model never tests {attribute.name!r}, so pooled rates cannot differ by it."
            )
        elif others := [name for name in read if name != attribute.name]:
            notes.append(f"Not pooled, as a form of {attribute.name!r}: {listing(others)}.")
    return notes
