"""Groups that the user names, as in `--reference sex=Male`."""

from collections.abc import Iterator, Mapping, Sequence

from fairverify._errors import InputError, suggestion
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Value
from fairverify._sources.names import folded
from fairverify._sources.tables.values import Spelling

Values = Mapping[str, Sequence[str]]


def named_references(given: Sequence[str] | Mapping[str, Value], values: Values) -> dict[str, str]:
    """From `sex=Male`, `Male`, `sex=Male,race=White` as `exact` takes it, or a mapping."""
    if isinstance(given, Mapping):
        given = [f"{name}={value_text(value)}" for name, value in given.items()]
    named: dict[str, str] = {}
    for text in given:
        # A value may hold a comma itself.
        for part in [text] if _matches(text, values) else text.split(","):
            name, value = named_group(part.strip(), values, "--reference")
            if named.setdefault(name, value) != value:
                raise InputError(f"--reference names two groups of {name!r}. Give one.")
    return named


def named_group(text: str, values: Values, flag: str) -> tuple[str, str]:
    """Find the one attribute and value that `sex=Male` or `Male` stands for."""
    found = _matches(text, values)
    if len(found) == 1:
        return found[0]
    known = [f"{name}={value}" for name, own in values.items() for value in own]
    problem = "could be more than one group" if found else "is not a group in the table"
    raise InputError(f"{flag} {text!r} {problem}. {suggestion(text, known)}")


def _matches(text: str, values: Values) -> list[tuple[str, str]]:
    """As written if possible, else in another case or spelling."""
    for same in (str.__eq__, _is_alike):
        found = [
            (name, value)
            for name, own in values.items()
            for value in own
            if any(same(asked, value) for asked in _values_asked(text, name))
        ]
        if found:
            return found
    return []


def _values_asked(text: str, attribute: str) -> Iterator[str]:
    yield text
    for at, mark in enumerate(text):
        # Reports speak of a band as `age<40`.
        if mark in "=<>" and folded(text[:at]) == folded(attribute):
            yield text[at:].removeprefix("=").strip()


def _is_alike(asked: str, value: str) -> bool:
    number = Spelling().number(asked)
    return folded(asked) == folded(value) or (
        number is not None and number == Spelling().number(value)
    )
