"""What follows from the rates: each metric, the verdict, and the comparisons between groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from fairverify._evidence.certificate.checker.claims import Span, bound, text

_HALF = Fraction(1, 2)
_SMALL_GROUP = 30
_COMPARISONS = ("most_favoured", "least_favoured", "reference")
_GAPS = {
    "statistical_parity": "positive",
    "equal_opportunity": "true_positive",
    "accuracy_parity": "accuracy",
    "true_negative_parity": "true_negative",
    "balanced_accuracy_parity": "balanced",
    "mistreatment": "errors",
    "predictive_parity": "precision",
}


@dataclass
class Group:
    name: dict[str, str]
    # By rate.
    sizes: dict[str, int]
    weights: Mapping[str, int | Fraction]
    spans: dict[str, Span]
    # In a population file: bounds on each slice's probability, whose lower end is its weight.
    shares: Mapping[Any, tuple[Fraction, Fraction]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        true, false = (self.spans.setdefault(r, None) for r in ("true_positive", "false_positive"))
        yes, no = (self.weights.get(rate, 0) for rate in ("true_positive", "false_positive"))
        negative, missed = (span and (1 - span[1], 1 - span[0]) for span in (false, true))
        right, wrong = _mix([(yes, true)]), _mix([(no, false)])
        precision = None
        if right and wrong and (right[1] or wrong[1]):
            precision = Fraction(0), Fraction(1)
            if right[0] or wrong[0]:
                precision = right[0] / (right[0] + wrong[1]), right[1] / (right[1] + wrong[0])
        self.spans |= {
            "true_negative": negative,
            "balanced": _mix([(_HALF, true), (_HALF, negative)]),
            "errors": _mix([(1, false), (1, missed)]),
            "accuracy": _average([(yes, true), (no, negative)]),
            "precision": precision,
        }
        shares = [share for rate, share in self.shares.items() if rate != "positive"]
        for name in ("accuracy", "precision"):
            span = _loosened(self.spans[name], shares)
            self.spans[name] = span and (span[0], min(span[1], Fraction(1)))


def overall(verdicts: Iterable[str]) -> str:
    found = set(verdicts)
    return "violated" if "violated" in found else "holds" if found == {"holds"} else "undecided"


def basis(entries: Iterable[Mapping[str, Any]]) -> str:
    """A verdict is sampled if any of its parts is, unless another is a proved violation."""
    found = {(entry["verdict"], entry["basis"]) for entry in entries}
    is_sampled = any(own == "sampled" for _, own in found) and ("violated", "proved") not in found
    return "sampled" if is_sampled else "proved"


def with_draws(proved: dict[str, Any], drawn: dict[str, Any] | None) -> dict[str, Any]:
    """A population's entry, from that for its proved bounds and that for its sampled ones."""
    metrics = {name: {**metric, "basis": "proved"} for name, metric in proved["metrics"].items()}
    entry = {**proved, "metrics": metrics}
    if drawn:
        entry["sampled"] = {key: drawn[key] for key in _COMPARISONS if key in drawn}
        for name, metric in metrics.items():
            sampled = drawn["metrics"][name]
            if sampled["lower"]:
                metric["sampled"] = {end: sampled[end] for end in ("lower", "upper")}
            if metric["verdict"] == "undecided" and not (
                metric["lower"] and metric["lower"] == metric["upper"]
            ):
                metric |= {"verdict": sampled["verdict"], "basis": "sampled"}
    deciding = [metric for metric in metrics.values() if metric["decides"]]
    return entry | {"verdict": overall(m["verdict"] for m in deciding), "basis": basis(deciding)}


def population_entry(groups: Sequence[Group], policy: Mapping[str, Any]) -> dict[str, Any]:
    """What the report must say of one population."""
    compared = _compared(groups, policy)
    values = _metric_values(compared, labelled=len(groups[0].sizes) > 1)
    if "reference_ratio" in policy["metrics"]:
        values["reference_ratio"] = _reference_ratio(compared, policy["reference"])
    metrics = {name: _metric_entry(name, span, policy) for name, span in values.items()}
    # Reports without this key let a label slice of any size decide.
    solid = [_without_thin(group, policy.get("min_slice_size", 0)) for group in compared]
    for name, span in _metric_values(solid, labelled=len(groups[0].sizes) > 1).items():
        agrees = _metric_entry(name, span, policy)["verdict"] == metrics[name]["verdict"]
        if not agrees and name not in ("accuracy_parity", "predictive_parity"):
            metrics[name]["verdict"] = "undecided"
    rates = [(group.name, span) for group in compared if (span := group.spans["positive"])]
    return {
        "groups": [
            {
                "group": group.name,
                "rows": group.sizes["positive"],
                "slice_rows": group.sizes,
                "rates": _bounds(group, "positive", "true_positive", "false_positive"),
                "derived": _bounds(group, "accuracy", "precision"),
                "compared": bool(_compared([group], policy)),
                "small": not group.shares and group.sizes["positive"] < _SMALL_GROUP,
            }
            for group in groups
        ],
        "metrics": metrics,
        "most_favoured": _highest(rates),
        "least_favoured": _highest([(name, (-high, -low)) for name, (low, high) in rates]),
        "verdict": overall(metrics[name]["verdict"] for name in policy["metrics"]),
    }


