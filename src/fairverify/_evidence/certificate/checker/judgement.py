"""What follows from the rates: each metric, the verdict, and the comparisons between groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from typing import Any

from fairverify._evidence.certificate.checker.claims import Ends, Span, bound, text

# A part of the report.
Entry = dict[str, Any]
_HALF = Fraction(1, 2)
_GAPS = {
    "equal_opportunity": "true_positive",
    "accuracy_parity": "accuracy",
    "true_negative_parity": "true_negative",
    "balanced_accuracy_parity": "balanced",
    "mistreatment": "errors",
    "predictive_parity": "precision",
}


@dataclass
class Slice:
    """A group's people, or those of them with one label."""

    # The group's place in the report, and its values.
    place: int
    group: Mapping[str, str]
    rate: str
    size: int
    is_small: bool
    weight: int | Fraction
    # The true weight may be up to so many times as large, since it can be irrational.
    slack: Fraction = Fraction(1)


class _Group:
    """A group's three rates, and those that are derived from them."""

    def __init__(self, members: Sequence[tuple[Slice, Span]]) -> None:
        self.whole, self.positive = members[0]
        self.name = self.whole.group
        self.sizes = {part.rate: part.size for part, _ in members}
        rates = {part.rate: span for part, span in members}
        weights = {part.rate: part.weight for part, _ in members}
        true, false = rates.get("true_positive"), rates.get("false_positive")
        yes, no = weights.get("true_positive", 0), weights.get("false_positive", 0)
        negative, missed = (span and (1 - span[1], 1 - span[0]) for span in (false, true))
        right = _mix([(yes, true)])
        wrong = _mix([(no, false)])
        precision = None
        if right and wrong and (right[1] or wrong[1]):
            precision = Fraction(0), Fraction(1)
            if right[0] or wrong[0]:
                precision = right[0] / (right[0] + wrong[1]), right[1] / (right[1] + wrong[0])
        self.spans = {
            "positive": self.positive,
            "true_positive": true,
            "false_positive": false,
            "true_negative": negative,
            "balanced": _mix([(_HALF, true), (_HALF, negative)]),
            "errors": _mix([(1, false), (1, missed)]),
            "accuracy": _average([(yes, true), (no, negative)]),
            "precision": precision,
        }
        for name in ("accuracy", "precision"):
            span = _loosened(self.spans[name], [part for part, _ in members[1:]])
            self.spans[name] = span and (span[0], min(span[1], Fraction(1)))

    def is_compared(self, policy: Entry) -> bool:
        return bool(self.positive) and self.whole.size >= policy["min_group_size"]

    def entry(self, policy: Entry) -> Entry:
        rates = ("positive", "true_positive", "false_positive")
        return {
            "group": self.name,
            "rows": self.whole.size,
            "slice_rows": self.sizes,
            "rates": {rate: bound(self.spans[rate]) for rate in rates},
            "derived": {rate: bound(self.spans[rate]) for rate in ("accuracy", "precision")},
            "compared": self.is_compared(policy),
            "small": self.whole.is_small,
        }


def overall(entries: Iterable[Entry]) -> str:
    found = {entry["verdict"] for entry in entries}
    return "violated" if "violated" in found else "holds" if found == {"holds"} else "undecided"


def basis(entries: Iterable[Entry]) -> str:
    """A verdict is sampled if any of its parts is, unless another is a proved violation."""
    found = {(entry["verdict"], entry["basis"]) for entry in entries}
    is_sampled = any(b == "sampled" for _, b in found) and ("violated", "proved") not in found
    return "sampled" if is_sampled else "proved"


def population_entry(
    slices: Sequence[Slice], spans: Sequence[Span], policy: Entry, claimed: Entry
) -> Entry:
    """Give what the report must say of these rates. Only the reference is taken as `claimed`."""
    groups = _groups(slices, spans)
    metrics = _metrics(groups, policy)
    least = policy["min_slice_size"]
    solid = [span if part.size >= least else None for part, span in zip(slices, spans, strict=True)]
    # No verdict may turn on a label that few of a group have.
    for name, metric in _metrics(_groups(slices, solid), policy).items():
        agrees = metric["verdict"] == metrics[name]["verdict"]
        if not agrees and name not in ("accuracy_parity", "predictive_parity"):
            metrics[name]["verdict"] = "undecided"
    rates = [(g.name, g.positive) for g in groups if g.positive and g.is_compared(policy)]
    entry = {
        "groups": [group.entry(policy) for group in groups],
        "metrics": metrics,
        "most_favoured": _highest(rates),
        "least_favoured": _highest([(name, (-high, -low)) for name, (low, high) in rates]),
        "verdict": overall(metrics[name] for name in policy["metrics"]),
    }
    if "reference" in claimed:
        entry["reference"] = _reference(groups, claimed["reference"]["group"], policy)
    return entry


def with_draws(proved: Entry, drawn: Entry | None) -> Entry:
    """Join a population's entry for its proved bounds with that for its sampled ones."""
    for name, metric in proved["metrics"].items():
        metric["basis"] = "proved"
        if drawn and (sampled := drawn["metrics"][name])["lower"]:
            metric["sampled"] = {end: sampled[end] for end in ("lower", "upper")}
        is_exact = metric["lower"] and metric["lower"] == metric["upper"]
        if drawn and metric["verdict"] == "undecided" and not is_exact:
            metric |= {"verdict": sampled["verdict"], "basis": "sampled"}
    if drawn:
        comparisons = drawn.keys() & {"most_favoured", "least_favoured", "reference"}
        proved["sampled"] = {key: drawn[key] for key in comparisons}
    deciding = [metric for metric in proved["metrics"].values() if metric["decides"]]
    return proved | {"verdict": overall(deciding), "basis": basis(deciding)}


