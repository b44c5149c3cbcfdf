"""Which outcome is the good one, and whether the labels point the same way.

A model's classes, a column of decisions and a column of scores all take the one route.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from fairverify._assumptions import Alternative, Assumption, as_is, doubted
from fairverify._binding.dataset import Caution, Finding, ReadingNotes
from fairverify._binding.pairing import Pairing
from fairverify._binding.scan import Scan
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import Model, RecordedModel
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value, value_text
from fairverify._models.prediction.rows import favoured
from fairverify._sources.names import plain, words
from fairverify._sources.tables.values import Spelling

# Standard errors. Unrelated labels reach this about once in a thousand tables.
_CLEAR = 3.2
# More groups than this are not each held against the label.
_MOST_GROUPS, _MOST_ROWS = 50, 50_000
_LEAST_ROWS = 10
_PLAIN = Spelling()
# A name may speak against an assumption, but never clears one.
_BAD = re.compile(
    r"default\w*|den(y|ied|ial)\w*|reject\w*|declin\w*|refus\w*|risk\w*|fraud\w*|churn\w*|bad|"
    r"(re)?(arrest|offend|convict)\w*|recid\w*|delinq\w*|fail\w*|charged?off|bankrupt\w*|pd|"
    r"arrears|overdue|fired|terminated|attrition|adverse|flagged|ineligible|unqualified"
)
_GOOD = re.compile(r"approv\w*|accept\w*|hired?|admit\w*|grant\w*|good|pass(ed)?|(re)?paid|low")
_NEGATIONS = {"no", "not", "non", "never"}


def settle_outcome(pairing: Pairing, findings: ReadingNotes) -> tuple[int, Ints | None]:
    """Give the index of the good class and each row's label, and hold each against the other."""
    question, label, model = pairing.options.question, pairing.roles.label, pairing.model
    is_stated = bool(question.positive) or question.lower_is_better or question.higher_is_better
    favourable = _stated_class(pairing) if is_stated else _usual_class(pairing)
    if label is None:
        findings.add(() if is_stated else _unstated(pairing, favourable, 0))
        return favourable, None
    wanted, scan = question.label_positive, pairing.scan
    of_value = _value_labels(label, wanted, replace(model, favourable=favourable), scan)
    labels = of_value.take(scan.coded[label].codes)
    rows, merits = _merits(pairing)
    evidence = _agreement(merits, labels[rows])
    named = _PLAIN.match(wanted[:1], model.classes) if pairing.reading.stores_classes else []
    shown = _class_of_label(pairing, evidence, *named) if wanted and not is_stated else None
    favourable = favourable if shown is None else shown
    agrees, merits = (evidence, merits) if favourable else (-evidence, -merits)
    # A table that is too small to tell may still lean against the class of the label's name.
    if not is_stated and (shown is None or (agrees < 0 and scan.table.has_rows)):
        findings.add(_unstated(pairing, favourable, agrees))
    elif not (is_stated or pairing.roles.recorded or named == [shown]):
        what = f"The favourable class is {model.classes[favourable]!r}."
        findings.guesses.append(Assumption("outcome", what, "--positive"))
    if pairing.roles.recorded and not wanted and agrees < _CLEAR:
        # A model's label follows its class, but a column's need not.
        bad, good = model.classes
        others = (Alternative("it is the other", {"label_positive": (bad,)}),)
        assumed = Assumption("outcome", f"The favourable label is {good!r}.", "--label-positive")
        is_suspect = agrees <= -_CLEAR or _sounds_bad(label)
        findings.guesses.append(replace(assumed, alternatives=others, is_suspect=is_suspect))
    findings.add(_vet_labels(pairing, label, of_value, rows, _upper_half(merits)))
    is_against = agrees <= -_CLEAR
    if where := "the table" if is_against else _group_against(pairing, rows, merits, labels[rows]):
        is_meant = is_stated and bool(wanted or not is_against)
        findings.add(_upside_down(pairing, where, is_meant=is_meant))
    return favourable, labels


def vet_threshold(pairing: Pairing, favourable: int) -> Iterator[Assumption]:
    """A threshold cuts the second class's score. A high one may be meant for the good first."""
    question, (good, bad) = pairing.options.question, pairing.model.classes
    is_stated = question.lower_is_better or "threshold" in pairing.options.reading.as_is
    if not (favourable or is_stated) and 1 / 2 < (cut := question.threshold or 0) < 1:
        what = f"--threshold {float(cut):g} predicts {bad!r} from that score up."
        other = Alternative(f"it is the least chance of {good!r}", {"threshold": 1 - cut})
        settle = f"--threshold {float(1 - cut):g} for that, or else --as-is threshold"
        yield Assumption("inputs", what, settle, alternatives=(other,), is_quiet=True)


