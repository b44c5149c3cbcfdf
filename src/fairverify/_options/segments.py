"""The options of `segments`."""

from dataclasses import dataclass

from fairverify._options.kinds import NAMES, count
from fairverify._options.shared import in_output, in_search


@dataclass(frozen=True)
class SegmentsSettings:
    by: tuple[str, ...] = in_search(
        NAMES, "COLUMN", "Make segments of this column. Repeatable. Default: every other one.", ()
    )
    depth: int = in_search(count(1, 8), "N", "The most conditions. Default: {default}.", 3)
    bins: int = in_search(count(2, 100), "N", "Quantile bins of a number. Default: {default}.", 8)
    show: int = in_output(count(1, 100), "N", "The most segments to list. Default: {default}.", 10)
