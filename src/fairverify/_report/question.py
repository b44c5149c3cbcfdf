"""What a stored report was asked, so that a baseline is only compared with its like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairverify._ir.describe import group_name

_INPUTS = ("model", "table", "one_hot", "notes", "warnings")


@dataclass(frozen=True)
class Question:
    # Reports that differ in one of these measure different things.
    settings: Mapping[str, object]
    # Adding or dropping the label only adds or drops metrics, so None matches anything.
    labelling: Mapping[str, str | None]
    # By population, the names of the compared groups.
    compared: Mapping[str, Sequence[str]]
    # Equal where two reports bound the very same numbers. None if that cannot be known.
    inputs: object | None

    @classmethod
    def of(cls, report: Mapping[str, Any]) -> "Question":
        """From a report's JSON form. A malformed one raises what the failing look-up raises."""
        by_population = {name: each["groups"] for name, each in report["populations"].items()}
        groups, *_ = by_population.values()
        attributes = sorted(report["sensitive"])
        settings = {
            "sensitive": attributes,
            **{f"bands of {name}": _bands(name, groups) for name in attributes},
            "positive": report["positive"],
            "pooled": report["pooled"],
            "weight": report["table"]["weight"],
            "min-group-size": report["policy"]["min_group_size"],
        }
        compared = {
            name: [group_name({n: g["group"][n] for n in attributes}) for g in own if g["compared"]]
            for name, own in by_population.items()
        }
        slices = [(group["group"], group["slice_rows"]) for group in groups]
        hashed = report["model"]["sha256"] and report["table"]["sha256"]
        inputs = [slices, *(report[key] for key in _INPUTS)] if hashed else None
        table = report["table"]
        labelling = {"label": table["label"], "label-positive": table.get("label_positive")}
        return cls(settings, labelling, compared, inputs)

    def differences(self, other: "Question") -> list[tuple[str, object, object]]:
        """Each setting that differs, with this question's value and the other's."""
        pairs = [(key, value, other.settings.get(key)) for key, value in self.settings.items()]
        labels = [(key, value, other.labelling[key]) for key, value in self.labelling.items()]
        pairs += [pair for pair in labels if None not in pair]
        return [pair for pair in pairs if pair[1] != pair[2]]

    def groups_lost_in(self, other: "Question") -> tuple[str, ...]:
        kept = {name: set(groups) for name, groups in other.compared.items()}
        lost = (g for name in kept for g in self.compared.get(name, ()) if g not in kept[name])
        return tuple(dict.fromkeys(lost))


def _bands(attribute: str, groups: Sequence[Mapping[str, Any]]) -> list[str] | None:
    """Plain values may come and go with the table, but bands are the user's choice."""
    values = list(dict.fromkeys(group["group"][attribute] for group in groups))
    return values if values[0].startswith("<") and values[-1] == f">={_top(values)}" else None


def _top(values: Sequence[str]) -> str:
    """The upper edge of the last band but one."""
    return values[-2].rpartition("<")[2] if len(values) > 1 else ""
