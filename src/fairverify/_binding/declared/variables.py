"""A population file's variables as they are written, and what their names mean."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist

import numpy as np

from fairverify._errors import InputError, suggestion
from fairverify._ir.arrays import Floats
from fairverify._ir.conditions import Formula, named_columns
from fairverify._ir.declared import Bins, Extreme, Law, Points
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._sources.names import folded, is_dummy_of, name_hint, prefixes, skeleton
from fairverify._sources.tables.values import Spelling

QUANTILES = 250
_SHARES = (np.arange(QUANTILES) + 0.5) / QUANTILES
# About the logarithm of the largest float.
LARGEST_LOG = 700


@dataclass(frozen=True, eq=False, repr=False)
class FileVariable:
    name: str
    # Conditions and operands refer to variables by their place in the file.
    cases: tuple[tuple[Formula, Law], ...]
    # The listed values in order, each under its point on the line.
    levels: dict[Fraction, Value]
    # Whether it can take values beyond those.
    is_continuous: bool
    may_be_missing: bool
    # Those of which it is the largest or smallest, in any case.
    operands: tuple["FileVariable", ...]

    @cached_property
    def is_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels.values())

    @cached_property
    def parents(self) -> list[int]:
        found = set()
        for when, law in self.cases:
            found |= named_columns(when).union(law.operands if isinstance(law, Extreme) else ())
        return sorted(found)

    @cached_property
    def typical(self) -> Floats:
        """Some numbers from across the range of each case."""
        return np.unique(np.concatenate([*map(_typical, self._laws)]))

    @cached_property
    def quantiles(self) -> Floats:
        """`QUANTILES` numbers that repeat as the likely ones do, with all cases weighed alike."""
        values = np.sort(np.concatenate([*map(_quantiles, self._laws)]))
        return values[(_SHARES * len(values)).astype(np.intp)]

    @property
    def _laws(self) -> list[Law]:
        pending = [self]
        for each in pending:
            pending += [operand for operand in each.operands if operand not in pending]
        return [law for each in pending for _, law in each.cases]


def _quantiles(law: Law) -> Floats:
    if not isinstance(law, Points):
        return _typical(law)
    below = np.cumsum([*map(float, law.weights)])
    values: Floats = np.array(law.points, np.float64)[below.searchsorted(_SHARES * below[-1])]
    return values


def _typical(law: Law) -> Floats:
    if isinstance(law, Extreme):
        return np.array([] if law.number is None else [float(law.number)])
    if isinstance(law, Points):
        return np.array([p for p, w in zip(law.points, law.weights, strict=True) if w], np.float64)
    if isinstance(law, Bins):
        return np.interp(
            _SHARES, np.cumsum([0, *map(float, law.weights)]), [*map(float, law.edges)]
        )
    values = np.array([*map(NormalDist(float(law.mean), math.sqrt(law.variance)).inv_cdf, _SHARES)])
    return np.exp(np.minimum(values, LARGEST_LOG)) if law.is_log else values


@dataclass
class Variables:
    """The scope of conditions. While a file is read, it holds only the variables so far."""

    file: str
    # Every name in the file.
    names: Sequence[str]
    written: list[FileVariable] = field(default_factory=list)
    is_real = True

    def __getitem__(self, index: int) -> FileVariable:
        return self.written[index]

    def index(self, name: str) -> int | None:
        """By the exact name, or else the only one that differs by case or spaces."""
        if name in self._exact:
            return self._exact[name]
        alike = self._loose.get(folded(name), [])
        return alike[0] if len(alike) == 1 else None

    def input_index(self, name: str) -> int | None:
        """As `index`, but a model may also know a variable by its cleaned name."""
        index, cleaned = self.index(name), self._cleaned.get(skeleton(name), [])
        if index is None and len(cleaned) == 1 and not is_dummy_of(name, self.names[cleaned[0]]):
            return cleaned[0]
        return index

    def needed(self, name: str, role: str) -> int:
        if (index := self.index(name)) is None:
            raise InputError(
                f"The {role} variable {name!r} is not in {self.file!r}. "
                + suggestion(name, self.names)
            )
        return index

    def find(self, name: str) -> tuple[int, int | None] | None:
        """The variable that a name means, with a level if the name is that level's 0/1 dummy."""
        if (index := self.index(name)) is not None:
            return index, None
        for prefix, level in prefixes(name):
            index = self.index(prefix)
            if index is not None and index < len(self.written) and self[index].is_text:
                cell = self.category(level, list(self[index].levels.values()))
                if cell is not None:
                    return index, cell
        return None

    def require(self, name: str, flag: str) -> tuple[int, int | None]:
        if (found := self.find(name)) is None:
            hint = name_hint(name, self.names)
            raise InputError(f"{flag} names {name!r}, which is not a variable. {hint}")
        if found[0] >= len(self.written):
            raise InputError(
                f"{flag} names {name!r}, which is not drawn before this variable. Variables are "
                "drawn in the order of the file."
            )
        return found

    def variable(self, column: int) -> Variable:
        own = self[column]
        levels = tuple(own.levels.values()) if own.is_text else None
        return Numeric(own.name, ()) if levels is None else Categorical(own.name, levels)

    def category(self, text: str, levels: Sequence[Value]) -> int | None:
        return Spelling().match([text], levels)[0]

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        return self._grouped(folded)

    @cached_property
    def _cleaned(self) -> dict[str, list[int]]:
        return self._grouped(lambda name: skeleton(name) if re.search(r"\W", name) else "")

    def _grouped(self, key: Callable[[str], str]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            found.setdefault(key(name), []).append(index)
        return {text: indices for text, indices in found.items() if text}
