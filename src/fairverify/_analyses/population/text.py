"""The text of a population file and of its conditions."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fairverify._analyses.population.columns import Listed
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Value
from fairverify._sources.conditions import quoted, quoted_name

_LINE = 96


def literal(value: Value | None) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return "nan" if value is None else value_text(value).lower()


def keys(record: Mapping[str, Any]) -> list[str]:
    """The lines at the top of a file. An empty list says something only of `sensitive`."""
    return [f"{key} = {_toml(own)}" for key, own in record.items() if own or key == "sensitive"]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{literal(key)} = {literal(value[key])}' for key in value)} }}"
    return f"[{', '.join(map(literal, value))}]" if isinstance(value, list) else literal(value)


def case(name: str, conditions: Sequence[str], lines: Sequence[str]) -> str:
    key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else literal(name)
    when = [f"when = {literal(' and '.join(conditions))}"] if conditions else []
    return "\n".join([f"[[variables.{key}]]", *when, *lines])


def counted_values(values: Sequence[Value | None], counts: Sequence[int]) -> list[str]:
    """The two lists break at the same places, so that each count stands like its value."""
    if len(values) == 1:
        return [f"value = {literal(values[0])}"]
    texts = {"values": [*map(literal, values)], "counts": [*map(str, counts)]}
    if max(len(", ".join(each)) for each in texts.values()) <= _LINE - len("values = []"):
        return [f"{key} = [{', '.join(each)}]" for key, each in texts.items()]
    width = max(len(text) for each in texts.values() for text in each)
    step = max(_LINE // (width + 2), 1)
    return [line for key, each in texts.items() for line in _wrapped(key, each, step)]


def _wrapped(key: str, texts: Sequence[str], step: int) -> Iterator[str]:
    yield f"{key} = ["
    for start in range(0, len(texts), step):
        yield f"  {', '.join(texts[start : start + step])},"
    yield "]"


def among(variable: Listed, codes: Sequence[int]) -> str:
    """The condition that it has one of these codes. Those of numbers follow each other."""
    name, count = quoted_name(variable.name), len(variable.values)
    values = [_in_condition(variable.values[code]) for code in codes if code < count]
    options = [f"{name} is missing"] if count in codes else []
    if len(values) == 1:
        options.insert(0, f"{name} == {values[0]}")
    elif values and variable.is_text:
        options.insert(0, f"{name} in ({', '.join(values)})")
    elif values:
        low = f"{_in_condition(variable.values[codes[0] - 1])} < " if codes[0] else ""
        options.insert(0, f"{low}{name} <= {values[-1]}")
    return f"({' or '.join(options)})" if options[1:] else options[0]


def _in_condition(value: Value) -> str:
    return quoted("'", value) if isinstance(value, str) else literal(value)
