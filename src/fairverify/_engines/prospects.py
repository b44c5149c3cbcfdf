"""Whether a search is worth starting, judged without loading or compiling it."""

import math
from collections.abc import Sequence

import numpy as np

from fairverify._ir.distributions import Counts, Network, Product
from fairverify._ir.model import Model
from fairverify._models.prediction.rows import node_count

# A model this small costs little to try, whatever it reads.
_FEW_NODES = 3_000
# Fitted to boosters and forests of 10**3 to 10**6 nodes: a search decides little in seconds once
# the bits of a typical input, plus this weight times the bits of the number of nodes, pass this.
_NODE_WEIGHT, _MOST_BITS = 3, 80
_MOST_LOOKED_AT = 8


def proof_may_be_near(model: Model, distributions: Sequence[Product | Network]) -> bool:
    nodes = node_count(model)
    if nodes <= _FEW_NODES:
        return True
    some = distributions[:: math.ceil(len(distributions) / _MOST_LOOKED_AT)]
    bits = max(_bits(model, each) for each in some)
    return bits + _NODE_WEIGHT * math.log2(nodes) <= _MOST_BITS


def _bits(model: Model, distribution: Product | Network) -> float:
    """About the entropy of the cells that the model tests."""
    network = distribution.as_network() if isinstance(distribution, Product) else distribution
    return sum(float(np.mean([*map(_entropy, network.tables[at])])) for at in model.tested)


def _entropy(counts: Counts) -> float:
    total = sum(counts)
    return sum(count / total * (math.log2(total) - math.log2(count)) for count in counts if count)
