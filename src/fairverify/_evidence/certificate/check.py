"""`check`: opens a certificate, reads the model and the table as it says, and calls the checker."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from fairverify._assumptions import FOR_POOLED_RATES, FOR_RATES
from fairverify._binding.dataset import Certified, Dataset
from fairverify._binding.guess.groups import signs_in_rows
from fairverify._binding.load import load
from fairverify._errors import InputError, listing
from fairverify._evidence.certificate.checker.claims import Refuted, compare, require
from fairverify._evidence.certificate.checker.declared import PopulationFile
from fairverify._evidence.certificate.checker.judgement import overall
from fairverify._evidence.certificate.checker.table import Table
from fairverify._evidence.certificate.checker.verify import Confirmed, verify
from fairverify._evidence.certificate.format import FORMAT, VERSIONS, digest, variable_entry
from fairverify._files import file_sha256, is_population_file, parse_json, read_bytes
from fairverify._ir.arrays import Bools, CellColumns
from fairverify._ir.model import Model
from fairverify._ir.variables import Numeric, Variable, value_text
from fairverify._models.prediction.rows import favoured, pack
from fairverify._options import Options, PathLike, Question, ReadingOptions, flag
from fairverify._options.kinds import FILE
from fairverify._options.shared import LIMITS, TRUST
from fairverify._report.document import Document, Headline
from fairverify._report.result import Gating, ListedGuess

# A certificate, or a part of one.
Json = Mapping[str, Any]
# Gives the doubts that `exact` would raise about a report with these figures.
OtherReadings = Callable[[Dataset, Options, Json], tuple[str, ...]]
_MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError)
# The report's keys that nothing recomputes. The earliest certificates lack the later ones.
_FIRST_KEYS = {"schema", "reading_check", "one_hot", "unseen", "notes", "warnings", "withheld"}
_LATER_KEYS: dict[str, Any] = {"guesses": [], "doubts": [], "given": []}
_LATER_KEYS |= {"basis": "proved", "risk": 0, "excluded_rows": 0}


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

    def _document(self) -> Document:
        basis = f"sampled; {_chance(self.risk)}" if self.basis == "sampled" else ""
        return Document(Headline(self.verdict, basis, "", [self.reason]), title="Certificate")


def check(
    certificate: PathLike | Json, model: object, data: object, trust: Json, readings: OtherReadings
) -> Check:
    stored = _opened(certificate)
    try:
        dataset, options = _load_as_certified(stored, model, data, trust)
        declared, problem = dataset.declared, dataset.problem
        source = PopulationFile(stored, declared) if declared else Table(stored, problem)
        document = _upgraded(stored, dataset, source)
        _require_subject(document, dataset)
        confirmed = verify(document, source, _quickly)
        require(stored["digest"] == digest(stored), "its digest does not match")
        verdict, doubts = _earned(document, dataset, options, readings)
        sentences = [*_sentences(document, verdict, confirmed), *(f"In doubt: {d}" for d in doubts)]
    except Refuted as refutation:
        return Check("invalid", f"The certificate fails: {refutation}.")
    except InputError:
        raise
    except _MALFORMED as error:
        return Check("invalid", f"The certificate fails: it is malformed ({error!r:.80}).")
    basis = document["report"]["basis"]
    guesses = ListedGuess.all_in(dataset.findings)
    reason = " ".join(sentences)
    return Check("valid", reason, verdict, basis, confirmed.draws, confirmed.risk, guesses)


def _opened(certificate: PathLike | Json) -> Json:
    document: Any = certificate
    name = "The certificate"
    if not isinstance(certificate, Mapping):
        FILE.check("--certificate", certificate)
        name = repr(os.fspath(certificate))
        content = read_bytes(certificate, "certificate")
        try:
            document = parse_json(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not JSON ({error}). Give it first.") from error
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        raise InputError(f"{name} is not a certificate. Make one with `exact --certificate FILE`.")
    if "version" in document and document["version"] not in VERSIONS:
        raise InputError(f"{name} has version {document['version']!r:.20}. Upgrade FairVerify.")
    return document


def _load_as_certified(
    stored: Json, model: object, data: object, trust: Json
) -> tuple[Dataset, Options]:
    """Pair the model with the table as the certificate's maker did."""
    allowed = {*Question.declared, *ReadingOptions.declared} - {*TRUST, *LIMITS}
    require(stored["options"].keys() <= allowed, "unknown option")
    # Hashes come first, since another model or table may not even load with these options.
    people = "population file" if is_population_file(data) else "table"
    for (section, claimed), source in zip(_hashes(stored).items(), (model, data), strict=True):
        if claimed and isinstance(source, str | os.PathLike) and Path(source).is_file():
            what = section.replace("table", people)
            require(claimed == file_sha256(source), f"it was made for another {what}")
    certified = Certified(stored.get("ties", {}), "ties" in stored or is_population_file(data))

    def bound(**more: str) -> tuple[Dataset, Options]:
        options = Options.of({**stored["options"], **trust, **more})
        return load(model, data, options, certified=certified, declares=True), options

    try:
        dataset, options = bound()
        has_more_trees = len(dataset.problem.model.trees) > stored["report"]["model"]["trees"]
        if has_more_trees and stored["version"] < 3:
            # The releases that wrote these took an early-stopped booster's best rounds.
            return bound(rounds="best")
    except InputError:
        # Options that were edited into nonsense are the certificate's fault, not the files'.
        require(stored.get("digest") == digest(stored), "its digest does not match")
        raise
    return dataset, options


