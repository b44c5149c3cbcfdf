"""Which outcome is the good one, and whether the labels point the same way.

A model's classes, a column of decisions and a column of scores all take the one route.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._binding.guess import as_is, doubted
from fairverify._binding.guess.signs import plain, sounds_bad, sounds_good
from fairverify._binding.outcomes import value_labels
from fairverify._binding.pairing import Pairing
from fairverify._binding.schema import Caution, Finding
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.problem import UNKNOWN
from fairverify._ir.variables import Value
from fairverify._models.prediction.rows import favoured
from fairverify._sources.tables.values import Spelling

# Standard errors. Unrelated labels reach this about once in a thousand tables.
_CLEAR = 3.2
# More groups than this are not each held against the label.
_MOST_GROUPS, _MOST_ROWS = 50, 50_000
_LEAST_ROWS = 10


@dataclass(frozen=True)
class Outcome:
    """The `favourable` class and each row's label, with the `findings` about them."""

    pairing: Pairing

    @cached_property
    def favourable(self) -> int:
        """The index of the good class."""
        return self._usual_class if self._class_of_label is None else self._class_of_label

    @cached_property
    def labels(self) -> Ints | None:
        if (label := self.pairing.roles.label) is None:
            return None
        return self._of_value.take(self.pairing.scan.coded[label].codes)

    @cached_property
    def _of_value(self) -> Ints:
        pairing, positives = self.pairing, self.pairing.options.question.label_positive
        model = replace(pairing.model, favourable=self._usual_class)
        return value_labels(pairing.roles.label or "", positives, model, pairing.scan)

    @property
    def _is_stated(self) -> bool:
        question = self.pairing.options.question
        return bool(question.positive) or question.lower_is_better or question.higher_is_better

    @property
    def _is_open(self) -> bool:
        """Whether the class is a model's, and neither the user nor a certificate has chosen it."""
        certified = self.pairing.certified
        is_fixed = self.pairing.roles.recorded or (certified and not certified.infers_class)
        return not (self._is_stated or is_fixed)

    @cached_property
    def _usual_class(self) -> int:
        """The class that was stated, or else the greater of two numbers or the second text."""
        question, reading = self.pairing.options.question, self.pairing.reading
        if self._is_open:
            first, second = map(Spelling().number, reading.model.classes)
            return int(first is None or second is None or not first > second)
        if self.pairing.roles.recorded or question.only_positive is None:
            # A model's scores speak for its second class. A column's are turned round beforehand.
            return int(bool(self.pairing.roles.recorded) or not question.lower_is_better)
        if (index := Spelling().match([question.only_positive], reading.model.classes)[0]) is None:
            hint = " It stores no labels: give --label and --label-positive."
            raise InputError(
                f"--positive {question.only_positive!r} is not one of the model's classes, "
                f"{listing(reading.model.classes)}.{'' if reading.stores_classes else hint}"
            )
        return index

    @cached_property
    def _named_class(self) -> int | None:
        """The class that has the name of the favourable label."""
        wanted, reading = self.pairing.options.question.label_positive, self.pairing.reading
        is_named = wanted and reading.stores_classes
        return Spelling().match(wanted, reading.model.classes)[0] if is_named else None

    @cached_property
    def _class_of_label(self) -> int | None:
        """The class that goes with the favourable label, by the rows or else by its name."""
        wanted, named = self.pairing.options.question.label_positive, self._named_class
        if not (wanted and self._is_open):
            return None
        # Stand-in rows may raise a doubt, but settle nothing.
        if not self.pairing.roles.table.has_rows:
            return named
        if abs(self._evidence) >= _CLEAR:
            return int(self._evidence > 0)
        # 0 and 1 name anything, so they need the rows to overturn the usual class.
        return named if Spelling().number(wanted[0]) is None or named == self._usual_class else None

    @cached_property
    def _judged(self) -> tuple[Ints, Floats]:
        """Some rows, and for each a number that is higher for the second class."""
        pairing, rows = self.pairing, self.pairing.scan.sampled
        if pairing.decided is None:
            second = favoured(pairing.model, [each.cells[rows] for each in pairing.variables])
            return rows, second.astype(np.float64)
        rows = np.flatnonzero(np.isfinite(pairing.decided))[:: pairing.scan.size // _MOST_ROWS + 1]
        return rows, pairing.decided[rows].astype(np.float64)

    @cached_property
    def _evidence(self) -> float:
        """By how many standard errors the second class goes with the favourable label."""
        if self.labels is None:
            return 0
        rows, merits = self._judged
        return _agreement(merits, self.labels[rows])

    def findings(self) -> Iterator[Finding]:
        """List what is unsaid about the good outcome and the good label, and any sign against."""
        pairing, wanted = self.pairing, self.pairing.options.question.label_positive
        label, column = pairing.roles.label, pairing.roles.recorded
        source = pairing.options.decisions
        good, other = (pairing.model.classes[i] for i in (self.favourable, 1 - self.favourable))
        agrees = self._evidence if self.favourable else -self._evidence
        is_linked, is_against = agrees >= _CLEAR, agrees <= -_CLEAR
        has_scores = column is not None and source.decisions is None
        is_accepted = column is not None and pairing.is_settled(column)

        what, settle = f"The favourable class is {good!r}.", "--positive"
        opposite = Alternative(f"{other!r} is the good outcome", {"positive": (other,)})
        if has_scores:
            what, settle = f"A high {column!r} is good.", "--higher-is-better or --lower-is-better"
            # Labels that clearly go the same way turn with the scores.
            labels = {"label_positive": (0,)} if is_linked else {}
            opposite = Alternative("a low one is", {"lower_is_better": True, **labels})
        is_shown = self._class_of_label is not None and self._class_of_label == self._named_class
        if column:
            is_shown = (is_linked and bool(wanted)) or (is_accepted and has_scores)
        if not (self._is_stated or is_shown):
            # An amount is as likely to be a price as a wage.
            is_suspect = is_against or source.amounts is not None
            is_suspect = is_suspect or _sounds_reversed(good, other, label or "", column or "")
            others = (opposite,) if self._class_of_label is None else ()
            yield Assumption("outcome", what, settle, alternatives=others, is_suspect=is_suspect)
        if label is None:
            return
        # A model's label follows its class, but a column's need not.
        if column and not (wanted or is_linked):
            what, is_suspect = f"The favourable label is {good!r}.", is_against or sounds_bad(label)
            others = (Alternative("it is the other", {"label_positive": (other,)}),)
            assumed = Assumption("outcome", what, "--label-positive", alternatives=others)
            yield replace(assumed, is_suspect=is_suspect)
        yield from self._vet_labels(label)

        # A table that is too small to tell may still lean against the class of a stated label.
        may_lean = wanted and not column and pairing.roles.table.has_rows
        is_contested = self._is_open or self._named_class == 1 - self.favourable
        where = "the table" if is_against or (agrees < 0 and may_lean and is_contested) else None
        where = where or (self._group_against() if has_scores else None)
        if where and not is_accepted:
            subject = repr(column) if column else f"class {good!r}"
            accept = f", or else pass {as_is([column])}" if column else ""
            sign = (
                f"In {where}, {subject} runs against {label!r}: those whom it favours more often "
                "have an unfavourable label. One of the two seems upside down. Check "
                f"{settle}, and --label-positive{accept}."
            )
            is_meant = self._is_stated and (wanted or not is_against)
            what = f"The outcome and {label!r} are both read the right way up."
            yield Caution(sign) if is_meant else Assumption("outcome", what, settle, sign)

    def _group_against(self) -> str | None:
        """Name a group in which the scores run against the label."""
        rows, merits = self._judged
        for attribute in (group.attribute for group in self.pairing.groups):
            codes, labels = attribute.codes[rows], np.asarray(self.labels)[rows]
            for code, value in enumerate(attribute.values[:_MOST_GROUPS]):
                if _agreement(merits[codes == code], labels[codes == code]) <= -_CLEAR:
                    return f"{attribute.name}={value}"
        return None

    def _vet_labels(self, label: str) -> Iterator[Finding]:
        """Report missing labels. Of several bad ones, one may be another spelling of the good."""
        scan, (rows, merits) = self.pairing.scan, self._judged
        if unknown := int(np.count_nonzero(self.labels == UNKNOWN)):
            count = scan.rows_text(unknown)
            yield Caution(f"The label is missing in {count}, counted in the positive rate only.")
        values, codes = np.array(scan.coded[label].values, object), scan.coded[label].codes[rows]
        good, bad = self._of_value == 1, self._of_value == 0
        if bad.sum() < 2 or not good.any():
            return
        yield Caution(f"The labels {listing(values[bad])} all count as unfavourable.")
        counts = np.bincount(codes, minlength=len(values))
        is_favoured = _upper_half(merits) == bool(self.favourable)
        shares = np.bincount(codes, is_favoured, len(values)) / np.maximum(counts, 1)
        # How much less often each common bad label is favoured than the good one.
        common = bad & (counts >= _LEAST_ROWS)
        gaps = shares[good].max() - shares[common]
        alike = values[common][4 * gaps < gaps.max()] if (gaps > 0.2).any() else []
        wanted = values[good][0]
        twins = [value for value in values[bad] if plain(value or "") == plain(wanted or "")]
        if (suspects := listing(twins or alike)) and not self.pairing.is_settled(label):
            advice = (
                f"The label {suspects} in {label!r} counts as unfavourable, but "
                f"{'is spelt almost as' if twins else 'the model treats its rows like those of'} "
                f"{wanted!r}. Spell them alike if they are one"
            )
            doubt = doubted("outcome", f"The label {suspects} is unfavourable.", advice, label)
            yield replace(doubt, is_refuted=bool(twins))


def _sounds_reversed(good: Value, other: Value, *columns: str) -> bool:
    """Whether names suggest the other class. 1 or "yes" means what its columns are named after."""
    if Spelling().number(good) is not None or str(good).lower() in ("y", "yes"):
        return any(map(sounds_bad, columns))
    return sounds_bad(good) or sounds_good(other)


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
