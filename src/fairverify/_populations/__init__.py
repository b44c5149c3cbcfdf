"""Populations: one module and one registry line each."""

from fairverify._populations.base import Population
from fairverify._populations.independent import Independent
from fairverify._populations.network import ChowLiuNetwork
from fairverify._populations.observed import Observed
from fairverify._populations.per_split import PerSplit

POPULATIONS: dict[str, type[Population]] = {
    Independent.name: Independent,
    Observed.name: Observed,
    PerSplit.name: PerSplit,
    ChowLiuNetwork.name: ChowLiuNetwork,
}
