"""Dummies whose names were cleaned, since boosters refuse characters such as `<` and `[`."""

import re
from collections.abc import Iterable, Mapping

from fairverify._assumptions import Assumption
from fairverify._binding.schema import ReadingNotes
from fairverify._errors import InputError, listing
from fairverify._ir.variables import Value
from fairverify._sources.names import folded, skeleton
from fairverify._sources.source import grouped

# Cleaning may spell these out, as in `lt45k` for `<45k`.
_SYMBOL = re.compile(r"[<>=+%&]")


def restored_levels(
    column: str, dummies: Mapping[str, str], values: Iterable[Value | None], notes: ReadingNotes
) -> dict[str, str]:
    """Pair the levels that match no value with the values that match no level.

    `dummies` has the input of each such level. The result has the value for each that was cleaned.
    """
    texts = {str(value) for value in values if value is not None}
    restored: dict[str, str] = {}
    for key in (_blanked, _letters):
        levels = grouped(key, sorted(dummies.keys() - restored.keys()))
        for shared, own in grouped(key, sorted(texts.difference(restored.values()))).items():
            fitting = [level for level in levels[shared] if any(_may_give(t, level) for t in own)]
            if shared and fitting:
                if len(own) + len(levels[shared]) > 2:
                    raise _unclear(column, [dummies[level] for level in fitting], own)
                restored[fitting[0]] = own[0]
    for text in sorted(filter(_SYMBOL.search, texts.difference(restored.values()))):
        left = (level for level in dummies if level not in restored and not _marks(level))
        if near := [dummies[level] for level in left if skeleton(text) in skeleton(level)]:
            raise _unclear(column, near, [text])
    if restored:
        pairs = ", ".join(f"{dummies[level]!r} for {text!r}" for level, text in restored.items())
        what = f"The dummies of {column!r} have cleaned names: {pairs}."
        notes.guesses.append(Assumption("inputs", what, "adding the dummies to the table"))
    return restored


def _blanked(text: str) -> str:
    """This keeps `<=50K` and `>50K` apart, where each character was replaced by one."""
    return re.sub(r"\W", "_", folded(text))


def _letters(text: str) -> str:
    """Empty for a number, which has no letters: -1 is not 1, and 1.5 is not 15."""
    return "" if re.fullmatch(r"-?[\d.]+", text) else skeleton(text)


def _may_give(text: str, level: str) -> bool:
    """Cleaning takes marks away and may lower the case. Anything else is another value."""
    is_same_case = re.sub(r"[\W_]", "", text) == re.sub(r"[\W_]", "", level)
    return _marks(level) <= _marks(text) and (is_same_case or level.islower())


def _marks(text: str) -> set[str]:
    return set(re.findall(r"[^\w\s]", text))


def _unclear(column: str, inputs: list[str], values: list[str]) -> InputError:
    return InputError(
        f"The model's input {listing(inputs)} looks like a dummy of {column!r} with a cleaned "
        f"name, but it is not clear whether it stands for {listing(values)}. Add the dummies to "
        "the table, under the model's names."
    )
