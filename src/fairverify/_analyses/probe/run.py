"""One run of `probe`: the search, and what it found."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairverify._analyses.probe.result import ProbeResult, Score
from fairverify._analyses.probe.space import Space
from fairverify._analyses.probe.trials import Trials, sample_uniformly
from fairverify._binding.called import Caller
from fairverify._binding.dataset import Dataset
from fairverify._binding.load import load_black_box
from fairverify._errors import InputError, suggestion
from fairverify._files import write_whole
from fairverify._ir.describe import value_text
from fairverify._models.predictor import Predictor
from fairverify._models.steadiness import vet_steadiness
from fairverify._options import Options
from fairverify._progress import progress
from fairverify._report.subject import Subject
from fairverify._report.text import counted
from fairverify._sources.tables.table import Table

_ROWS_CHECKED = 100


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
    categorical = _categorical(dataset.called, dataset.table, options)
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


def _categorical(caller: Caller, table: Table, options: Options) -> set[str]:
    """Find the inputs that `--categorical` names."""
    inputs = {source.column: name for name, source in caller.sources.items() if not source.level}
    chosen = set()
    for name in options.probe.categorical:
        if (column := table.require(name, "--categorical")) not in inputs:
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
