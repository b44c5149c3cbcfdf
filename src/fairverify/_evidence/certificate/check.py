"""`check`: opens a certificate, reads the model and the table as it says, and calls the checker."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from fairverify._assumptions import FOR_POOLED_RATES, FOR_RATES
from fairverify._binding.dataset import Dataset
from fairverify._binding.declared.load import Declaration, load_declared
from fairverify._binding.load import load
from fairverify._binding.schema import Certified
from fairverify._errors import InputError
from fairverify._evidence.certificate.checker.claims import Refuted, compare, require
from fairverify._evidence.certificate.checker.declared import DeclaredCheck
from fairverify._evidence.certificate.checker.verify import Confirmed, TableCheck, verify
from fairverify._evidence.certificate.format import FORMAT, VERSIONS, digest
from fairverify._files import file_sha256, is_population_file, parse_json, read_bytes
from fairverify._ir.describe import value_text
from fairverify._options import Options, PathLike, Question, ReadingOptions, flag, names_in
from fairverify._options.kinds import FILE
from fairverify._options.question import LIMITS
from fairverify._options.shared import TRUST
from fairverify._report.document import (
    Document,
    Headline,
)
from fairverify._report.result import ListedGuess, Result


@dataclass(frozen=True)
class Check(Result):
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

    @property
    def exit_code(self) -> int:
        return 0 if self.verdict == "valid" else 1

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
) -> Check:
    document = _document(certificate)
    try:
        dataset = _load_as_certified(document, model, data, trust)
        if isinstance(dataset, Declaration):
            confirmed, source = (
                verify(document, dataset.problem, DeclaredCheck),
                "the population file",
            )
        else:
            confirmed = verify(document, dataset.problem, TableCheck)
            source = f"{dataset.problem.size:,} rows"
        doubts = _doubts(document, dataset)
    except Refuted as refutation:
        return Check("invalid", f"The certificate fails: {refutation}.")
    report = document["report"]
    policy = report["policy"]
    return Check(
        "valid",
        f"The verdict '{report['verdict']}' follows from the model and {source}, "
        f"for {', '.join(report['sensitive'])} under {' and '.join(report['populations'])}"
        f"{' (pooled)' if report['pooled'] else ''}, on {', '.join(policy['metrics'])} with gap "
        f"{policy['max_gap']} and ratio {policy['min_ratio']}. The favourable class is "
        f"{report['positive']}. {_conditions(document)} {_evidence(confirmed)}{doubts}",
        report["verdict"],
        confirmed.basis,
        confirmed.draws,
        confirmed.risk,
        ListedGuess.all_in(dataset.findings),
    )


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
        f"{flag(name)} {each}"
        for name, value in options.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None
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
    if document.get("version") not in VERSIONS:
        raise InputError(f"{name} has version {document.get('version')!r}. Upgrade FairVerify.")
    return document


def _load_as_certified(
    document: Mapping[str, Any], model: object, data: object, trust: Mapping[str, Any]
) -> Dataset | Declaration:
    sections = [document.get(key) for key in ("model", "table", "options", "report")]
    require(all(isinstance(section, dict) for section in sections), "a section is absent")
    stored, table = document["options"], document["table"]
    require(
        stored.keys() <= {*names_in(Question, ReadingOptions)} - {*TRUST, *LIMITS},
        "unknown option",
    )
    # Hashes come first, since another model or table may not even load with these options.
    hashes = {"model": document["model"].get("sha256")}
    hashes["table"] = None if table.get("in_memory") else table.get("sha256")
    kinds = {"model": "model", "table": "population file" if is_population_file(data) else "table"}
    for (what, claimed), source in zip(hashes.items(), (model, data), strict=True):
        if claimed and isinstance(source, str | os.PathLike) and Path(source).is_file():
            require(claimed == file_sha256(source), f"it was made for another {kinds[what]}")

    try:
        dataset = _bind_again(document, model, data, trust)
    except InputError:
        # Options that were edited into nonsense are the certificate's fault, not the files'.
        require(document.get("digest") == digest(document), "its digest does not match")
        raise
    if isinstance(dataset, Declaration):
        require(hashes["table"] == dataset.file.sha256, "it was made for another table")
        compare(document["report"], {"given": [*dataset.given]}, "report")
    elif dataset.in_memory == table.get("in_memory"):
        require(table.get("sha256") == dataset.table.sha256(), "it was made for another table")
    read, weight = dataset.problem.model, dataset.weight if isinstance(dataset, Dataset) else None
    expected = {
        "positive": value_text(read.classes[read.favourable]),
        "model": {
            "sha256": hashes["model"],
            "kind": read.kind,
            "classes": [*map(value_text, read.classes)],
            "trees": len(read.trees),
            "threshold": dataset.threshold,
        },
        "table": {"sha256": hashes["table"], "label": dataset.label, "weight": weight},
    }
    compare(document["report"], expected, "report")
    return dataset


def _bind_again(
    document: Mapping[str, Any], model: object, data: object, trust: Mapping[str, Any]
) -> Dataset | Declaration:
    """Pair the model with the table as the certificate's maker did."""
    options = Options.of({**document["options"], **trust})
    if is_population_file(data):
        return load_declared(model, data, options)
    ties = document.get("ties", {})
    is_sound = isinstance(ties, dict) and all(isinstance(each, list) for each in ties.values())
    require(is_sound, "its ties are malformed")
    return load(model, data, options, certified=Certified(ties, infers_class="ties" in document))


def _doubts(document: Mapping[str, Any], dataset: Dataset | Declaration) -> str:
    """A certificate that stores no ties was made before guesses were tested, and stays valid."""
    report = document["report"]
    doubts = dataset.findings.doubts(FOR_POOLED_RATES if report["pooled"] else FOR_RATES)
    if "ties" in document or isinstance(dataset, Declaration):
        require(not doubts or report["verdict"] != "holds", "the table speaks against a guess")
    if "ties" in document:
        is_open = doubts or any(guess.alternatives for guess in dataset.findings.guesses)
        require(is_open or not report.get("doubts"), "it states a doubt that the table does not")
    return "".join(f" In doubt: {doubt}" for doubt in doubts)
