"""A call's options, checked once and frozen. This package imports nothing heavy."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from fairverify._errors import Inapplicable, InputError, listing, suggestion
from fairverify._files import read_bytes, require_room
from fairverify._options import commands
from fairverify._options.commands import ProbeSettings
from fairverify._options.kinds import FILE, Group, Option, PathLike, flag, listed
from fairverify._options.shared import (
    DIRECTIONS,
    OPPOSITES,
    Budget,
    DecisionOptions,
    Outputs,
    PopulationOptions,
    Question,
    ReadingOptions,
)

__all__ = ["Budget", "Options", "PathLike", "ProbeSettings", "Question", "ReadingOptions", "flag"]

# Options that exclude each other, so that a flag for one overrides a config file's other.
_RIVALS = (
    {"model", "scores", "decisions", "amounts"},
    {"threshold", "top", "decisions", "amounts"},
    *map(set, OPPOSITES),
)


@dataclass(frozen=True)
class Options:
    question: Question = field(default_factory=Question)
    decisions: DecisionOptions = field(default_factory=DecisionOptions)
    population: PopulationOptions = field(default_factory=PopulationOptions)
    outputs: Outputs = field(default_factory=Outputs)
    budget: Budget = field(default_factory=Budget)
    reading: ReadingOptions = field(default_factory=ReadingOptions)

    # A command's own settings go by its name. They hide shared options of the same names.
    audit: commands.AuditSettings = field(default_factory=commands.AuditSettings)
    individual: commands.IndividualSettings = field(default_factory=commands.IndividualSettings)
    segments: commands.SegmentsSettings = field(default_factory=commands.SegmentsSettings)
    probe: commands.ProbeSettings = field(default_factory=commands.ProbeSettings)
    export: commands.ExportSettings = field(default_factory=commands.ExportSettings)
    crosscheck: commands.CrosscheckSettings = field(default_factory=commands.CrosscheckSettings)
    explain: commands.ExplainSettings = field(default_factory=commands.ExplainSettings)
    mitigate: commands.MitigateSettings = field(default_factory=commands.MitigateSettings)
    repair: commands.RepairSettings = field(default_factory=commands.RepairSettings)
    compare: commands.CompareSettings = field(default_factory=commands.CompareSettings)
    review: commands.ReviewSettings = field(default_factory=commands.ReviewSettings)
    demo: commands.DemoSettings = field(default_factory=commands.DemoSettings)
    # Those of `population`, whose name a shared group has.
    population_file: commands.PopulationSettings = field(
        default_factory=commands.PopulationSettings
    )

    # The options that the caller or the config file set, as they were written.
    given: Mapping[str, Any] = field(default_factory=dict)
    # Those of them that the caller set.
    keywords: Mapping[str, Any] = field(default_factory=dict)
    # For the report: which of the config file's keys played no part.
    notes: tuple[str, ...] = ()
    # The command that was called and its positional arguments, by which a page can repeat it.
    command: str = "exact"
    arguments: Mapping[str, Any] = field(default_factory=dict)
    is_other_reading: bool = False
    # For a part of a review: what the parts have loaded so far, by the options that it took.
    loads: dict[str, Any] | None = field(default=None, repr=False, compare=False)

    @property
    def analysis_budget(self) -> Budget:
        """A certificate can take a second analysis, and the risk and the time must cover both."""
        budget, runs = self.budget, 2 if self.outputs.certificate else 1
        return replace(budget, risk=budget.risk / runs, time_limit=budget.time_limit / runs)

    def require_room(self) -> None:
        """Stop if a file that is to be written would replace one that the user needs."""
        declared = declarations(self.command)
        written = {
            flag(name): (path, is_ours)
            for name, path in self.given.items()
            if (is_ours := declared[name].is_ours)
        }
        require_room(written, self.input_files, force=self.outputs.force)

    @property
    def input_files(self) -> list[object]:
        """All that may name a file which the run reads."""
        models = listed(self.given.get("model"))
        return [*self.arguments.values(), *models, self.outputs.baseline, self.outputs.config]

    def asking(self, **changes: Any) -> "Options":
        """The same options, with these parts of the question changed."""
        return replace(self, question=replace(self.question, **changes))

    def stating(self, changes: Mapping[str, Any]) -> "Options":
        """The options under another reading, for a run that writes nothing and tries no others."""
        question = {key: value for key, value in changes.items() if hasattr(self.question, key)}
        reading = {key: value for key, value in changes.items() if key not in question}
        return replace(
            self.asking(**question),
            reading=replace(self.reading, **reading, strict=False),
            outputs=Outputs(),
            is_other_reading=True,
        )

    @classmethod
    def of(
        cls, keywords: Mapping[str, Any], command: str = "exact", *, in_review: bool = False
    ) -> "Options":
        """Check a command's keywords. None is the same as left out, and yields to `config`."""
        stated = {name: _plain(value) for name, value in keywords.items() if value is not None}
        stored, notes = _from_config(stated, command, in_review) if "config" in stated else ({}, ())
        given, declared = stored | stated, declarations(command)
        checked = {name: declared[name].checked(name, value) for name, value in given.items()}
        groups = {}
        for place, group in _GROUPS.items():
            if place in _SHARED or group is SETTINGS[command]:
                names = (name for name in given if issubclass(group, declared[name].origin))
                groups[place] = group(**{name: checked[name] for name in names})
        return cls(**groups, given=given, keywords=stated, notes=notes, command=command)


