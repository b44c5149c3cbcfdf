"""Individual discrimination: prove it absent, or find it and measure it."""

from typing import TYPE_CHECKING

from fairverify._individual.options import IndividualOptions

if TYPE_CHECKING:
    from fairverify._binding.load import Loaded
    from fairverify._individual.result import IndividualResult


def analyse(
    loaded: "Loaded", options: IndividualOptions, started: float | None = None
) -> "IndividualResult":
    """`options` holds those given to `load`. The time limit runs from `started`, or from now."""
    # Imported here so that the CLI can read the options without loading z3.
    from fairverify._individual.run import run

    return run(loaded, options, started)
