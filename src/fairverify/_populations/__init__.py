"""Populations: one module and one registry entry each."""

from fairverify._options.shared import DECLARED
from fairverify._populations.base import Independent, Observed, PerSplit, TablePopulation
from fairverify._populations.network import ChowLiuNetwork

POPULATIONS: dict[str, type[TablePopulation]] = {
    kind.name: kind for kind in (Independent, Observed, PerSplit, ChowLiuNetwork)
}
MEANINGS = {
    **{name: population.meaning for name, population in POPULATIONS.items()},
    DECLARED: "each variable drawn as the population file says",
}
