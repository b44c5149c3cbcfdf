"""What a question leaves unsaid about cut-offs, groups and rows, and its other readings.

Each reading changes the people who are already loaded, and asks again.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from fairverify._assumptions import FOR_RATES, Alternative, Answer, Assumption, as_is, is_among
from fairverify._binding.cuts import at_top
from fairverify._binding.groups import CERTAIN, Shares
from fairverify._binding.guess.groups import (
    NEARLY_EVERYONE,
    looks_like_counts,
    repeated_people,
    training_rows,
)
from fairverify._binding.guess.numbers import far_off_values
from fairverify._binding.people import People, people_of
from fairverify._binding.scan import rows_text
from fairverify._errors import listing
from fairverify._ir.arrays import Bools
from fairverify._ir.model import RecordedModel
from fairverify._ir.problem import Attribute
from fairverify._ir.variables import group_name, value_text
from fairverify._metrics.amounts import AmountView, restates
from fairverify._metrics.comparisons import Comparisons
from fairverify._metrics.confidence import judge
from fairverify._metrics.definitions import RATIOS, Policy, measures_of
from fairverify._metrics.grouping import GroupView, RateView, groupings
from fairverify._options import Options, Question
from fairverify._sources.conditions import quoted_name

Ask = Callable[[People], Answer | None]
_UNKNOWN, _POOLED = "(unknown)", "(small groups)"
# A few people never show anything without an allowance for chance.
_USUAL_CONFIDENCE = 0.95
_ALL_BUT_A_FEW = 0.99


def assumptions(found: Comparisons, ask: Ask | None = None) -> list[Assumption]:
    """List all that a verdict on these people rests on. `ask` replaces the audit's own question."""
    at_face_value, policy = found.options.asking(confidence=0), found.policy

    def judge_values(people: People) -> Answer:
        return Comparisons(people, at_face_value, policy, found.groupings).answer

    def about_people(found: Comparisons) -> list[Assumption]:
        rows = [*about_rows(found, ask), *about_controls(found)]
        return [*about_cut_off(found, ask), *rows, *about_left_out(found)]

    return [
        *found.people.dataset.findings.about(FOR_RATES),
        *(training_rows(found.people, judge_values) if found.confidence and not ask else ()),
        *either_way_up(found, about_people),
    ]


def either_way_up(
    found: Comparisons, about: Callable[[Comparisons], Iterable[Assumption]]
) -> Iterator[Assumption]:
    """List what `about` assumes, and try that again where the other outcome may be the good one.

    A small group that is refused outright looks well off for as long as a refusal is taken as good.
    """

    def answer(other: Alternative) -> Answer | None:
        turned = found.again(under(other, found.people, found.options))
        for reading in (each for assumed in about(turned) for each in assumed.alternatives):
            given = reading.answer() if reading.answer else None
            if given and reading.overturns("holds", given):
                return Answer(given.verdict, f"if also {reading.when}")
        return None

    yield from (assumed := list(about(found)))
    for guess in found.people.dataset.findings.guesses if assumed else ():
        for other in guess.alternatives:
            if turns(other, found.options)["decisions"]:
                both = replace(other, answer=partial(answer, other))
                yield replace(guess, doubt=None, alternatives=(both,), is_combined=True)


def under(other: Alternative, people: People, options: Options) -> People:
    """Read the people as another reading's options say, without loading them again if possible."""
    question, changes, sides = options.question, dict(other.changes), turns(other, options)
    if any(sides.values()):
        turned = people.turned() if sides["decisions"] else people
        return turned.relabelled() if sides["labels"] else turned
    added = set(changes.pop("unknown", ())) ^ set(question.unknown)
    attributes = people.problem.attributes
    names = [[None if f"{a.name}={v}" in added else v for v in a.values] for a in attributes]
    if not changes and sum(values.count(None) for values in names) == len(added):
        return people.grouped(list(map(Attribute.recoded, attributes, names)), people.shares)
    stated = options.stating(other.changes)
    return people_of(people.dataset.again(stated), stated)


def turns(other: Alternative, options: Options) -> dict[str, bool]:
    """Say whether a reading takes the other decision as good, and whether the other label."""
    changed = other.changes.keys()
    # A label that is not stated follows the class.
    follows = "positive" in changed and not options.question.label_positive
    is_turned = bool(changed & {"positive", "lower_is_better"})
    return {"decisions": is_turned, "labels": follows or "label_positive" in changed}


