"""What a format's reader finds, and how it becomes a `Reading`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fairverify._ir.arrays import Bools
from fairverify._ir.model import Kind, Scoring
from fairverify._ir.variables import Value
from fairverify._readers.assemble import assemble
from fairverify._readers.features import Feature
from fairverify._readers.raw_tree import RawTree
from fairverify._readers.reading import Live, Reading


@dataclass(frozen=True, eq=False)
class Draft:
    """Trees over features, not yet traced back to raw columns."""

    features: Sequence[Feature]
    trees: Sequence[RawTree]
    scoring: Scoring
    description: str
    classes: tuple[Value, Value]
    kind: Kind = "ensemble"
    takes_infinite: bool = False
    notes: Sequence[str] = ()
    # As in `Live`.
    category_typed: Mapping[str, str | None] = field(default_factory=dict)
    # As in `Reading`.
    known_codes: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def reading(self, inputs: tuple[str, ...], unused: Sequence[Feature] = ()) -> Reading:
        model = assemble(
            self.features,
            self.trees,
            self.scoring,
            kind=self.kind,
            description=self.description,
            classes=self.classes,
            takes_infinite=self.takes_infinite,
            notes=self.notes,
            unused=unused,
        )
        return Reading(model, inputs, known_codes=self.known_codes)

    def live_reading(
        self,
        inputs: tuple[str, ...],
        labels: tuple[str, ...] | None,
        estimator: Any,
        decide: Callable[[Any], Bools],
        unused: Sequence[Feature] = (),
        short_types: Mapping[str, str] | None = None,
    ) -> Reading:
        features: dict[str, list[Feature]] = defaultdict(list)
        for feature in (*self.features, *unused):
            features[feature.column].append(feature)
        labels = labels or (inputs if self.category_typed else None)
        live = Live(decide, dict(features), labels, self.category_typed, short_types or {})
        return replace(self.reading(inputs, unused), estimator=estimator, live=live)
