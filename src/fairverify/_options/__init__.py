"""A call's options, checked once and frozen. This package imports nothing heavy."""

import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from fairverify._errors import InputError, listing, suggestion
from fairverify._files import read_bytes
from fairverify._options.commands import (
    AuditSettings,
    CompareSettings,
    CrosscheckSettings,
    DemoSettings,
    ExplainSettings,
    ExportSettings,
    IndividualSettings,
    MitigateSettings,
    PopulationFileSettings,
    ProbeSettings,
    RepairSettings,
    ReviewSettings,
    SegmentsSettings,
)
from fairverify._options.kinds import FILE, Class, Option, PathLike, flag, listed
from fairverify._options.question import OPPOSITES, Question
from fairverify._options.shared import (
    Budget,
    DecisionOptions,
    Outputs,
    PopulationOptions,
    ReadingOptions,
)
from fairverify._outputs import require_room

__all__ = [
    "Budget",
    "Class",
    "ExplainSettings",
    "IndividualSettings",
    "Options",
    "PathLike",
    "ProbeSettings",
    "Question",
    "ReadingOptions",
    "declarations",
    "flag",
    "names_in",
]

_SHARED = ("decisions", "question", "population", "outputs", "budget", "reading")
_CONFIG_VERSIONS = (1,)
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
    audit: AuditSettings = field(default_factory=AuditSettings)
    individual: IndividualSettings = field(default_factory=IndividualSettings)
    segments: SegmentsSettings = field(default_factory=SegmentsSettings)
    probe: ProbeSettings = field(default_factory=ProbeSettings)
    export: ExportSettings = field(default_factory=ExportSettings)
    crosscheck: CrosscheckSettings = field(default_factory=CrosscheckSettings)
    explain: ExplainSettings = field(default_factory=ExplainSettings)
    mitigate: MitigateSettings = field(default_factory=MitigateSettings)
    repair: RepairSettings = field(default_factory=RepairSettings)
    compare: CompareSettings = field(default_factory=CompareSettings)
    review: ReviewSettings = field(default_factory=ReviewSettings)
    demo: DemoSettings = field(default_factory=DemoSettings)
    # Those of `population`, whose name a shared group has.
    population_file: PopulationFileSettings = field(default_factory=PopulationFileSettings)

    # The options that the caller or the config file set, as they were written.
    given: Mapping[str, Any] = field(default_factory=dict)
    # For the report: which of the config file's keys played no part.
    notes: tuple[str, ...] = ()
    # The command that was called and its positional arguments, by which a page can repeat it.
    command: str = "exact"
    arguments: Mapping[str, Any] = field(default_factory=dict)
    is_other_reading: bool = False

    @property
    def analysis_budget(self) -> Budget:
        """A certificate can take a second analysis, and the risk and the time must cover both."""
        budget, runs = self.budget, 2 if self.outputs.certificate else 1
        return replace(budget, risk=budget.risk / runs, time_limit=budget.time_limit / runs)

    def require_room(self) -> None:
        """Stops if a file that is to be written would replace one that the user needs."""
        kinds = {name: option.kind for name, option in declarations(self.command).items()}
        written = {
            flag(name): (path, is_ours)
            for name, path in self.given.items()
            if (is_ours := kinds[name].is_ours)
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
        cls,
        keywords: Mapping[str, Any],
        command: str = "exact",
        unaffected_by: Collection[str] = (),
        *,
        in_review: bool = False,
    ) -> "Options":
        """Check a command's keywords. None is the same as left out, and yields to `config`.

        A part of the config's question that is not among the keywords is refused, unless the
        command's answer is `unaffected_by` it. A part of a review takes no files from the config.
        """
        places = _places(command)
        given = {name: _plain(value) for name, value in keywords.items() if value is not None}
        notes: tuple[str, ...] = ()
        if "config" in given:
            overridden = set().union(*(rivals for rivals in _RIVALS if rivals & given.keys()))
            stored = _read_config(FILE.check("--config", given["config"]), command, in_review)
            overridden |= {*names_in(Outputs), "out"} & {*keywords} if in_review else set()
            stored = {name: value for name, value in stored.items() if name not in overridden}
            given = {name: value for name, value in stored.items() if name in keywords} | given
            unused = {name: value for name, value in stored.items() if name not in keywords}
            # Which class is good says all that a direction could.
            settled = ("lower_is_better", "higher_is_better") if "positive" in given else ()
            _refuse_dropping(unused, command, {*unaffected_by, *settled})
            if unused:
                keys = listing([name.replace("_", "-") for name in unused])
                notes = (f"Only other commands use the config's {keys}.",)
        checked: dict[str, dict[str, Any]] = {}
        for name, value in given.items():
            group, option = places[name]
            checked.setdefault(group, {})[name] = option.kind.check(flag(name), value)
        groups = {name: _GROUPS[name](**own) for name, own in checked.items()}
        return cls(**groups, given=given, notes=notes, command=command)


