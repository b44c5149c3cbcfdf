"""Giving every column a name of its own."""

from collections.abc import Iterable, Sequence

from fairverify._errors import InputError
from fairverify._limits import MAX_COLUMNS


class ColumnNames:
    """Empty and repeated names are replaced as pandas does it, so its models still match."""

    def __init__(self, written: Iterable[object], table_name: str) -> None:
        texts = [str(name) for name in written]
        check_width(len(texts), table_name)
        self._table_name = table_name
        # For each repeated name, what its later columns are called.
        self._repeats: dict[str, list[str]] = {}
        taken, names = set(texts), []
        for at, text in enumerate(texts):
            name = stem = text or f"Unnamed: {at}"
            if stem in self._repeats or (not text and stem in taken):
                repeats = self._repeats.setdefault(stem, [])
                name = _free_name(stem, len(repeats) + 1, taken)
                repeats.append(name)
            self._repeats.setdefault(stem, [])
            taken.add(name)
            names.append(name)
        self.names = tuple(names)
        self.position = {name: at for at, name in enumerate(names)}
        self.unnamed = frozenset(
            name for name in names if name.startswith(("Unnamed: ", "__index_level_"))
        )

    def refuse_repeated(self, wanted: Sequence[str]) -> None:
        """Stop a name from silently standing for the first of several columns."""
        asked = set(wanted)
        for name in wanted:
            repeats = self._repeats.get(name)
            if repeats and name not in self.unnamed and asked.isdisjoint(repeats):
                raise InputError(
                    f"There are {len(repeats) + 1} columns named {name!r} in {self._table_name}. "
                    "Rename or remove all but one."
                )


def check_width(width: int, table_name: str) -> None:
    if not width:
        raise InputError(f"There are no columns in {table_name}. Give a table with named columns.")
    if width > MAX_COLUMNS:
        raise InputError(
            f"There are {width:,} columns in {table_name}, and the limit is {MAX_COLUMNS:,}. "
            "Keep only the columns that the model and the options name."
        )


def no_rows(table_name: str) -> InputError:
    return InputError(f"There are no rows in {table_name}. Give a table with at least one row.")


def _free_name(stem: str, count: int, taken: set[str]) -> str:
    while f"{stem}.{count}" in taken:
        count += 1
    return f"{stem}.{count}"
