"""`check`: opens a certificate, reads the model and the table as it says, and calls the checker."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from fairverify._assumptions import FOR_POOLED_RATES, FOR_RATES
from fairverify._binding.dataset import Dataset
from fairverify._binding.guess.rows import possible_identifiers
from fairverify._binding.guess.signs import NEARLY_EVERYONE
from fairverify._binding.load import load
from fairverify._binding.schema import Certified
from fairverify._errors import InputError, listing
from fairverify._evidence.certificate.checker.claims import Refuted, compare, require
from fairverify._evidence.certificate.checker.declared import DeclaredCheck
from fairverify._evidence.certificate.checker.judgement import overall
from fairverify._evidence.certificate.checker.verify import Confirmed, TableCheck
from fairverify._evidence.certificate.format import FORMAT, VERSIONS, digest
from fairverify._files import file_sha256, is_population_file, parse_json, read_bytes
from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.describe import value_text
from fairverify._ir.model import Model
from fairverify._models.prediction.rows import favoured, pack
from fairverify._options import Options, PathLike, Question, ReadingOptions, flag
from fairverify._options.kinds import FILE
from fairverify._options.question import LIMITS
from fairverify._options.shared import TRUST
from fairverify._report.document import (
    Document,
    Headline,
)
from fairverify._report.result import Gating, ListedGuess

# Gives the doubts that `exact` would raise about a report with these figures.
OtherReadings = Callable[[Dataset, Options, Mapping[str, Any]], tuple[str, ...]]
_MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError)
_SECTIONS = {"version", "model", "table", "options", "variables", "partitions", "populations"}
_FIRST_KEYS = {"schema", "reading_check", "one_hot", "unseen", "notes", "warnings"}
_LATER_KEYS = {"basis", "risk", "guesses", "doubts", "given", "excluded_rows"}


@dataclass(frozen=True)
class Check(Gating):
    verdict: Literal["valid", "invalid"]
    # What was confirmed, or the first claim that was not.
    reason: str
    # The fairness verdict that a valid certificate supports.
    certified_verdict: str | None = None
    # Whether that verdict is "proved" or "sampled".
    basis: str | None = None
    # The check's own draws, and the most chance that they confirmed a wrong verdict.
    draws: int = 0
    risk: float = 0.0
    # As in the report, but found afresh.
    guesses: tuple[ListedGuess, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {"schema": 1, **vars(self), "guesses": [*map(asdict, self.guesses)]}

    def _document(self) -> Document:
        basis = f"sampled; {_chance(self.risk)}" if self.basis == "sampled" else ""
        return Document(Headline(self.verdict, basis, "", [self.reason]), title="Certificate")


def check(
    certificate: PathLike | Mapping[str, Any],
    model: object,
    data: object,
    trust: Mapping[str, Any],
    other_readings: OtherReadings,
) -> Check:
    document = _document(certificate)
    try:
        return _checked(document, model, data, trust, other_readings)
    except Refuted as refutation:
        return Check("invalid", f"The certificate fails: {refutation}.")
    except InputError:
        raise
    except _MALFORMED as error:
        return Check("invalid", f"The certificate fails: it is malformed ({error!r:.80}).")


def _checked(
    document: Mapping[str, Any],
    model: object,
    data: object,
    trust: Mapping[str, Any],
    other_readings: OtherReadings,
) -> Check:
    _require_whole(document, has_rows=not is_population_file(data))
    dataset, options = _load_as_certified(document, model, data, trust)
    if dataset.declared:
        confirmed = DeclaredCheck(document, dataset.declared).run(_quickly)
        source = "the population file"
    else:
        confirmed = TableCheck(document, dataset.problem).run(_quickly)
        source = f"{dataset.problem.size:,} rows"
    verdict, doubts = _earned(document, dataset, options, other_readings)
    report = document["report"]
    policy = report["policy"]
    return Check(
        "valid",
        f"The verdict '{verdict}' follows from the model and {source}, "
        f"for {', '.join(report['sensitive'])} under {' and '.join(report['populations'])}"
        f"{' (pooled)' if report['pooled'] else ''}, on {', '.join(policy['metrics'])} with gap "
        f"{policy['max_gap']} and ratio {policy['min_ratio']}. The favourable class is "
        f"{report['positive']}. {_conditions(document)} {_evidence(confirmed)}"
        + "".join(f" In doubt: {doubt}" for doubt in doubts),
        verdict,
        confirmed.basis,
        confirmed.draws,
        confirmed.risk,
        ListedGuess.all_in(dataset.findings),
    )


def _quickly(model: Model, cells: CellColumns) -> Bools:
    pack(model)
    return favoured(model, cells)


def _evidence(confirmed: Confirmed) -> str:
    text = f"Parts checked: {confirmed.parts:,}."
    if not confirmed.draws:
        return text
    drawn = f"{confirmed.draws:,} fresh draws"
    if confirmed.basis == "proved":
        return f"{text} The verdict is proved, and {drawn} do not contradict the sampled bounds."
    return (
        f"{text} The verdict is sampled, not proved: {drawn} confirm it, with a "
        f"{_chance(confirmed.risk)}. They do not contradict the sampled bounds."
    )


def _chance(risk: float) -> str:
    return f"chance of error under {risk:.12g}".replace("e-0", "e-")


def _conditions(document: Mapping[str, Any]) -> str:
    """Every other choice that the verdict rests on. Each of them can turn it."""
    report = document["report"]
    groups = next(iter(report["populations"].values()))["groups"]
    left_out = sum(group["rows"] for group in groups if not group["compared"])
    left_out += report["table"]["unknown_group_rows"] + report.get("excluded_rows", 0)
    options = {**document["options"], "min_group_size": report["policy"]["min_group_size"] or None}
    if reference := report["policy"].get("reference"):
        options["reference"] = ",".join(map("=".join, reference.items()))
    flags = [
        flag(name) if each is True else f"{flag(name)} {each}"
        for name, value in options.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and each is not False
    ]
    flags += [
        f"--same-as {copy}={name}" for name, own in document.get("ties", {}).items() for copy in own
    ]
    rows = f" Rows in no compared group: {left_out:,}." if report["table"]["rows"] else ""
    return f"Options: {' '.join(dict.fromkeys(flags))}.{rows}"


def _document(certificate: PathLike | Mapping[str, Any]) -> Mapping[str, Any]:
    document: Any = certificate
    name = "The certificate"
    if not isinstance(certificate, Mapping):
        FILE.check("--certificate", certificate)
        name, content = repr(os.fspath(certificate)), read_bytes(certificate, "certificate")
        try:
            document = parse_json(content)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{name} is not JSON ({error}). Give the certificate first."
            ) from error
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise InputError(f"{name} is not a certificate. Make one with `exact --certificate FILE`.")
    if "version" in document and document["version"] not in VERSIONS:
        raise InputError(f"{name} has version {document['version']!r:.20}. Upgrade FairVerify.")
    return document


def _require_whole(document: Mapping[str, Any], *, has_rows: bool) -> None:
    """Refuses a certificate that lacks a part of its version, or mixes those of several.

    The earliest ones of version 1 have no ties and none of the later keys. Keys that are not named
    here are looked for as they are recomputed.
    """
    version, report = document["version"], document["report"]
    is_later = version > 1 or "ties" in document or _LATER_KEYS & report.keys()
    sections, keys = {*_SECTIONS}, {*_FIRST_KEYS}
    if is_later:
        sections, keys = sections | ({"ties"} if has_rows else set()), keys | _LATER_KEYS
        compare(report["policy"], {"min_slice_size": report["policy"]["min_group_size"]}, "policy")
    if version >= 3:
        keys |= {"withheld", "feasibility"} if report["model"]["kind"] == "tree" else {"withheld"}
    absent = sorted((sections - document.keys()) | (keys - report.keys()))
    require(not absent, f"it lacks {listing(absent)}")
    require(version >= 3 or "withheld" not in report, "it is newer than its version says")
    for limit in (report["policy"]["max_gap"], report["policy"]["min_ratio"]):
        require(re.fullmatch(r"[0-9]+(/[0-9]+)?", limit), "a limit is not a fraction")


def _load_as_certified(
    document: Mapping[str, Any], model: object, data: object, trust: Mapping[str, Any]
) -> tuple[Dataset, Options]:
    stored, table = document["options"], document["table"]
    require(
        stored.keys() <= {*Question.declared, *ReadingOptions.declared} - {*TRUST, *LIMITS},
        "unknown option",
    )
    # Hashes come first, since another model or table may not even load with these options.
    hashes = {"model": document["model"]["sha256"]}
    hashes["table"] = None if table["in_memory"] else table["sha256"]
    kinds = {"model": "model", "table": "population file" if is_population_file(data) else "table"}
    for (what, claimed), source in zip(hashes.items(), (model, data), strict=True):
        if claimed and isinstance(source, str | os.PathLike) and Path(source).is_file():
            require(claimed == file_sha256(source), f"it was made for another {kinds[what]}")

    try:
        options = Options.of({**stored, **trust})
        dataset = _bind_again(document, model, data, options)
        has_more_trees = len(dataset.problem.model.trees) > document["report"]["model"]["trees"]
        if document["version"] < 3 and has_more_trees:
            # The releases that wrote these took an early-stopped booster's best rounds.
            options = Options.of({**stored, **trust, "rounds": "best"})
            dataset = _bind_again(document, model, data, options)
    except InputError:
        # Options that were edited into nonsense are the certificate's fault, not the files'.
        require(document.get("digest") == digest(document), "its digest does not match")
        raise
    if dataset.declared:
        compare(document["report"], {"given": [*dataset.problem.given]}, "report")
    if dataset.declared or dataset.in_memory == table.get("in_memory"):
        require(table.get("sha256") == dataset.table.sha256(), "it was made for another table")
    read = dataset.problem.model
    expected = {
        "positive": value_text(read.classes[read.favourable]),
        "model": {
            "sha256": hashes["model"],
            "kind": read.kind,
            "classes": [*map(value_text, read.classes)],
            "trees": len(read.trees),
            "threshold": dataset.threshold,
        },
        "table": {"sha256": hashes["table"], "label": dataset.label, "weight": dataset.weight},
    }
    compare(document["report"], expected, "report")
    if document["version"] >= 3 and not dataset.declared:
        compare(document["ties"], {name: [*t] for name, t in dataset.schema.ties.items()}, "ties")
    return dataset, options


def _bind_again(
    document: Mapping[str, Any], model: object, data: object, options: Options
) -> Dataset:
    """Pairs the model with the table as the certificate's maker did."""
    certified = Certified(
        document.get("ties", {}), infers_class="ties" in document or is_population_file(data)
    )
    return load(model, data, options, certified=certified, declares=True)