def _hashes(document: Json) -> dict[str, str | None]:
    """Give the hashes of the files. What was in memory has none."""
    table = None if document["table"]["in_memory"] else document["table"]["sha256"]
    return {"model": document["model"]["sha256"], "table": table}


def _upgraded(stored: Json, dataset: Dataset, source: Table | PopulationFile) -> Json:
    """Give a certificate of any version today's form, and check what only the older ones hold.

    One that mixes the parts of several versions is refused.
    """
    version, report = stored["version"], stored["report"]
    if version == 1 and "ties" not in stored and not _LATER_KEYS.keys() & report.keys():
        report = deepcopy(report) | _LATER_KEYS
        report["policy"].setdefault("min_slice_size", 0)
        for population in report["populations"].values():
            for entry in (population, *population["metrics"].values()):
                entry["basis"] = "proved"
    else:
        require("ties" in stored or dataset.declared, "it lacks 'ties'")
        compare(report["policy"], {"min_slice_size": report["policy"]["min_group_size"]}, "policy")
    if version >= 3:
        return stored
    require("withheld" not in report, "it is newer than its version says")
    compare(stored["variables"], [*map(_listed_cells, source.model.variables)], "variables")
    if isinstance(source, Table):
        counts = {
            "rows": [len(part.rows) for part in source.slices],
            "weight": [part.weight for part in source.slices],
            "cells": [by_slice.tolist() for by_slice in source.unpooled],
        }
        compare(stored["counts"], counts, "counts")
    return {
        **stored,
        "ties": {name: [*copies] for name, copies in dataset.ties.items()},
        "variables": [*map(variable_entry, source.model.variables)],
        "report": {**report, "withheld": False, "feasibility": None},
    }


def _listed_cells(variable: Variable) -> Json:
    if isinstance(variable, Numeric):
        return {"name": variable.name, "cuts": [repr(float(cut)) for cut in variable.cuts]}
    return {"name": variable.name, "categories": [*map(str, variable.categories)]}


def _require_subject(document: Json, dataset: Dataset) -> None:
    """Require the report to be whole, and to be about the model and the people that were read."""
    report = document["report"]
    table = document["table"]
    hashes = _hashes(document)
    model = dataset.problem.model
    keys = {*_FIRST_KEYS, *_LATER_KEYS, *(["feasibility"] if model.kind == "tree" else [])}
    require(keys <= report.keys(), f"it lacks {listing(sorted(keys - report.keys()))}")
    for limit in (report["policy"]["max_gap"], report["policy"]["min_ratio"]):
        require(re.fullmatch(r"[0-9]+(/[0-9]+)?", limit), "a limit is not a fraction")
    if dataset.declared or dataset.in_memory == table["in_memory"]:
        require(table["sha256"] == dataset.table.sha256(), "it was made for another table")
    expected = {
        "positive": value_text(model.classes[model.favourable]),
        "model": {
            "sha256": hashes["model"],
            "kind": model.kind,
            "classes": [*map(value_text, model.classes)],
            "trees": len(model.trees),
            "threshold": dataset.threshold,
        },
        "table": {"sha256": hashes["table"], "label": dataset.label, "weight": dataset.weight},
        "given": [*dataset.problem.given],
    }
    compare(report, expected, "report")
    if document["version"] >= 3:
        compare(report["table"], {"label_positive": dataset.label_positive}, "report.table")
    if not dataset.declared:
        compare(document["ties"], {name: [*t] for name, t in dataset.ties.items()}, "ties")