def about_cut_off(found: Comparisons, ask: Ask | None = None) -> Iterator[Assumption]:
    """Question a cut-off that nobody gave or that divides nobody, and the ties at a given one."""
    people, question, cut = found.people, found.options.question, found.people.cut
    if people.has_amounts:
        return
    if cut and cut.tied is not None and (above := cut.favoured & ~cut.tied).any():
        what = f"The {rows_text(int(cut.tied.sum()))} tied at the cut-off are all selected."
        untied = _reading("none of them is", partial(people.deciding, above), found, ask)
        yield Assumption("outcome", what, "--threshold", alternatives=(untied,))
    if found.options.decisions.decisions is not None:
        return
    share = people.problem.heads(people.favoured) / people.size
    has_threshold = question.threshold is not None
    is_stated = has_threshold or question.top is not None
    settle, column = "--threshold or --top", _column(people)
    is_accepted = is_among(column or "*", found.options.reading.as_is)
    is_settled = is_accepted or (has_threshold and not column)
    # Where the scores differ and no cut-off was given, other cut-offs can be tried instead.
    is_flat = not people.scores or not np.ptp(np.quantile(people.scores.values, [0.1, 0.9]))
    is_everyone = share > _ALL_BUT_A_FEW and not is_stated
    if (share in (0, 1) or is_everyone) and (is_flat or is_stated) and not is_settled:
        accept = f", or pass {as_is([column or '*'])} if this is it"
        doubt = (
            f"{share:.1%} of the rows are selected, so the groups can hardly differ. Give the "
            f"cut-off that is really used, with {settle}{accept}."
        )
        yield Assumption("outcome", "The cut-off is the one in use.", settle, doubt)
    elif people.scores and not is_stated and (cut or max(share, 1 - share) >= NEARLY_EVERYONE):
        what = "Scores are split at the median." if cut else f"The model selects {share:.1%}."
        yield Assumption("outcome", what, settle, alternatives=tuple(_deciles(found, ask)))


def _deciles(found: Comparisons, ask: Ask | None) -> Iterator[Alternative]:
    """Nobody chose these, so one counts only if it breaks a limit and the groups clearly differ."""

    def answer(tenths: int) -> Answer | None:
        people = found.people
        assert people.scores
        cut = at_top(people.scores, Fraction(tenths, 10), people.problem.weights)
        if ask:
            return ask(people.deciding(cut.favoured))
        other = found.again(people.deciding(cut.favoured))
        # The nine cut-offs share one chance of error.
        other.confidence = found.confidence and 1 - (1 - found.confidence) / 9
        for _, name, finding in other.deciding():
            limit, value = found.policy.limit(name), finding.value
            is_low = value and name in RATIOS and value.upper < limit and finding.high < 1
            if is_low or (value and name not in RATIOS and value.lower > limit and finding.low > 0):
                return other.answer
        return None

    for tenths in range(1, 10):
        yield Alternative(f"the best {tenths}0% are selected", answer=partial(answer, tenths))


def about_rows(found: Comparisons, ask: Ask | None = None) -> Iterator[Assumption]:
    """Question codes among the scores, weights that may be counts, and people who are repeated."""
    people, settled = found.people, found.options.reading.as_is
    column, weight = _column(people), people.dataset.weight

    def suspect(what: str, settle: str, when: str, read: Callable[[], People]) -> Assumption:
        other = _reading(when, read, found, ask)
        return Assumption("inputs", what, settle, alternatives=(other,), is_suspect=True)

    if people.scores and column and not is_among(column, settled):
        written = people.scores.values * people.scores.sign
        if codes := far_off_values(written):
            texts, rows = [*map(value_text, codes)], np.flatnonzero(~np.isin(written, codes))
            given = shlex.quote(f"{quoted_name(column)} not in ({', '.join(texts)})")
            are = "are taken as numbers" if texts[1:] else "is taken as a number"
            what = f"In {column!r}, {' and '.join(texts)} {are} like the others."
            settle = f"--given {given}, or {as_is([column])}"
            yield suspect(what, settle, "it means missing", lambda: people.only(rows).recut())
    if people.has_amounts and "max_gap" not in found.options.given:
        yield from _about_usual_gap(found, ask)
    if weight and not is_among(weight, settled) and looks_like_counts(people):
        counted = replace(people, problem=replace(people.problem, is_counted=True))
        what, settle = f"{weight!r} holds sampling weights.", f"--count or {as_is([weight])}"
        yield suspect(what, settle, "it counts people", lambda: counted)
    if repeated := repeated_people(people, settled):
        name, firsts = repeated
        what = f"Each row is another person, though {name!r} repeats."
        settle = f"a table with one row for each person, or {as_is([name])}"
        when = f"there are only {len(firsts):,} people"
        yield suspect(what, settle, when, lambda: people.only(firsts).recut())


