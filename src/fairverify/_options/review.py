"""The options of `review`."""

# ruff: noqa: RUF009

from dataclasses import dataclass

from fairverify._options.commands import SegmentsSettings
from fairverify._options.kinds import REPAIRED_MODEL, PathLike, option, some_of

PARTS = ("audit", "exact", "individual", "segments", "proxies", "repair")


@dataclass(frozen=True)
class ReviewSettings(SegmentsSettings):
    skip: tuple[str, ...] = option(
        some_of(PARTS), "PART", "Leave this part out of the review and its verdict. Repeatable.", ()
    )
    out: PathLike | None = option(REPAIRED_MODEL, "FILE", "Write the repaired model, if any.")