def _quickly(model: Model, cells: CellColumns) -> Bools:
    pack(model)
    return favoured(model, cells)


def _earned(
    document: Json, dataset: Dataset, options: Options, other_readings: OtherReadings
) -> tuple[str, tuple[str, ...]]:
    """Give the verdict that stands in spite of what was assumed, and the doubts about it.

    A certificate from before a doubt was known stays valid, but no longer certifies its verdict.
    """
    report = document["report"]
    verdict = report["verdict"]
    is_current = document["version"] >= 3
    assumed = dataset.findings.about(FOR_POOLED_RATES if report["pooled"] else FOR_RATES)
    standing = [each for each in assumed if each.doubt]
    doubts = tuple(each.doubt for each in standing if each.doubt)
    if verdict == "holds" and standing:
        is_new = not is_current and all(each.topic != "ties" for each in standing)
        require(is_new, "the table speaks against a guess")
        return "undecided", doubts
    found = overall(report["populations"].values())
    # Withholding a violation needs a reason, and claiming either verdict needs there to be none.
    if found == "undecided" or (found, verdict) == ("holds", "undecided"):
        return verdict, doubts
    contested: tuple[str, ...] = ()
    is_open = any(each.alternatives and (found == "holds" or each.is_suspect) for each in assumed)
    groups = (group for result in report["populations"].values() for group in result["groups"])
    rates = (float(Fraction(rate["lower"])) for g in groups if (rate := g["rates"]["positive"]))
    if is_open or (found == "holds" and any(signs_in_rows(dataset, options, rates))):
        contested = other_readings(dataset, options, report)
    if verdict == "undecided":
        require(contested, "it states a doubt that the table does not")
    elif contested:
        require(not is_current, f"another reading overturns its verdict. {contested[0][:-1]}")
    return ("undecided", contested) if contested else (verdict, doubts)


def _sentences(document: Json, verdict: str, confirmed: Confirmed) -> Iterator[str]:
    """Say what was confirmed, with every choice that the verdict rests on. Each can turn it."""
    report = document["report"]
    policy = report["policy"]
    rows = report["table"]["rows"]
    yield (
        f"The verdict '{verdict}' follows from the model and "
        f"{f'{rows:,} rows' if rows else 'the population file'}, for "
        f"{', '.join(report['sensitive'])} under {' and '.join(report['populations'])}"
        f"{' (pooled)' if report['pooled'] else ''}, on {', '.join(policy['metrics'])} with gap "
        f"{policy['max_gap']} and ratio {policy['min_ratio']}. The favourable class is "
        f"{report['positive']}."
    )
    options = {**document["options"], "min_group_size": policy["min_group_size"] or None}
    if reference := policy.get("reference"):
        options["reference"] = ",".join(map("=".join, reference.items()))
    flags = [
        flag(name) if each is True else f"{flag(name)} {each}"
        for name, value in options.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and each is not False
    ]
    ties = document.get("ties", {}).items()
    flags += [f"--same-as {copy}={name}" for name, copies in ties for copy in copies]
    yield f"Options: {' '.join(dict.fromkeys(flags))}."
    if rows:
        groups = next(iter(report["populations"].values()))["groups"]
        left_out = sum(group["rows"] for group in groups if not group["compared"])
        left_out += report["table"]["unknown_group_rows"] + report["excluded_rows"]
        yield f"Rows in no compared group: {left_out:,}."
    yield f"Parts checked: {confirmed.parts:,}."
    if report["basis"] == "sampled":
        yield f"The verdict is sampled, not proved, with a {_chance(confirmed.risk)}."
    if confirmed.draws:
        yield f"{confirmed.draws:,} fresh draws bear out the sampled claims."


def _chance(risk: float) -> str:
    # Not `risk_text`, whose module would load the prover's sympy.
    return f"chance of error under {risk:.12g}".replace("e-0", "e-")