def _earned(
    document: Mapping[str, Any],
    dataset: Dataset,
    options: Options,
    other_readings: OtherReadings,
) -> tuple[str, tuple[str, ...]]:
    """Gives the verdict that stands in spite of what was assumed, and the doubts about it.

    A certificate from before a doubt was known stays valid, but no longer certifies its verdict.
    """
    report = document["report"]
    verdict, is_current = report["verdict"], document["version"] >= 3
    assumed = dataset.findings.about(FOR_POOLED_RATES if report["pooled"] else FOR_RATES)
    standing = [each for each in assumed if each.doubt and not each.is_faint]
    doubts = tuple(each.doubt for each in standing if each.doubt)
    if verdict == "holds" and standing:
        is_new = not is_current and all(each.topic != "ties" for each in standing)
        require(is_new, "the table speaks against a guess")
        return "undecided", doubts
    found = overall(population["verdict"] for population in report["populations"].values())
    # Withholding a violation needs a reason, and claiming either verdict needs there to be none.
    if found == "undecided" or (found, verdict) == ("holds", "undecided"):
        return verdict, doubts
    contested: tuple[str, ...] = ()
    is_open = any(each.alternatives and (found == "holds" or each.is_suspect) for each in assumed)
    if is_open or (found == "holds" and _rows_raise_questions(report, dataset, options)):
        contested = other_readings(dataset, options, report)
    if verdict == "undecided":
        require(contested, "it states a doubt that the table does not")
    elif contested:
        require(not is_current, f"another reading overturns its verdict. {contested[0][:-1]}")
    return ("undecided", contested) if contested else (verdict, doubts)


def _rows_raise_questions(report: Mapping[str, Any], dataset: Dataset, options: Options) -> bool:
    """Whether people are left out or may be repeated, or some group nearly all fares alike."""
    groups = (group for found in report["populations"].values() for group in found["groups"])
    rates = (Fraction(rate["lower"]) for group in groups if (rate := group["rates"]["positive"]))
    is_lopsided = any(max(rate, 1 - rate) >= NEARLY_EVERYONE for rate in rates)
    return (
        (is_lopsided and options.question.threshold is None)
        or any(rows.any() for rows in dataset.findings.blanks.values())
        or bool(possible_identifiers(dataset, options.reading.as_is))
    )