def reference_entry(
    groups: Sequence[Group], name: Any, policy: Mapping[str, Any]
) -> dict[str, Any]:
    (base,) = (group.spans["positive"] for group in groups if group.name == name)
    others = [group for group in groups if group.name != name]

    def ratio(group: Group) -> Span:
        rate = group.spans["positive"]
        return (rate[0] / base[1], rate[1] / base[0]) if rate and base and base[0] else None

    compared = _compared(others, policy)
    pooled = _average([(group.weights["positive"], ratio(group)) for group in compared])
    shares = [group.shares["positive"] for group in groups if group.shares]
    return {
        "ratios": [{"group": group.name, "ratio": bound(ratio(group))} for group in others],
        "mean": bound(_average([(1, ratio(group)) for group in compared])),
        "others_pooled": bound(_loosened(pooled, shares)),
    }


def _compared(groups: Sequence[Group], policy: Mapping[str, Any]) -> list[Group]:
    least = policy["min_group_size"]
    return [g for g in groups if g.spans["positive"] and g.sizes["positive"] >= least]


def _without_thin(group: Group, least: int) -> Group:
    spans = {
        rate: group.spans[rate] if size >= least else None for rate, size in group.sizes.items()
    }
    return Group(group.name, group.sizes, group.weights, spans)


def _metric_values(groups: Sequence[Group], *, labelled: bool) -> dict[str, Span]:
    def gap(rate: str) -> Span:
        lows, highs, pairs = _ends(groups, rate)
        if not pairs:
            return None
        return max(max(lows) - min(highs), Fraction(0)), max(high - low for low, high in pairs)

    values: dict[str, Span] = {"statistical_parity": gap("positive"), "disparate_impact": None}
    lows, highs, pairs = _ends(groups, "positive")
    if pairs and any(lows):
        least = min(low / high for low, high in pairs if high)
        values["disparate_impact"] = least, min(min(highs) / max(lows), Fraction(1))
    if labelled:
        true, false = gap("true_positive"), gap("false_positive")
        values |= {name: gap(rate) for name, rate in _GAPS.items()}
        values["average_odds"] = _mix([(_HALF, true), (_HALF, false)])
        values["equalized_odds"] = (
            true and false and (max(true[0], false[0]), max(true[1], false[1]))
        )
    return values


def _reference_ratio(groups: Sequence[Group], reference: Mapping[str, str]) -> Span:
    rates = [(g.name.items() <= reference.items(), s) for g in groups if (s := g.spans["positive"])]
    base = next((span for is_reference, span in rates if is_reference), None)
    others = [span for is_reference, span in rates if not is_reference]
    if not (others and base and base[0]):
        return None
    return min(low for low, _ in others) / base[1], min(high for _, high in others) / base[0]


def _ends(groups: Sequence[Group], rate: str) -> tuple[list[Fraction], list[Fraction], list[Any]]:
    """The lower ends, the upper ends, and the outermost pairs of them from different groups."""
    spans = [span for group in groups if (span := group.spans[rate])]
    lows, highs = [span[0] for span in spans], [span[1] for span in spans]
    lowest = sorted(range(len(spans)), key=lows.__getitem__)[:2]
    highest = sorted(range(len(spans)), key=highs.__getitem__)[-2:]
    return lows, highs, [(lows[i], highs[j]) for i in lowest for j in highest if i != j]


def _metric_entry(name: str, span: Span, policy: Mapping[str, Any]) -> dict[str, Any]:
    is_ratio = name in ("disparate_impact", "reference_ratio")
    limit = Fraction(policy["min_ratio" if is_ratio else "max_gap"])
    within = {end >= limit if is_ratio else end <= limit for end in span or ()}
    return {
        **(bound(span) or {"lower": None, "upper": None}),
        "verdict": "holds"
        if within == {True}
        else "violated"
        if within == {False}
        else "undecided",
        "limit": text(limit),
        "decides": name in policy["metrics"],
    }


def _highest(rates: Sequence[tuple[dict[str, str], tuple[Fraction, Fraction]]]) -> Any:
    if len(rates) < 2:
        return None
    best, (low, _) = max(rates, key=lambda item: item[1][0])
    return best if all(name is best or high <= low for name, (_, high) in rates) else None


def _bounds(group: Group, *rates: str) -> dict[str, Any]:
    return {rate: bound(group.spans[rate]) for rate in rates}


def _mix(terms: Sequence[tuple[Fraction | int, Span]]) -> Span:
    """A sum with weights that are not negative. A term of weight 0 may be undefined."""
    if any(weight and span is None for weight, span in terms):
        return None
    low, high = (sum((w * span[end] for w, span in terms if span), Fraction(0)) for end in (0, 1))
    return low, high


def _loosened(mean: Span, weights: Sequence[tuple[Fraction, Fraction]]) -> Span:
    """A mean that was taken with the lower ends of its weights."""
    factor = max((high / low for low, high in weights if low), default=1)
    return mean and (mean[0] / factor, mean[1] * factor)


def _average(terms: Sequence[tuple[Fraction | int, Span]]) -> Span:
    total = sum(weight for weight, _ in terms)
    return _mix([(Fraction(weight, total), span) for weight, span in terms]) if total else None
