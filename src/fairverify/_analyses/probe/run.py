"""One run of `probe`, and what it found: as JSON, as CSV and in a terminal."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from sympy import Rational

from fairverify._analyses.probe.trials import Space, Trials, Witness, sample_uniformly
from fairverify._binding.dataset import Dataset
from fairverify._binding.load import load_black_box
from fairverify._clock import progress
from fairverify._errors import InputError, suggestion
from fairverify._files import write_whole
from fairverify._ir.bound import ratio
from fairverify._ir.variables import group_name, value_text
from fairverify._json import fields_of
from fairverify._metrics.results import Interval, binomial_interval
from fairverify._models.predictor import Predictor, vet_steadiness
from fairverify._options import Options, ProbeSettings
from fairverify._report.document import Block, Document, Headline, Shown, Table, Text
from fairverify._report.result import Gating
from fairverify._report.subject import Subject, SubjectResult, witness_facts
from fairverify._report.text import basis_words, counted, spreadsheet_text
from fairverify._verdict import Verdict

_CONFIDENCE, _ROWS_CHECKED = 0.95, 100
_MOST_WITNESSES, _MOST_ROWS = 3, 14


@dataclass(frozen=True)
class Score:
    """A share among the inputs tried, and an interval for that among all valid inputs."""

    estimate: Rational
    interval: Interval

    @classmethod
    def of(cls, hits: int, trials: int, confidence: float = _CONFIDENCE) -> "Score":
        return cls(ratio(hits, trials), binomial_interval(hits, trials, confidence))

    @classmethod
    def gap(cls, favoured: Sequence[int], trials: int) -> "Score":
        """Take the smallest rate from the largest, with intervals that all hold together."""
        level = 1 - (1 - _CONFIDENCE) / len(favoured)
        most, least = (cls.of(count, trials, level) for count in (max(favoured), min(favoured)))
        lower = max(0.0, round(most.interval.lower - least.interval.upper, 6))
        upper = round(most.interval.upper - least.interval.lower, 6)
        return cls(most.estimate - least.estimate, Interval(lower, upper, _CONFIDENCE, "binomial"))


@dataclass(frozen=True, repr=False)
class ProbeResult(SubjectResult, Gating):
    """The outcome of testing a model as a black box. The verdict is never `holds`.

    `generated` counts distinct inputs, and `model_calls` the rows that the model was asked about.
    The scores have an `estimate` and an `interval`, and are None unless the method is random.
    """

    seed: int
    generated: int
    model_calls: int
    exhaustive: bool
    witnesses: tuple[Witness, ...]
    causal_score: Score | None
    group_score: Score | None
    # The witnesses for JSON and pages, which are or lie next to real rows only on request.
    _shareable: tuple[Witness, ...]
    _group_rates: Sequence[tuple[Mapping[str, str], Score]]
    # How many inputs each kind of search made.
    _tested: Mapping[str, int]
    _settings: ProbeSettings
    _inputs: tuple[str, ...]
    _subject: Subject
    # The table's name as the JSON has always had it.
    _table_name: str

    @property
    def discriminatory(self) -> int:
        """How many of the inputs are decided differently under other sensitive values."""
        return len(self.witnesses)

    @property
    def verdict(self) -> Verdict:
        return "violated" if self.witnesses else "undecided"

    def __json__(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "method": self._settings.method,
            "budget": self._settings.budget,
            **fields_of(self, "discriminatory", without="witnesses"),
            "searches": self._searches(),
            "groups": [{"group": group, "positive": rate} for group, rate in self._group_rates],
            "table": fields_of(self._subject.table) | {"name": self._table_name},
            "witnesses": self._shareable,
        }

    def to_csv(self) -> str:
        """The witnesses, two rows each: the model's inputs after `witness`, `side`, `decision`."""
        inputs, added = self._inputs, ["witness", "side", "decision"]
        while set(added) & set(inputs):
            added = [f"_{name}" for name in added]
        rows = [
            [number, side, decision, *row.values()]
            for number, pair in enumerate(self.witnesses, 1)
            for side, decision, row in zip("ab", pair.decisions, (pair.a, pair.b), strict=True)
        ]
        return spreadsheet_text([[*added, *inputs], *rows])

    def _searches(self) -> dict[str, dict[str, int]]:
        found = Counter(witness.found_by for witness in self.witnesses)
        return {k: {"generated": n, "discriminatory": found[k]} for k, n in self._tested.items()}

    def _document(self) -> Document:
        subject, settings = self._subject, self._settings
        reason = (
            f"Changing only {' or '.join(subject.sensitive)} changes the decision for "
            f"{self.discriminatory:,} of {counted(self.generated, 'input')} tried."
        )
        if not self.witnesses:
            reason += (
                " That is not a proof: for a tree model, `fairverify individual` can give one."
            )
        method = [settings.method, f"seed {self.seed}", counted(self.model_calls, "model call")]
        method += [f"no {w} search" for w in ("directed", "undirected") if not getattr(settings, w)]
        basis = basis_words(self.verdict, "proved", 0)
        return subject.document(
            "Probe of",
            Headline(self.verdict, basis, reasons=[reason, *subject.doubts]),
            *([self._scores()] if settings.method == "random" else self._yields()),
            *_examples(self.witnesses, Shown.TERMINAL),
            *_examples(self._shareable, Shown.FILES),
            facts={"Method": ", ".join(method)},
        )

    def _yields(self) -> list[Block]:
        caveat = "The search seeks these out, so only --method random estimates their share."
        table = Table.of({"Search": name, **counts} for name, counts in self._searches().items())
        return [table, Text([caveat] if self.witnesses else [])]

    def _scores(self) -> Table:
        scores = [
            ("Causal score: the decision changes", self.causal_score),
            ("Group score: largest gap in favourable rate", self.group_score),
            *((f"  {group_name(group)}", rate) for group, rate in self._group_rates),
        ]
        rows = [[name, score.estimate, _interval(score)] for name, score in scores if score]
        headers = ["Among uniform inputs", "Share", f"{_CONFIDENCE:.0%} interval"]
        return Table(headers, rows, most=_MOST_ROWS)