_GROUPS: dict[str, Any] = {
    each.name: each.type for each in fields(Options) if is_dataclass(each.type)
}
_COMMANDS = {*_GROUPS, "exact", "proxies", "envelope"} - {*_SHARED} | {"population"}


def _places(command: str) -> dict[str, tuple[str, Option]]:
    settings = "population_file" if command == "population" else command
    return {
        each.name: (group, each.metadata["option"])
        # Named twice: early for its place in `--help`, and last so that it hides shared options.
        for group in (*_SHARED[:2], settings, *_SHARED[2:], settings)
        if group in _GROUPS
        for each in fields(_GROUPS[group])
    }


def declarations(command: str) -> dict[str, Option]:
    """The options that a command's signature may name."""
    return {name: option for name, (_, option) in _places(command).items()}


def names_in(*groups: Any) -> list[str]:
    return [each.name for group in groups for each in fields(group)]


def _refuse_dropping(unused: Mapping[str, Any], command: str, harmless: Collection[str]) -> None:
    for name in names_in(Question):
        if unused.get(name, []) not in ([], False) and name not in harmless:
            key = name.replace("_", "-")
            advice = (
                "Name the favourable class with --positive" if "better" in name else "Remove it"
            )
            raise InputError(
                f"`{command}` cannot honour the config's {key}, and would answer another question "
                f"without it. {advice}, or move it into a table for the command that it is meant "
                "for, such as [audit]."
            )


def _plain(value: Any) -> Any:
    """An iterator can be read only once, and `model.classes_[1]` is a numpy scalar."""
    import numpy as np

    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()
    return list(value) if isinstance(value, Iterator) else value


def _read_config(path: PathLike, command: str, in_review: bool) -> dict[str, Any]:
    """Reads the keys for all commands, overridden by those in this command's own table."""
    name, own = Path(path).name, declarations(command)
    known = {key: option for group in _GROUPS for key, option in declarations(group).items()} | own
    allowed = [key.replace("_", "-") for key in known if known[key].may_be_in_config]
    options: dict[str, Any] = {}
    for written, value in _for_command(_config_table(path, own), command, in_review).items():
        key = written.replace("-", "_")
        if key not in known:
            raise InputError(f"Unknown key {written!r} in {name!r}. {suggestion(written, allowed)}")
        if not known[key].may_be_in_config:
            raise InputError(f"{written!r} cannot be set in {name!r}. Pass it as a flag.")
        if key in options:
            raise InputError(f"The key {written!r} is given twice in {name!r}.")
        wanted = own[key].kind.in_config if key in own else "anything"
        if wanted in ("text", "path") and (not isinstance(value, str) or "\0" in value):
            raise InputError(f"The key {written!r} in {name!r} takes text in quotes.")
        if wanted == "value" and not isinstance(value, Class):
            raise InputError(f"The key {written!r} in {name!r} takes a single value.")
        options[key] = Path(path).parent / value if wanted == "path" else value
        if wanted == "paths":
            options[key] = [Path(path).parent / str(file) for file in listed(value)]
    return options


def _for_command(table: Mapping[str, Any], command: str, in_review: bool) -> dict[str, Any]:
    tables = {key: part for key, part in table.items() if key in _COMMANDS and type(part) is dict}
    common = {key: value for key, value in table.items() if key not in tables}
    return common | (tables.get("review", {}) if in_review else {}) | tables.get(command, {})


def _config_table(path: PathLike, known: Collection[str]) -> dict[str, Any]:
    """A whole TOML file, or its `[tool.fairverify]` table."""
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
    if (version := document.pop("version", 1)) not in _CONFIG_VERSIONS:
        raise InputError(f"The config file {name!r} has version {version!r}. Upgrade FairVerify.")
    return document


class _Decimal(float):
    """A float that prints as it was written."""

    def __init__(self, text: str) -> None:
        self.text = text.replace("_", "")

    def __str__(self) -> str:
        return self.text