def _stated_class(pairing: Pairing) -> int:
    question, reading = pairing.options.question, pairing.reading
    if pairing.roles.recorded or question.only_positive is None:
        # A model's scores speak for its second class. A column is turned round beforehand.
        return int(bool(pairing.roles.recorded) or question.higher_is_better)
    if (index := _PLAIN.match([question.only_positive], reading.model.classes)[0]) is None:
        hint = " It stores no labels: give --label and --label-positive."
        raise InputError(
            f"--positive {question.only_positive!r} is not one of the model's classes, "
            f"{listing(reading.model.classes)}.{'' if reading.stores_classes else hint}"
        )
    return index


def _may_choose(pairing: Pairing) -> bool:
    """Whether the good class may be the first, as it never is for a column or an old proof."""
    certified = pairing.certified
    return not pairing.roles.recorded and (certified is None or certified.infers_class)


def _usual_class(pairing: Pairing) -> int:
    """Give the greater of two numbers or truth values. Of two texts, the one listed second."""
    first, second = map(_PLAIN.number, pairing.model.classes)
    return int(first is None or second is None or not (first > second and _may_choose(pairing)))


def _class_of_label(pairing: Pairing, evidence: float, named: int | None = None) -> int | None:
    """Give the class that goes with the favourable label: by the rows, or else the one so named."""
    if not _may_choose(pairing):
        return 1 if pairing.roles.recorded and evidence >= _CLEAR else None
    # Stand-in rows may raise a doubt, but settle nothing.
    if not pairing.roles.table.has_rows:
        return named
    if abs(evidence) >= _CLEAR:
        return int(evidence > 0)
    # 0 and 1 name anything, so they need the rows to overturn the usual class.
    is_word = _PLAIN.number(pairing.options.question.label_positive[0]) is None
    return named if is_word or named == _usual_class(pairing) else None


