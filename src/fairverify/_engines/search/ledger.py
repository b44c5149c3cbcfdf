"""What one stretch of a pass is told to do, and what it finds."""

import numpy as np

from fairverify._jit import Record, as_int, kernel

# Masses are added up as whole numbers of 1 / ONE, so their order does not matter.
ONE = 2**61
FINISHED = -1

LEDGER = np.dtype(
    # The orders. The stretch starts at the box that the path leads to after `depth` cuts, and
    # stays inside the one that it leads to after `floor`.
    [(name, np.int64) for name in ("depth", "floor", "budget", "seed")]
    + [(name, np.float64) for name in ("threshold", "previous", "slack", "sample_rate")]
    # The change in the mass where the event surely happens, where it surely does not, and where it
    # happens in boxes that are closed.
    + [(name, np.int64) for name in ("yes", "no", "closed_yes")]
    # The mass of the boxes that this pass leaves open, and of those that the last one left open.
    + [(name, np.int64) for name in ("open_mass", "inherited")]
    # Work is counted in about the time that one node takes.
    + [(name, np.int64) for name in ("work", "samples", "hits")]
    + [(name, np.float64) for name in ("top_priority", "until_sample")]
)


@kernel
def credit(ledger: Record, mass: float, yes: float, no: float, sign: int) -> None:
    """Add shares of a box's mass, or take them back. `slack` outweighs every rounding error."""
    ledger.yes += sign * int(mass * max(yes - ledger.slack, 0.0) * ONE)
    ledger.no += sign * int(mass * max(no - ledger.slack, 0.0) * ONE)


@kernel
def credit_closed(ledger: Record, mass: float, yes: float) -> None:
    credit(ledger, mass, yes, 1 - yes, as_int(1))
    ledger.closed_yes += int(mass * yes * ONE)
