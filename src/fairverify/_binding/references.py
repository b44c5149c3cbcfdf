"""Groups that the user names, as in `--reference sex=Male`."""

import re
from collections.abc import Mapping, Sequence

from fairverify._errors import InputError, suggestion
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Value
from fairverify._sources.names import folded
from fairverify._sources.tables.values import Spelling

Values = Mapping[str, Sequence[str]]
Given = Sequence[str] | Mapping[str, Value]


def named_references(given: Given, values: Values) -> dict[str, str]:
    """Give each attribute's named value, from `sex=Male`, `Male`, `Male,White` or a mapping."""
    if isinstance(given, Mapping):
        given = [f"{name}={value_text(value)}" for name, value in given.items()]
    split = (_parts(text, values) for text in given)
    parts = [part.strip() for parts in split for part in parts]
    if len(parts) == len(values) > 1:
        # Bare values in the attributes' order are clear even where those share them, as in `0,1`.
        pairs = zip(parts, values.items(), strict=True)
        in_order = [pair for part, item in pairs for pair in _matches(part, dict([item]))[:1]]
        if len(in_order) == len(values):
            return dict(in_order)
    named: dict[str, str] = {}
    for name, value in (named_group(part, values, "--reference") for part in parts):
        if named.setdefault(name, value) != value:
            raise InputError(f"--reference names two groups of {name!r}. Give one.")
    return named


def find_reference(given: Given, groups: Sequence[Mapping[str, str]]) -> int:
    """Give the place of the one compound group that is named."""
    values = {name: [*dict.fromkeys(group[name] for group in groups)] for name in groups[0]}
    named = named_references(given, values)
    if lacking := [name for name in values if name not in named]:
        example = f"{lacking[0]}={values[lacking[0]][0]}"
        raise InputError(f"--reference does not name one group. Add a value such as {example}.")
    return groups.index(named)


def named_group(text: str, values: Values, flag: str) -> tuple[str, str]:
    """Find the one attribute and value that `sex=Male` or `Male` stands for."""
    found = _matches(text, values)
    if len(found) == 1:
        return found[0]
    known = [f"{name}={value}" for name, listed in values.items() for value in listed]
    problem = "could be more than one group" if found else "is not a group in the table"
    raise InputError(f"{flag} {text!r} {problem}. {suggestion(text, known)}")


def _parts(text: str, values: Values) -> list[str]:
    """Split at the commas between groups. A value may hold one itself."""
    pieces = text.split(",")
    for count in range(len(pieces), 0, -1):
        if _matches((first := ",".join(pieces[:count])).strip(), values):
            return [first, *(_parts(",".join(pieces[count:]), values) if pieces[count:] else [])]
    return [text]


def _matches(text: str, values: Values) -> list[tuple[str, str]]:
    """Find the groups that it names: as written if possible, else in another case or spelling."""
    # Reports speak of a band as `age<40`.
    splits = [(text[: mark.start()], text[mark.start() :]) for mark in re.finditer("[=<>]", text)]
    groups = [(name, value) for name, listed in values.items() for value in listed]
    for form in (str, _plain):
        bare = form(text)
        named = {(folded(name), form(rest.removeprefix("=").strip())) for name, rest in splits}
        if found := [(n, v) for n, v in groups if form(v) == bare or (folded(n), form(v)) in named]:
            return found
    return []


def _plain(value: str) -> object:
    number = Spelling().number(value)
    return folded(value) if number is None or number != number else number
