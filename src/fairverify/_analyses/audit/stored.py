"""What a gate needs of an audit's JSON form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairverify._files import StrPath
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._ir.describe import group_name
from fairverify._metrics.proportions import Proportion, Sample
from fairverify._report.baseline import refusing_malformed, require_schema

_READABLE_SCHEMAS = (1,)


@dataclass(frozen=True)
class StoredGroup:
    is_compared: bool
    # By measure. Amounts have only "positive", for all the group's people.
    rows: Mapping[str, int]
    sample: Sample
    # For amounts: its difference from the reference with higher as better, and the error of that.
    amount: tuple[float, float] | None = None

    def turned(self, *, decisions: bool, labels: bool) -> "StoredGroup":
        """The figures if the other decision, or the other label, or both, were the good one."""
        sample = dict(self.sample)
        if labels:
            swaps = {"true_positive": "false_positive", "false_positive": "true_positive"}
            sample = {swaps.get(name, name): proportion for name, proportion in sample.items()}
        # Precision is about the selected, and nothing is stored about the others.
        if decisions:
            sample.pop("precision", None)
        flips = {"accuracy": decisions != labels, "precision": labels}
        sample = {n: p.complement() if flips.get(n, decisions) else p for n, p in sample.items()}
        amount = self.amount and (-self.amount[0] if decisions else self.amount[0], self.amount[1])
        rows = {name: proportion.rows for name, proportion in sample.items()} or self.rows
        return StoredGroup(self.is_compared, rows, sample, amount)


@dataclass(frozen=True)
class StoredView:
    groups: Mapping[str, StoredGroup]
    reference: str | None = None


@dataclass(frozen=True)
class StoredAudit:
    name: str
    # Audits that differ in one of these measure different things.
    settings: Mapping[str, object]
    views: Mapping[frozenset[str], StoredView]

    @classmethod
    def read(cls, path: StrPath) -> "StoredAudit":
        with refusing_malformed(path, "an audit", "audit") as document:
            return cls.of(Path(path).name, document)

    @classmethod
    def of(cls, name: str, document: Mapping[str, Any]) -> "StoredAudit":
        require_schema(name, document, _READABLE_SCHEMAS)
        selection, estimate = document["selection"], document.get("estimate")
        views = stored_views(document["views"], estimate)
        has_amounts = selection["rule"] == "amounts"
        named = (view.reference for key, view in views.items() if len(key) == 1)
        settings = {
            "attributes": sorted(frozenset().union(*views)),
            "reference": sorted(filter(None, named)),
            "amounts": has_amounts,
            "control": sorted(document.get("controls", ())),
            "estimate": estimate,
            "within": sorted(document["within"]),
            "given": document["given"],
            "weight": document["table"]["weight"],
            "label-positive": document["table"]["label_positive"],
            "positive": document["positive"] if selection["threshold"] is None else None,
            "lower-is-better": (has_amounts or selection["median"])
            and selection["lower_is_better"],
        }
        return cls(name, settings, views)

    def turned(self, **sides: bool) -> "StoredAudit":
        views = {
            key: replace(view, groups={n: g.turned(**sides) for n, g in view.groups.items()})
            for key, view in self.views.items()
        }
        return replace(self, views=views)


def stored_views(views: Sequence[Any], estimate: str | None) -> dict[frozenset[str], StoredView]:
    return {
        frozenset(view["attributes"]): StoredView(
            {_name(entry["group"]): _group(entry, estimate) for entry in view["groups"]},
            _name(view["reference"]) if view["reference_named"] else None,
        )
        for view in views
    }


def _name(group: Mapping[str, str]) -> str:
    return group_name(dict(sorted(group.items())))


def _group(entry: Mapping[str, Any], estimate: str | None) -> StoredGroup:
    if "amount" in entry:
        evidence = entry["amount"] and entry["amount"]["evidence"]
        amount = evidence and (float(evidence["value"]), float(evidence["error"]))
        if amount and not (math.isfinite(sum(amount)) and amount[1] >= 0):
            raise ValueError("no sample gives these figures")
        return StoredGroup(entry["compared"], {"positive": int(entry["rows"])}, {}, amount)
    sample, is_regressed = {}, estimate == "regression"
    for measure, evidence in entry["evidence"].items():
        ends = (entry["rates"] | entry["derived"])[measure]
        value = Bound(parse_fraction(ends["lower"]), parse_fraction(ends["upper"]))
        size, variance = float(evidence["size"]), float(evidence["variance"])
        heaviest = float(evidence.get("heaviest", 0))
        shares = value.lower, value.upper - value.lower, value.upper, heaviest
        is_sound = 0 < size < math.inf and 0 <= variance <= (math.inf if is_regressed else 1)
        if not (is_sound and all(0 <= share <= 1 for share in shares)):
            raise ValueError("no sample gives these figures")
        rows = int(entry["slice_rows"][measure])
        sample[measure] = Proportion(value, rows, size, variance, is_regressed, heaviest)
    return StoredGroup(entry["compared"], {name: p.rows for name, p in sample.items()}, sample)
