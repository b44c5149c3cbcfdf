"""The paper's claims, and the test that each is put to.

The paper states most of them in words. No test of a claim about its Table 2 or 3 may be so strict
that the published table fails it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from paper_repro import evidence
from paper_repro.evidence import LEAST_ROWS, Finding
from paper_repro.published import NOTABLE
from paper_repro.results import Results


@dataclass(frozen=True)
class Claim:
    section: str
    statement: str
    test: str
    outcome: str
    evidence: str


def judge(results: Results) -> list[Claim]:
    """A claim held if all of its checks pass, and held partly if at least half do."""
    claims = []
    for section, statement, test, examine in _CLAIMS:
        found, words = examine(results)
        checks = list(found)
        short_of_all = "partly" if 2 * sum(checks) >= len(checks) else "not held"
        outcome = "held" if all(checks) else short_of_all
        claims.append(Claim(section, statement, test, outcome if checks else "not tested", words))
    return claims


_CLAIMS: tuple[tuple[str, str, str, Callable[[Results], Finding]], ...] = (
    (
        "2.2",
        "A forest's rules reach the published fidelity.",
        "Each published fidelity of an unmitigated forest is reached on the test rows.",
        evidence.fidelity,
    ),
    (
        "2.2",
        "The rules are close enough to stand in for the forest's fairness.",
        f"Each forest figure of Table 2 is within {NOTABLE} of the forest's own. The paper "
        "allows some error and names no limit, so this is the one it uses between tools.",
        evidence.stand_in,
    ),
    (
        "2.3",
        "For direct discrimination, both algorithms give the same result.",
        "In each fast row of Table 3, the metrics equal those of a pooled traversal.",
        evidence.same_result,
    ),
    (
        "3.1",
        "The data sets have the sizes in Table 1.",
        "The rows and both feature counts are equal. Numbers of groups are not scored.",
        evidence.counts,
    ),
    (
        "3.2",
        "Augmentation is more effective and steadier than re-calibration.",
        "For trees, and for forests: it gives the lower figure in most cases; it improves on "
        "the original more often.",
        evidence.augmentation,
    ),
    (
        "3.2",
        "Our variant of that claim: the same holds if only direct use counts.",
        "For trees, and for forests: its mean pooled SP is below re-calibration's; and below "
        "the original's.",
        evidence.augmentation_pooled,
    ),
    (
        "3.2",
        "Augmentation's advantage is clearer for trees than forests.",
        "Its mean metric over re-calibration's is below 1 for trees, and below that for forests.",
        evidence.clearer_for_trees,
    ),
    (
        "3.2",
        "Re-calibration can add bias.",
        "For some data set and attribute, it raises most of the tree's four metrics.",
        evidence.added_bias,
    ),
    (
        "3.2",
        "The paper's example of that: marital status in Bank.",
        "Each of the tree's four metrics rises.",
        evidence.bank_marital,
    ),
    (
        "3.2",
        "For trees, the mitigations work better on two groups than on more.",
        "In each data set with sex and race, the four metrics' sum falls for sex, and by a "
        "larger share than for race, on average over both mitigations.",
        evidence.two_groups,
    ),
    (
        "3.2",
        "For forests, the mitigations hardly improve E.Opp and E.Odds.",
        "Each mitigation improves at most half of these figures.",
        evidence.forest_odds,
    ),
    (
        "3.3",
        "In COMPAS, women in age band 1 are a disadvantaged group.",
        f"Theirs is the lowest positive rate among groups of {LEAST_ROWS} rows or more. Our "
        "bands are numbered from 0; the paper does not give its own.",
        evidence.lowest_group,
    ),
    (
        "3.3",
        "The metrics grow as sensitive attributes are added.",
        "Each added attribute in Figure 6 raises each mean metric, unless that is at its limit "
        "of 1.",
        evidence.more_attributes,
    ),
    (
        "3.4",
        "The results are very close to Justicia's.",
        f"For each algorithm, at least as many figures are within {NOTABLE} of Justicia's as in "
        "the paper's own Table 3.",
        evidence.near_justicia,
    ),
    (
        "3.4",
        "On large trees the method is faster than Justicia.",
        "None.",
        evidence.scales,
    ),
)