def _about_usual_gap(found: Comparisons, ask: Ask | None) -> Iterator[Assumption]:
    """One mistyped amount can widen a limit in standard deviations until any gap is within it."""
    assert found.people.scores
    amounts = found.people.scores.values.astype(np.float64)
    distances = np.abs(amounts - np.median(amounts))
    usual = np.flatnonzero(distances <= np.quantile(distances, _ALL_BUT_A_FEW))
    if 0 < 2 * amounts[usual].std() < amounts.std():
        when = f"the {rows_text(len(amounts) - len(usual))} furthest from the median are left out"
        other = _reading(when, partial(found.people.only, usual), found, ask)
        what = "The limit is 0.3 of a standard deviation that comes mostly from a few amounts."
        others = (replace(other, needs_violation=True),)
        yield Assumption("outcome", what, "--max-gap", alternatives=others)


def about_controls(found: Comparisons) -> Iterator[Assumption]:
    """Question controls that all but tell the amount: an APR, or a base rate and a markup."""
    people, settled = found.people, found.options.reading.as_is
    if not (people.controls and people.scores and isinstance(view := found.views[0], AmountView)):
        return
    telling = [c.name for c in people.controls if restates(c, people.scores.values)]
    if names := [n for n in dict.fromkeys([*telling, *view.summands]) if not is_among(n, settled)]:
        rest = tuple(control for control in people.controls if control.name not in names)
        when = "it is the amount in another form, and is left out"
        other = _reading(when, partial(replace, people, controls=rest), found, None)
        what = f"--control {listing(names)} all but tells the amount, and is taken as a ground."
        yield Assumption("inputs", what, as_is(names), alternatives=(other,))


def about_left_out(found: Comparisons) -> Iterator[Assumption]:
    """Question leaving out the rows of unknown group, and the groups that are too small."""
    people, question = found.people, found.options.question
    notes = people.dataset.findings
    blanks = {name: rows[people.rows] for name, rows in notes.blanks.items()}
    for name, rows in (blanks | {shares.name: ~shares.known for shares in people.shares}).items():
        if rows.any() and not is_among(name, found.options.reading.as_is):
            unknown, settle = people.problem.heads(rows), as_is([name])
            what = f"{name!r} is unknown for {unknown:,} people, who are left out."
            most = f"{what} That is most of them. Fill it in, or accept that with {settle}."
            groups = {"they are a group": rows}
            empty = notes.empty[name][people.rows] if name in blanks else rows
            if empty.any() and (named := rows & ~empty).any():
                groups["those with no value are a group"] = empty
                groups["those whom --unknown names are a group"] = named
            others = [
                _added(when, partial(_with_group, people, name, members), found)
                for when, members in groups.items()
            ]
            doubt = most if 2 * unknown > people.size else None
            yield Assumption("groups", what, settle, doubt, alternatives=tuple(others))
    yield from _about_unlabelled(found)
    is_stated = question.min_group_size is not None or question.min_share
    if is_stated or not any(view.left_out(found.policy) for view in found.views):
        return
    others = [_added("each is judged on its few rows", lambda: people, found)]
    for attribute, view in zip(people.problem.attributes, found.views, strict=False):
        sizes = zip(attribute.values, view.rows, strict=True)
        names = [_POOLED if 0 < rows < found.least_rows else value for value, rows in sizes]
        if names.count(_POOLED) > 1:
            pooled = partial(people.grouped, [attribute.recoded(names)])
            others.append(_added("they are pooled", pooled, found))
    what = f"Groups of under {found.least_rows} people are left out."
    yield Assumption("groups", what, "--min-group-size", alternatives=tuple(others))


