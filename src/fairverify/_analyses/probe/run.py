"""One run of `probe`: the search, and what it found."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from fairverify._analyses.probe.result import ProbeResult, Witness
from fairverify._analyses.probe.space import Space, space_of
from fairverify._analyses.probe.trials import Find, Trials, group_score, sample_uniformly, share
from fairverify._binding.called import Caller
from fairverify._binding.dataset import Dataset
from fairverify._binding.load import load_black_box
from fairverify._clock import Clock
from fairverify._errors import InputError, suggestion
from fairverify._files import write_whole
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Value
from fairverify._models.frames import plain_rows
from fairverify._models.steadiness import vet_steadiness
from fairverify._options import Options
from fairverify._progress import progress
from fairverify._report.subject import Subject
from fairverify._report.text import counted
from fairverify._sources.tables.table import Table

_ROWS_CHECKED = 100


def run(model: object, data: object, options: Options) -> ProbeResult:
    settings, path = options.probe, options.probe.witnesses
    is_tuned = "samples" in options.given or not (settings.directed and settings.undirected)
    if settings.method == "random" and is_tuned:
        raise InputError(
            "--samples, --no-directed and --no-undirected apply to --method symbolic only. "
            "Leave them out."
        )
    result = run_probe(load_black_box(model, data, options), options)
    if path is not None:
        write_whole(path, result.to_csv())
    return result


def run_probe(dataset: Dataset, options: Options) -> ProbeResult:
    caller, settings = dataset.called, options.probe
    assert caller is not None
    box, frame = caller.predictor, caller.frames.whole
    categorical = _categorical(caller, dataset.table, options)
    space = space_of(dataset.problem, frame, categorical, dataset.findings)
    vet_steadiness(box, frame, most=_ROWS_CHECKED)
    groups = [*map(space.variants.named, space.groups)]
    chance = np.random.default_rng(options.budget.seed)
    tally: Counter[tuple[int, int]] = Counter()
    with progress("Probing", min(settings.budget, space.size)) as advance:
        trials = Trials(space, box, settings.budget, advance, Clock(settings.time_limit))
        if settings.method == "random":
            tally = sample_uniformly(trials, chance)
        else:
            # It alone needs scikit-learn's trees.
            from fairverify._analyses.probe.symbolic import SymbolicSearch

            SymbolicSearch(trials, settings, chance).run()
        shareable = finds = trials.confirmed(trials.finds)
        if settings.witnesses is None and any(find.origin != "random" for find in finds):
            # The other searches start from real rows, and their finds are those or lie next to one.
            shareable = [find for find in finds if find.origin == "random"]
            shareable = shareable or trials.confirmed([trials.made_up(finds[0], chance)])

    generated, good = trials.tested.total(), box.good_classes()
    favoured = []
    if tally and good and len(groups) > 1:
        codes = [
            code for code, label in enumerate(box.outcomes) if label in (*good, box.favourable)
        ]
        favoured = [sum(tally[group, code] for code in codes) for group in range(len(groups))]
    return ProbeResult(
        generated,
        box.calls,
        _witnesses(finds, space, box.outcomes),
        share(len(finds), generated) if tally else None,
        group_score(favoured, generated) if favoured else None,
        _witnesses(shareable, space, box.outcomes),
        tuple((groups[at], share(count, generated)) for at, count in enumerate(favoured)),
        dict(trials.tested),
        generated == space.size,
        settings,
        options.budget.seed,
        space.inputs,
        _subject(dataset, caller, options, trials, len(finds)),
        Path(dataset.table.name).name,
    )


def _categorical(caller: Caller, table: Table, options: Options) -> set[str]:
    """The inputs that `--categorical` names."""
    inputs = {source.column: name for name, source in caller.sources.items() if not source.level}
    chosen = set()
    for name in options.probe.categorical:
        if (column := table.require(name, "--categorical")) not in inputs:
            raise InputError(
                f"--categorical {name!r} is not an input of the model. {suggestion(name, inputs)}"
            )
        chosen.add(inputs[column])
    return chosen


def _witnesses(finds: list[Find], space: Space, classes: list[Value]) -> tuple[Witness, ...]:
    if not finds:
        return ()
    groups = [space.variants.named(space.groups[group]) for group in space.group]
    first = plain_rows(space.frame(np.array([find.a for find in finds])))
    second = plain_rows(space.frame(np.array([find.b for find in finds])))
    return tuple(
        Witness(
            a,
            b,
            (classes[find.decisions[0]], classes[find.decisions[1]]),
            (groups[find.a[-1]], groups[find.b[-1]]),
            find.origin,
        )
        for find, a, b in zip(finds, first, second, strict=True)
    )


def _subject(
    dataset: Dataset, caller: Caller, options: Options, trials: Trials, confirmed: int
) -> Subject:
    subject, generated = Subject.of(dataset, pairs=True), trials.tested.total()
    favourable = caller.predictor.favourable
    notes, warnings = list(subject.notes), list(subject.warnings)
    if generated == trials.space.size:
        notes.append("Every input within the table's ranges and categories was tried.")
    elif generated < options.probe.budget and not trials.clock.left:
        notes.append("The time limit ended the search before its budget was spent.")
    elif trials.remaining:
        notes.append("The search ran out of new inputs. Undirected search would reach others.")
    if options.probe.method == "random" and favourable is None:
        notes.append("For a group score, name the favourable class with --positive.")
    if dropped := len(trials.finds) - confirmed:
        warnings.append(
            f"Asked again, the model decided {counted(dropped, 'pair')} otherwise; those are left "
            "out. If it is random or looks at other rows of a batch, the rest prove nothing."
        )
    # Only the calls have shown the classes, and there may be more than two.
    classes = tuple(map(value_text, caller.predictor.outcomes))
    return replace(
        subject,
        model=replace(subject.model, classes=classes, reason=None),
        positive=None if favourable is None else value_text(favourable),
        notes=tuple(notes),
        warnings=tuple(warnings),
    )