_GROUPS: dict[str, Any] = {one.name: one.type for one in fields(Options) if is_dataclass(one.type)}
_SHARED = ("question", "decisions", "population", "outputs", "budget", "reading")
SETTINGS: dict[str, type[commands.Settings]] = {
    group.__name__.removesuffix("Settings").lower(): group
    for group in commands.Settings.__subclasses__()
}


def declarations(command: str) -> dict[str, Option]:
    """List all shared options, and the command's own, which hide those of the same names."""
    groups: list[type[Group]] = [*(_GROUPS[place] for place in _SHARED), SETTINGS[command]]
    declared = (item for group in groups for item in group.declared.items())
    return {name: option for name, option in declared if not option.is_positional}


def _from_config(
    stated: Mapping[str, Any], command: str, in_review: bool
) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Give the config's keys that the command takes, and a note on those that it does not.

    Another part of the question is refused, unless it cannot change the answer. A part of a review
    takes no files from the config.
    """
    settings = SETTINGS[command]
    taken = {name for name, option in settings.declared.items() if not option.is_positional}
    overridden = set().union(*(rivals for rivals in _RIVALS if rivals & stated.keys()))
    overridden |= {*Outputs.declared, "out"} & taken if in_review else set()
    stored = _read_config(FILE.check("--config", stated["config"]), command, in_review)
    stored = {name: value for name, value in stored.items() if name not in overridden}
    used = {name: value for name, value in stored.items() if name in taken}
    # Which class is good says all that a direction could.
    settled = DIRECTIONS if "positive" in {*used, *stated} else ()
    harmless = {*taken, *settings.unaffected_by, *settled}
    for name in Question.declared:
        if stored.get(name, []) not in ([], False) and name not in harmless:
            advice = (
                "Name the favourable class with --positive" if "better" in name else "Remove it"
            )
            raise Inapplicable(
                f"`{command}` cannot honour the config's {flag(name)[2:]}, and would answer "
                f"another question without it. {advice}, or move it into a table for the command "
                "that it is meant for, such as [audit]."
            )
    unused = listing(flag(name)[2:] for name in stored if name not in taken)
    return used, (f"Only other commands use the config's {unused}.",) if unused else ()


def _plain(value: Any) -> Any:
    """An iterator can be read only once, and `model.classes_[1]` is a numpy scalar."""
    import numpy as np

    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterator) else value


def _read_config(path: PathLike, command: str, in_review: bool) -> dict[str, Any]:
    """Read the keys for all commands, overridden by those in this command's own table."""
    name, own = Path(path).name, declarations(command)
    known = {key: option for other in SETTINGS for key, option in declarations(other).items()} | own
    allowed = [key.replace("_", "-") for key in known if known[key].may_be_in_config]
    table = _config_table(path, own)
    tables = {key: part for key, part in table.items() if key in SETTINGS and type(part) is dict}
    common = {key: value for key, value in table.items() if key not in tables}
    options: dict[str, Any] = {}
    for layer in (common, tables.get("review", {}) if in_review else {}, tables.get(command, {})):
        for written, value in layer.items():
            key = written.replace("-", "_")
            if key not in known:
                nearest = suggestion(written, allowed)
                raise InputError(f"Unknown key {written!r} in {name!r}. {nearest}")
            if not known[key].may_be_in_config:
                raise InputError(f"{written!r} cannot be set in {name!r}. Pass it as a flag.")
            if key != written and key in layer:
                raise InputError(f"The key {written!r} is given twice in {name!r}.")
            # Only Python may give a column's values in place of its name.
            if key in own and isinstance(value, list | dict) and own[key].kind.parsed_as is str:
                raise InputError(f"The key {written!r} in {name!r} takes a single value.")
            options[key] = _beside(path, value) if key in own and own[key].kind.is_path else value
    return options


def _beside(config: PathLike, files: Any) -> Any:
    if isinstance(files, list):
        return [_beside(config, file) for file in files]
    return Path(config).parent / files if files and isinstance(files, str) else files


def _config_table(path: PathLike, known: Collection[str]) -> dict[str, Any]:
    """Read a whole TOML file, or its `[tool.fairverify]` table."""
    name, content = Path(path).name, read_bytes(path, "config file")
    try:
        # Decimals stay text, so that a limit keeps every digit.
        document = tomllib.loads(content.decode("utf-8-sig"), parse_float=_Decimal)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The config file {name!r} is not valid TOML: {error}.") from error
    if "tool" in document or name == "pyproject.toml":
        tool = document.get("tool")
        if not isinstance(tool, dict) or not isinstance(tool.get("fairverify"), dict):
            raise InputError(f"The config file {name!r} has no [tool.fairverify] table.")
        if stray := [key for key in document if key.replace("-", "_") in known]:
            raise InputError(
                f"The key {stray[0]!r} in {name!r} would be ignored. "
                "Move it under [tool.fairverify]."
            )
        document = tool["fairverify"]
    if (version := document.pop("version", 1)) != 1:
        raise InputError(f"The config file {name!r} has version {version!r}. Upgrade FairVerify.")
    return document


class _Decimal(float):
    """A float that prints as it was written."""

    def __init__(self, text: str) -> None:
        self.text = text.replace("_", "")

    def __str__(self) -> str:
        return self.text