def _about_unlabelled(found: Comparisons) -> Iterator[Assumption]:
    """A large group without true outcomes would drop out of every error rate."""
    label = found.people.dataset.label
    on_errors = {*measures_of(found.policy.deciding)} - {"positive"}
    if not (label and on_errors) or is_among(label, found.options.reading.as_is):
        return
    for view in found.views:
        samples = view.samples[view.main] if isinstance(view, RateView) else []
        for group in (group for group in view.compared if "accuracy" not in samples[group]):
            name, settle = group_name(view.grouping.names[group]), as_is([label])
            doubt = f"Nobody in {name} has a {label!r}. Fill it in, or accept that with {settle}."
            yield Assumption("groups", f"The error rates of {name} do not matter.", settle, doubt)
            return


def _with_group(people: People, name: str, rows: Bools) -> People:
    """Keep one attribute, with these rows as one more of its groups."""
    for shares in (shares for shares in people.shares if shares.name == name):
        parts = np.vstack([shares.parts, rows * CERTAIN])
        return people.grouped([], [Shares(name, (*shares.values, _UNKNOWN), parts)])
    (old,) = (attribute for attribute in people.problem.attributes if attribute.name == name)
    codes = np.where(rows, len(old.values), old.codes.astype(np.int32)).astype(np.int16)
    return people.grouped([Attribute(name, (*old.values, _UNKNOWN), (*old.boxes, {}), codes)])


def _added(when: str, read: Callable[[], People], found: Comparisons) -> Alternative:
    """A reading with more groups. They are never the reference, and only their failure counts."""

    def answer() -> Answer | None:
        people, policy = read(), replace(found.policy, reported=found.policy.deciding)
        views = found.views
        if people is not found.people:
            views = Comparisons(people, found.options, policy, groupings(people, Question())).views
        failing = {view.grouping.title for view, _, f in found.deciding() if f.verdict != "holds"}
        widened = [
            _widened(view, policy, is_failing=view.grouping.title in failing) for view in views
        ]
        kept = [view for view in widened if view]
        confidence = found.confidence or _USUAL_CONFIDENCE
        judgement = judge(kept, replace(policy, min_group_size=0), confidence)
        failed = [
            group_name(view.grouping.names[group])
            for view, findings in zip(kept, judgement.findings, strict=True)
            for finding in findings.values()
            for group, ratio in finding.groups.items()
            if ratio.verdict == "violated"
        ]
        detail = f"for {failed[0]}" if failed else ""
        return Answer("violated", detail) if judgement.verdict == "violated" else None

    return Alternative(when, answer=answer, needs_violation=True)


def _widened(view: GroupView, policy: Policy, *, is_failing: bool) -> GroupView | None:
    """Compare the added groups too. Of a view that fails anyway, keep only the reference."""
    names = enumerate(view.grouping.names)
    added = [group for group, name in names if {_UNKNOWN, _POOLED} & {*name.values()}]
    added = added or view.left_out(policy)
    # A group that was compared on some of its rates may still be the reference.
    before = replace(view, compared=[group for group in view.compared if group not in added])
    reference = before.reference if before.compared else view.reference
    if isinstance(view, RateView) and measures_of(policy.deciding) == ["positive"]:
        # A gap goes both ways, but those who are selected more often than anyone have not failed.
        samples = view.samples[view.main]
        rates = [sample["positive"].value.lower if sample else 0 for sample in samples]
        best = max((rates[group] for group in before.compared), default=1)
        added = [group for group in added if rates[group] <= best]
    if reference is None or not added:
        return None
    compared = {reference, *added, *(() if is_failing else before.compared)}
    return replace(view, compared=sorted(compared), named=reference)


def _reading(
    when: str, read: Callable[[], People], found: Comparisons, ask: Ask | None
) -> Alternative:
    return Alternative(when, answer=lambda: ask(read()) if ask else found.again(read()).answer)


def _column(people: People) -> str | None:
    """Name the column that stands in for a model."""
    model = people.problem.model
    return model.column if isinstance(model, RecordedModel) else None
