"""`compare`: whether a challenger, at the champion's share approved, is a fairer alternative."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._assumptions import (
    FOR_RATES,
    Alternative,
    Answer,
    Assumption,
    as_is,
    earn,
    is_among,
)
from fairverify._binding.cuts import Scores, at_top
from fairverify._binding.guess.groups import training_rows
from fairverify._binding.guess.numbers import far_off_values
from fairverify._binding.load import refuse_gaps
from fairverify._binding.people import People, read_people
from fairverify._binding.scan import read_numbers
from fairverify._errors import InputError, suggestion
from fairverify._files import file_name
from fairverify._ir.arrays import Floats
from fairverify._ir.variables import value_text
from fairverify._json import fields_of
from fairverify._limits import MAX_COMPARED_GROUPS
from fairverify._metrics import readings
from fairverify._metrics.comparisons import RATIO, Comparisons, sample_policy
from fairverify._metrics.confidence import Interval
from fairverify._metrics.performance import Difference, Panel, Performance, Trial
from fairverify._options import Options
from fairverify._options.shared import DecisionOptions
from fairverify._report.cells import Cell, Shows, percent_cell
from fairverify._report.charts import Guide, Plot, Point, Series
from fairverify._report.document import Case, Document, Headline, Table
from fairverify._report.panels import Groups, sample_subject
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult
from fairverify._report.text import confidence_words, decimal, level, percent
from fairverify._sources.tables.opening import reusable
from fairverify._verdict import Verdict, overall

# Ties that take a challenger further than this past the champion's share are tried both ways.
_SAME_SHARE = Fraction(1, 200)
_WORDS = {"violated": "yes", "holds": "no", "undecided": "not settled", None: "champion"}
_THERE = {"violated": "is a", "holds": "is no", "undecided": "may be a"}


@dataclass(frozen=True)
class Entry:
    """One model. The champion has no changes and no verdict."""

    name: str
    sha256: str | None
    performance: Performance
    difference: Difference
    # `violated` for an alternative, and `holds` for a challenger that is shown to be none.
    verdict: Verdict | None = None
    # Whether tied scores make it approve more than the champion.
    is_tied: bool = False

    @property
    def ratio(self) -> Fraction | None:
        return self.performance.metrics[RATIO]

    @property
    def is_alternative(self) -> bool:
        return self.verdict == "violated"

    def __json__(self) -> dict[str, Any]:
        found = {"name": self.name, "sha256": self.sha256, "ratio": self.ratio}
        ruling = {"is_alternative": self.is_alternative, "verdict": self.verdict}
        changes = fields_of(self.difference) | ruling if self.verdict else {}
        return found | fields_of(self.performance, without="metrics") | changes

    def row(self) -> dict[str, Shows]:
        return {
            "Model": self.name,
            "Approved": percent_cell(self.performance.selected),
            "Ratio": self.ratio,
            "Change in ratio": _change(self.difference.ratio_change, "+.3f"),
            "Bad rate": percent_cell(self.performance.bad_rate, 2),
            "Change in bad rate": _change(self.difference.bad_rate_change, "+.2%"),
            "AUC": self.performance.auc,
            "Change in AUC": _change(self.difference.auc_change, "+.3f"),
            "Alternative": Cell(_WORDS[self.verdict], verdict=self.verdict),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SubjectResult, Gating):
    """The `models`, champion first. The `verdict` is `violated` if one is an alternative."""

    verdict: Verdict
    models: Sequence[Entry]
    confidence: float
    max_loss: Fraction
    _groups: Groups
    _subject: Subject

    def __json__(self) -> dict[str, Any]:
        small = [group for group, _ in self._groups.left_out]
        return fields_of(self) | {"reference": self._groups.reference, "not_compared": small}

    def _document(self) -> Document:
        subject, (champion, *challengers) = self._subject, self.models
        shown = "violated" if any(entry.is_alternative for entry in challengers) else "undecided"
        found = f"there {_THERE[self.verdict]} less discriminatory alternative"
        reasons = [
            f"{found.capitalize()} to {champion.name}.",
            *(subject.doubt_reasons() if subject.withheld else []),
            *(self._sentence(entry) for entry in challengers if entry.verdict == shown),
            "An alternative approves the same share, has a higher least ratio between groups, and "
            f"has a bad rate at most {level(float(self.max_loss))} above the champion's. The good "
            f"outcome is {subject.table.label} = {subject.table.label_positive}.",
            *self._groups.reasons(subject),
        ]
        note = "Changes are from the champion. Each figure's intervals hold for all challengers."
        return subject.document(
            "Alternatives to",
            Headline(self.verdict, confidence_words(self.confidence), reasons=reasons, gloss=found),
            Table.of((entry.row() for entry in self.models), note=note),
            self._plot(),
            cases=[
                Case("", e.name, self._sentence(e), e.verdict) for e in challengers if e.verdict
            ],
        )

    def _sentence(self, entry: Entry) -> str:
        ratios = " to ".join(decimal(model.ratio) for model in (self.models[0], entry))
        rates = " to ".join(percent(m.performance.bad_rate, 2) for m in (self.models[0], entry))
        tied = " Its tied scores make it approve more than the champion." * entry.is_tied
        return f"With {entry.name} the ratio goes from {ratios}, the bad rate from {rates}.{tied}"

    def _plot(self) -> Plot:
        champion, points = self.models[0], []
        ratio, rate = float(champion.ratio or 0), float(champion.performance.bad_rate or 0)
        for entry in self.models:
            pairs = (rate, entry.difference.bad_rate_change), (ratio, entry.difference.ratio_change)
            ends = ((base + c.low, base + c.high) if c else None for base, c in pairs)
            if entry.ratio is not None and (bad_rate := entry.performance.bad_rate) is not None:
                points.append(Point(float(bad_rate), float(entry.ratio), entry.name, *ends))
        guides = [
            Guide("the highest comparable bad rate", "x", rate * float(1 + self.max_loss), "below"),
            Guide("the champion's ratio", "y", ratio),
        ]
        series = [Series("models, with the intervals of their changes", points, "points")]
        labels, title = ("bad rate among the approved", "least ratio"), "Ratio against bad rate"
        return Plot(*labels, series, guides=guides, x_format="{:.2%}", title=title)


def _change(interval: Interval | None, form: str) -> Cell:
    if interval is None:
        return Cell()
    value, low, high = (format(number, form) for number in vars(interval).values())
    return Cell(value, interval.value, "0.0000", remark=f"{low} to {high}" if low != high else "")


@dataclass(frozen=True, eq=False)
class _Challenger:
    name: str
    # For each row of the table. Which end is good is found from the labels.
    scores: Floats
    assumptions: list[Assumption]
    warnings: list[str]
    sha256: str | None = None


def run(data: object, options: Options) -> Comparison:
    if options.question.label is None:
        raise InputError("Models are compared by their bad rates. Add --label COLUMN.")
    data, sources = reusable(data), _sources(options)
    name = options.compare.champion or next(iter(sources))
    if name not in sources:
        raise InputError(f"--champion {name!r} is not compared. {suggestion(name, list(sources))}")
    options = replace(options, decisions=sources.pop(name))
    people = read_people(data, options)
    challengers = list(_challengers(data, sources, people, options))
    panel, entries = _entries(name, people, challengers, options)

    def answer(people: People, rivals: list[_Challenger] = challengers) -> Answer:
        _, (_, *found) = _entries(name, people, rivals, options)
        verdict = overall(entry.verdict for entry in found if entry.verdict)
        first = next(entry.name for entry in found if entry.verdict == verdict)
        return Answer(verdict, "" if verdict == "holds" else f"for {first}")

    def ask(other: Alternative) -> Answer:
        read = readings.under(other, people, options)
        if read.dataset.table is people.dataset.table:
            return answer(read)
        return answer(read, list(_challengers(data, sources, read, options.stating(other.changes))))

    found = Comparisons(people, options, panel.policy, [panel.grouping])
    assumptions = [*people.dataset.findings.about(FOR_RATES), *training_rows(people, answer)]
    assumptions += [*readings.about_cut_off(found, answer), *readings.about_rows(found, answer)]
    # Their other readings are about a limit, and there is none here.
    assumptions += [replace(guess, alternatives=()) for guess in readings.about_left_out(found)]
    assumptions += [assumed for rival in challengers for assumed in rival.assumptions]
    earned = earn(overall(entry.verdict for entry in entries if entry.verdict), assumptions, ask)
    warnings = [text for rival in challengers for text in rival.warnings]
    notes = [f"{name} approves those with {people.outcome}."]
    return Comparison(
        earned.verdict,
        entries,
        float(options.question.confidence),
        options.compare.max_loss,
        Groups.of(panel),
        sample_subject(people, [panel.grouping], notes, warnings).after(earned),
    )


def _sources(options: Options) -> dict[str, DecisionOptions]:
    """Each model or column by its name."""
    models, sources = options.compare.model, {}
    for number, model in enumerate(models, 1):
        name = file_name(model) or f"model {number}"
        is_unique = [*map(file_name, models)].count(name) < 2
        sources[name if is_unique else f"{name} ({number})"] = DecisionOptions(model=model)
    sources |= {column: DecisionOptions(scores=column) for column in options.compare.scores}
    if len(sources) < 2:
        raise InputError(
            "Give two or more different models or columns, by repeating --model FILE or --scores "
            "COLUMN. The first is the champion."
        )
    return sources


def _challengers(
    data: object, sources: Mapping[str, DecisionOptions], champion: People, options: Options
) -> Iterator[_Challenger]:
    dataset, table = champion.dataset, champion.dataset.table
    columns = {n: table.require(n, "score") for n, s in sources.items() if s.model is None}
    numbers = read_numbers(table, list(dict.fromkeys(columns.values())))
    for name, source in sources.items():
        if name in columns:
            values = numbers[columns[name]]
            refuse_gaps(table, columns[name], "score", values, dataset.problem.selected)
            codes = () if is_among(name, options.reading.as_is) else far_off_values(values)
            yield _Challenger(name, values, [_code_doubt(name, code) for code in codes], [])
            continue
        # A challenger has no cut-off of its own, and any will do to get its scores.
        unset: dict[str, Any] = {"label": None, "label_positive": (), "threshold": None}
        unset |= {"lower_is_better": False, "higher_is_better": False, "top": Fraction(1, 2)}
        try:
            people = read_people(data, replace(options.asking(**unset), decisions=source))
        except InputError as error:
            raise InputError(f"The challenger {name}: {error}") from error
        assert people.scores
        values = np.zeros(dataset.problem.size)
        values[people.rows] = people.scores.values
        findings, warnings = people.dataset.findings, []
        if training_rows(people, lambda _: Answer("holds")):
            warnings.append(f"{name} seems to have been trained on these rows, which flatter it.")
        sha256 = people.dataset.reading.sha256
        yield _Challenger(name, values, findings.about(["inputs"]), warnings, sha256)


def _code_doubt(column: str, code: float) -> Assumption:
    what = f"In {column!r}, {value_text(code)} is taken as a score like the others."
    settle = f"--given '`{column}` != {value_text(code)}' or {as_is([column])}"
    return Assumption("inputs", what, settle, f"{what} It looks like a code. Pass {settle}.")


def _entries(
    name: str, people: People, challengers: list[_Challenger], options: Options
) -> tuple[Panel, list[Entry]]:
    policy = sample_policy(people, options)
    panel = Panel.of(
        people, options, replace(policy, reported=policy.deciding), MAX_COMPARED_GROUPS
    )
    champion, confidence = Trial(panel, people.favoured, people.scores), options.question.confidence
    before, factor = champion.performance, 1 + options.compare.max_loss
    if before.bad_rate is None or before.selected == 1:
        raise InputError(
            f"The champion {name} approves everyone, or nobody who has a label. Give the cut-off "
            "that is really used, with --threshold or --top."
        )
    # The challengers share the chance of error, and each interval has two ends.
    tail = float(1 - confidence) / 2 / len(challengers) if confidence else 0

    def judged(trials: Sequence[Trial]) -> Verdict:
        """One reason must rule out all of them, or a cut-off between them might do."""
        gains = [trial.ratio_over(champion, tail) for trial in trials]
        losses = [trial.bad_rate_over(champion, factor, tail) for trial in trials]
        if all(g and g.high <= 0 for g in gains) or all(loss and loss.low > 0 for loss in losses):
            return "holds"
        is_fairer = all(gain and gain.low > 0 for gain in gains)
        is_comparable = all(loss and loss.high <= 0 for loss in losses)
        return "violated" if is_fairer and is_comparable else "undecided"

    entries = [Entry(name, people.dataset.reading.sha256, before, Difference())]
    for rival in challengers:
        scores = Scores(rival.scores[people.rows])
        if not (auc := Trial(panel, people.favoured, scores).auc):
            raise InputError("Bad rates need good and bad outcomes, but every --label is the same.")
        # Risks and points may stand side by side, so the labels say which end is good.
        scores = scores.turned() if auc[0] < 0.5 else scores
        cut = at_top(scores, before.selected, people.problem.weights)
        trial = Trial(panel, cut.favoured, scores)
        is_tied = trial.performance.selected > before.selected + _SAME_SHARE
        ways = [trial]
        if is_tied and cut.tied is not None:
            ways.append(Trial(panel, cut.favoured & ~cut.tied))
        figures = trial.performance, trial.against(champion, tail)
        entries.append(Entry(rival.name, rival.sha256, *figures, judged(ways), is_tied))
    return panel, entries