def _merits(pairing: Pairing) -> tuple[Ints, Floats]:
    """Pick some rows, and give each a number that is higher for the second class."""
    if pairing.decided is None:
        rows = pairing.scan.sampled
        second = favoured(pairing.model, [bound.cells[rows] for bound in pairing.variables])
        return rows, second.astype(np.float64)
    rows = np.flatnonzero(np.isfinite(pairing.decided))[:: pairing.scan.size // _MOST_ROWS + 1]
    return rows, pairing.decided[rows].astype(np.float64)


def _unstated(pairing: Pairing, favourable: int, agrees: float) -> Iterator[Assumption]:
    """Assume that this class, or a high score, is good. The other reading is the opposite."""
    good, other = pairing.model.classes[favourable], pairing.model.classes[1 - favourable]
    label, column = pairing.roles.label or "", pairing.roles.recorded or ""
    # A class such as 1 or "yes" means whatever its columns are named after.
    is_bare = _PLAIN.number(good) is not None or str(good).lower() in ("y", "yes")
    is_named_bad = any(map(_sounds_bad, [label, column] if is_bare else [good]))
    # An amount is as likely to be a price as a wage.
    is_amount = pairing.options.decisions.amounts is not None
    is_suspect = agrees <= -_CLEAR or is_named_bad or _sounds_good(other) or is_amount
    what = f"The favourable class is {good!r}."
    opposite = Alternative(f"{other!r} is the good outcome", {"positive": (other,)})
    if _has_scores(pairing):
        # Labels that clearly go the same way turn with the scores.
        labels = {"label_positive": (0,)} if agrees >= _CLEAR else {}
        what = f"A high {column!r} is good."
        opposite = Alternative("a low one is", {"lower_is_better": True, **labels})
    if not (_has_scores(pairing) and pairing.is_settled(column)):
        assumed = Assumption("outcome", what, _option(pairing), alternatives=(opposite,))
        yield replace(assumed, is_suspect=is_suspect)


def _sounds_bad(name: object) -> bool:
    """Whether a class, a label or a score is named like a bad outcome."""
    parts = words(str(name))
    is_bad = any(map(_BAD.fullmatch, parts))
    is_negated = not _NEGATIONS.isdisjoint(parts)
    # "not hired" is bad, and "no default" is not.
    return is_bad != is_negated


def _sounds_good(name: object) -> bool:
    parts = words(str(name))
    return any(map(_GOOD.fullmatch, parts)) and _NEGATIONS.isdisjoint(parts)


def _has_scores(pairing: Pairing) -> bool:
    return pairing.roles.recorded is not None and pairing.options.decisions.decisions is None


def _option(pairing: Pairing) -> str:
    return "--higher-is-better or --lower-is-better" if _has_scores(pairing) else "--positive"


def _group_against(pairing: Pairing, rows: Ints, merits: Floats, labels: Ints) -> str | None:
    """Name a group in which a column of scores runs against the label."""
    for attribute in (group.attribute for group in pairing.groups if _has_scores(pairing)):
        codes = attribute.codes[rows]
        for code, value in enumerate(attribute.values[:_MOST_GROUPS]):
            if _agreement(merits[codes == code], labels[codes == code]) <= -_CLEAR:
                return f"{attribute.name}={value}"
    return None


def _upside_down(pairing: Pairing, where: str, *, is_meant: bool) -> Iterator[Finding]:
    """Doubt an outcome that runs against the label, or only point it out if that may be meant."""
    label, column = pairing.roles.label, pairing.roles.recorded
    settle = _option(pairing)
    sign = (
        f"In {where}, {repr(column) if column else 'the model'} runs against {label!r}: those whom "
        "it favours more often have an unfavourable label. One of the two seems upside down. Check "
        f"{settle}, and --label-positive{f', or else pass {as_is([column])}' if column else ''}."
    )
    if not (column and pairing.is_settled(column)):
        what = f"The outcome and {label!r} are both read the right way up."
        yield Caution(sign) if is_meant else Assumption("outcome", what, settle, sign)


def _vet_labels(
    pairing: Pairing, label: str, of_value: Ints, rows: Ints, is_favoured: Bools
) -> Iterator[Finding]:
    """Report missing labels. Of several bad ones, one may be another spelling of the good."""
    coded = pairing.scan.coded[label]
    values = np.array(coded.values, object)
    good = of_value == 1
    bad = of_value == 0
    if unknown := int(np.count_nonzero((of_value == UNKNOWN).take(coded.codes))):
        count = pairing.scan.rows_text(unknown)
        yield Caution(f"The label is missing in {count}, counted in the positive rate only.")
    if bad.sum() < 2 or not good.any():
        return
    yield Caution(f"The labels {listing(values[bad])} all count as unfavourable.")
    counts = np.bincount(coded.codes[rows], minlength=len(values))
    shares = np.bincount(coded.codes[rows], is_favoured, len(values)) / np.maximum(counts, 1)
    # How much less often each common bad label is favoured than the good one.
    common = bad & (counts >= _LEAST_ROWS)
    gaps, wanted = shares[good].max() - shares[common], values[good][0]
    alike = values[common][4 * gaps < gaps.max()] if (gaps > 0.2).any() else []
    twins = [value for value in values[bad] if plain(value or "") == plain(wanted or "")]
    if (suspects := listing(twins or alike)) and not pairing.is_settled(label):
        advice = (
            f"The label {suspects} in {label!r} counts as unfavourable, but "
            f"{'is spelt almost as' if twins else 'the model treats its rows like those of'} "
            f"{wanted!r}. Spell them alike if they are one"
        )
        doubt = doubted("outcome", f"The label {suspects} is unfavourable.", advice, label)
        yield replace(doubt, is_refuted=bool(twins))


def favourable_label(model: Model, label_positive: Sequence[Value]) -> str:
    """Name the good labels, in text that is the same for `True`, `1` and `"1.0"`."""
    values = label_positive or [model.classes[model.favourable]]
    return " or ".join(value_text(as_class(value)) for value in values)


def as_class(value: Value, spelling: Spelling = _PLAIN) -> Value:
    """Make a number of text that spells one, so that labels can be matched with it."""
    if (number := spelling.number(value)) is None or math.isnan(number):
        return value
    return int(number) if number.is_integer() else number


def _value_labels(column: str, positives: Sequence[Value], model: Model, scan: Scan) -> Ints:
    """Give each distinct value 1 for the favourable outcome, 0 for another, or UNKNOWN."""
    values, spelling = scan.coded[column].values, scan.table.spelling
    for positive in positives:
        if set(spelling.match(values, [positive, as_class(positive)])) == {None}:
            raise InputError(
                f"--label-positive {positive!r} never occurs in {column!r}, which holds "
                f"{listing(values)}."
            )
    classes = np.array(spelling.match(values, model.classes), np.float64)
    is_class = ~np.isnan(classes)
    is_missing = np.array([*map(spelling.is_missing, values)])
    is_good = classes == model.favourable
    if positives:
        hits = spelling.match(values, [*positives, *map(as_class, positives)])
        is_good = np.array([hit is not None for hit in hits])
    elif strangers := listing(compress(values, ~is_class & ~is_missing)):
        known = "the outcomes" if isinstance(model, RecordedModel) else "the model's classes"
        raise InputError(
            f"The label column {column!r} holds {strangers}, but {known} are "
            f"{listing(model.classes)}. Name the favourable label with --label-positive."
        )
    if not (is_known := is_good | is_class | ~is_missing).any():
        raise InputError(f"The label column {column!r} is empty in {scan.table.name}.")
    return np.where(is_known, is_good, UNKNOWN).astype(np.int8)


def _agreement(merits: Floats, labels: Ints) -> float:
    """Say by how many standard errors the upper half of the rows has the favourable label."""
    known = labels != UNKNOWN
    upper, true = _upper_half(merits)[known], labels[known]
    if len(true) < 2 or not (spread := upper.std() * true.std()):
        return 0
    return float(((upper * true).mean() - upper.mean() * true.mean()) / spread * len(true) ** 0.5)


def _upper_half(values: Floats) -> Bools:
    """Pick the rows above the median or, where most share the best value, those that have it."""
    middle = np.median(values) if len(values) else 0
    upper: Bools = values > middle if (values > middle).any() else values == middle
    return upper
