"""The certified anytime search for ensembles. Importing it loads numba."""

from fairverify._engines.search.driver import bound_rates
from fairverify._engines.search.partitioning import partition_space
from fairverify._engines.search.variants import bound_disagreement

__all__ = ["bound_disagreement", "bound_rates", "partition_space"]