def _groups(slices: Sequence[Slice], spans: Sequence[Span]) -> list[_Group]:
    by_group = groupby(zip(slices, spans, strict=True), lambda pair: pair[0].place)
    return [_Group([*members]) for _, members in by_group]


def _reference(groups: Sequence[_Group], name: Any, policy: Entry) -> Entry:
    (base,) = (group.positive for group in groups if group.name == name)
    ratios = {group: _quotient(group.positive, base) for group in groups if group.name != name}
    compared = [group for group in ratios if group.is_compared(policy)]
    pooled = _average([(group.whole.weight, ratios[group]) for group in compared])
    return {
        "ratios": [{"group": group.name, "ratio": bound(span)} for group, span in ratios.items()],
        "mean": bound(_average([(1, ratios[group]) for group in compared])),
        "others_pooled": bound(_loosened(pooled, [group.whole for group in groups])),
    }


def _metrics(groups: Sequence[_Group], policy: Entry) -> dict[str, Entry]:
    compared = [group for group in groups if group.is_compared(policy)]

    def ends(rate: str) -> tuple[list[Fraction], list[Fraction], list[Ends]]:
        """Give the lower ends, the upper ends, and the outermost pairs from different groups."""
        spans = [span for group in compared if (span := group.spans[rate])]
        lows, highs = [span[0] for span in spans], [span[1] for span in spans]
        lowest = sorted(range(len(spans)), key=lows.__getitem__)[:2]
        highest = sorted(range(len(spans)), key=highs.__getitem__)[-2:]
        return lows, highs, [(lows[i], highs[j]) for i in lowest for j in highest if i != j]

    def gap(rate: str) -> Span:
        lows, highs, pairs = ends(rate)
        if not pairs:
            return None
        return max(max(lows) - min(highs), Fraction(0)), max(high - low for low, high in pairs)

    values: dict[str, Span] = {"statistical_parity": gap("positive"), "disparate_impact": None}
    lows, highs, pairs = ends("positive")
    if pairs and any(lows):
        least = min(low / high for low, high in pairs if high)
        values["disparate_impact"] = least, min(min(highs) / max(lows), Fraction(1))
    if len(groups[0].sizes) > 1:
        true, false = gap("true_positive"), gap("false_positive")
        values |= {name: gap(rate) for name, rate in _GAPS.items()}
        values["average_odds"] = _mix([(_HALF, true), (_HALF, false)])
        larger = true and false and (max(true[0], false[0]), max(true[1], false[1]))
        values["equalized_odds"] = larger
    if "reference_ratio" in policy["metrics"]:
        named = [group for group in compared if group.name.items() <= policy["reference"].items()]
        others = [group.positive for group in compared if group.positive and group not in named]
        worst = (min(low for low, _ in others), min(high for _, high in others)) if others else None
        values["reference_ratio"] = _quotient(worst, named[0].positive if named else None)
    return {name: _metric_entry(name, span, policy) for name, span in values.items()}


def _metric_entry(name: str, span: Span, policy: Entry) -> Entry:
    is_ratio = name in ("disparate_impact", "reference_ratio")
    limit = Fraction(policy["min_ratio" if is_ratio else "max_gap"])
    within = tuple(end >= limit if is_ratio else end <= limit for end in span or ())
    verdicts: dict[object, str] = {(True, True): "holds", (False, False): "violated"}
    return {
        **(bound(span) or {"lower": None, "upper": None}),
        "verdict": verdicts.get(within, "undecided"),
        "limit": text(limit),
        "decides": name in policy["metrics"],
    }


def _highest(rates: Sequence[tuple[Mapping[str, str], Ends]]) -> Mapping[str, str] | None:
    """Name the group whose rate is surely the highest, if there is one."""
    if len(rates) < 2:
        return None
    best, (low, _) = max(rates, key=lambda item: item[1][0])
    return best if all(name is best or high <= low for name, (_, high) in rates) else None


def _quotient(rate: Span, base: Span) -> Span:
    return (rate[0] / base[1], rate[1] / base[0]) if rate and base and base[0] else None


def _mix(terms: Sequence[tuple[Fraction | int, Span]]) -> Span:
    """Add up with weights that are not negative. A term of weight 0 may be undefined."""
    if any(weight and span is None for weight, span in terms):
        return None
    low, high = (sum((w * span[end] for w, span in terms if span), Fraction(0)) for end in (0, 1))
    return low, high


def _average(terms: Sequence[tuple[Fraction | int, Span]]) -> Span:
    total = sum(weight for weight, _ in terms)
    return _mix([(Fraction(weight, total), span) for weight, span in terms]) if total else None


def _loosened(mean: Span, weighed: Sequence[Slice]) -> Span:
    """Widen a mean for the slack in the weights of its slices."""
    factor = max((part.slack for part in weighed), default=1)
    return mean and (mean[0] / factor, mean[1] * factor)
