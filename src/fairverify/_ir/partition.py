"""A partition of the input space into boxes, each with the outcome that the model gives there."""

from dataclasses import dataclass, replace

import numpy as np

from fairverify._ir.model import ONE_TREE, Model, Split, Tree

UNFAVOURABLE, FAVOURABLE, OPEN = 0.0, 1.0, 0.5


@dataclass(frozen=True, eq=False)
class Partition:
    """One tree over a model's variables. Each leaf holds `UNFAVOURABLE`, `FAVOURABLE` or `OPEN`."""

    splits: tuple[Split, ...]
    tree: Tree

    def as_tree(self, model: Model, *, open_is_favourable: bool) -> Model:
        """A single tree that favours no more than the model does, or no less."""
        outcome = self.tree.value
        favoured = outcome != UNFAVOURABLE if open_is_favourable else outcome == FAVOURABLE
        second = favoured if model.favourable else ~favoured
        tree = replace(self.tree, value=second.astype(np.float64))
        return replace(model, kind="tree", splits=self.splits, trees=(tree,), scoring=ONE_TREE)