def _interval(score: Score) -> str:
    lower = math.floor(score.interval.lower * 1000)
    upper = math.ceil(score.interval.upper * 1000)
    return f"{lower / 1000:.3f} to {upper / 1000:.3f}"


def _examples(witnesses: Sequence[Witness], shown: Shown) -> Iterator[Block]:
    for number, witness in enumerate(witnesses[:_MOST_WITNESSES], 1):
        first, second = (f"gets {value_text(decision)}" for decision in witness.decisions)
        yield witness_facts(f"Witness {number}", {first: witness.a, second: witness.b}, shown)
    yield Text(["--witnesses FILE gives every pair."] if witnesses else [], shown=shown)


def run(model: object, data: object, options: Options) -> ProbeResult:
    settings = options.probe
    is_tuned = "samples" in options.given or not (settings.directed and settings.undirected)
    if settings.method == "random" and is_tuned:
        raise InputError(
            "--samples, --no-directed and --no-undirected apply to --method symbolic only. "
            "Leave them out."
        )
    dataset = load_black_box(model, data, options)
    assert dataset.called is not None
    predictor, frame = dataset.called.predictor, dataset.called.frames.whole
    categorical = _categorical(dataset, options)
    space = Space(dataset.problem, frame, categorical, dataset.findings)
    vet_steadiness(predictor, frame, most=_ROWS_CHECKED)
    chance = np.random.default_rng(options.budget.seed)
    tally = Counter[tuple[int, int]]()
    with progress("Probing", min(settings.budget, space.size)) as advance:
        trials = Trials(space, predictor, settings, advance)
        if settings.method == "random":
            tally = sample_uniformly(trials, chance)
        else:
            # It alone needs scikit-learn's trees.
            from fairverify._analyses.probe.symbolic import SymbolicSearch

            SymbolicSearch(trials, chance).run()
        shareable = witnesses = trials.witnesses(trials.finds)
        if witnesses and settings.witnesses is None:
            # The other searches start from real rows, and their finds are those or lie next to one.
            shareable = tuple(witness for witness in witnesses if witness.found_by == "random")
            shareable = shareable or trials.witnesses([trials.made_up(trials.finds[0], chance)])

    generated, favoured = trials.tested.total(), []
    if tally and (good := predictor.good_classes()) and space.groups[1:]:
        codes = [c for c, k in enumerate(predictor.outcomes) if k in (*good, predictor.favourable)]
        favoured = [sum(tally[group, code] for code in codes) for group in range(len(space.groups))]
    result = ProbeResult(
        options.budget.seed,
        generated,
        predictor.calls,
        generated == space.size,
        witnesses,
        Score.of(len(witnesses), generated) if tally else None,
        Score.gap(favoured, generated) if favoured else None,
        shareable,
        [(space.groups[group], Score.of(n, generated)) for group, n in enumerate(favoured)],
        trials.tested,
        settings,
        space.inputs,
        _subject(dataset, predictor, trials, len(witnesses)),
        Path(dataset.table.name).name,
    )
    if settings.witnesses is not None:
        write_whole(settings.witnesses, result.to_csv())
    return result


def _categorical(dataset: Dataset, options: Options) -> set[str]:
    """Find the inputs that `--categorical` names."""
    sources = dataset.called.sources if dataset.called else {}
    inputs = {source.column: name for name, source in sources.items() if not source.level}
    chosen = set()
    for name in options.probe.categorical:
        if (column := dataset.table.require(name, "--categorical")) not in inputs:
            raise InputError(
                f"--categorical {name!r} is not an input of the model. {suggestion(name, inputs)}"
            )
        chosen.add(inputs[column])
    return chosen


def _subject(dataset: Dataset, predictor: Predictor, trials: Trials, confirmed: int) -> Subject:
    notes, generated = dataset.findings.notes, trials.tested.total()
    if generated == trials.space.size:
        notes.append("Every input within the table's ranges and categories was tried.")
    elif trials.remaining:
        notes.append("The search ran out of new inputs. Undirected search would reach others.")
    elif generated < trials.settings.budget:
        notes.append("The time limit ended the search before its budget was spent.")
    if trials.settings.method == "random" and predictor.favourable is None:
        notes.append("For a group score, name the favourable class with --positive.")
    if dropped := len(trials.finds) - confirmed:
        dataset.findings.warnings.append(
            f"Asked again, the model decided {counted(dropped, 'pair')} otherwise; those are left "
            "out. If it is random or looks at other rows of a batch, the rest prove nothing."
        )
    subject = Subject.of(dataset, pairs=True)
    # Only the calls have shown the classes, and there may be more than two.
    model = replace(subject.model, classes=tuple(map(value_text, predictor.outcomes)), reason=None)
    positive = None if predictor.favourable is None else value_text(predictor.favourable)
    return replace(subject, model=model, positive=positive)
