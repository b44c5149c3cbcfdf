"""Writes down the evidence for a report."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._analyses.exact.findings import Findings
from fairverify._analyses.exact.gate import Baseline
from fairverify._analyses.exact.run import Analysis, earned_findings
from fairverify._binding.dataset import Dataset
from fairverify._engines.probabilities import Rates
from fairverify._errors import InputError
from fairverify._evidence.certificate import format
from fairverify._ir.bound import Bound, parse_fraction
from fairverify._ir.margin import terms_of
from fairverify._ir.model import FAVOURABLE, LEAF, OPEN, UNFAVOURABLE, Model, Partition
from fairverify._ir.variables import runs
from fairverify._json import as_json, present
from fairverify._options import Options
from fairverify._options.shared import LIMITS, TRUST
from fairverify._populations.base import BoxPopulation
from fairverify._populations.network import ChowLiuNetwork

_MARKS = {FAVOURABLE: format.FAVOURABLE, UNFAVOURABLE: format.UNFAVOURABLE, OPEN: format.OPEN}
_ONE_OPEN_PART = {"splits": [], "nodes": [format.OPEN]}
_WIDER = "The proved bounds are those that a certificate can hold. Without one they narrow faster."


def certified_findings(analysis: Analysis, baseline: Baseline | None) -> tuple[Findings, str]:
    """Give the findings to show, and the certificate's text. `analysis` is one that records.

    Asking for a certificate must not cost the verdict. So where the record leaves it open, the
    usual search has its turn.
    """
    found = earned_findings(analysis, baseline)
    searches = analysis.rates.values()
    if any(each.grids or each.stop in ("time-limit", "size-limit", "stalled") for each in searches):
        found = replace(found, subject=replace(found.subject, notes=(*found.subject.notes, _WIDER)))
    text = _certificate_text(analysis, found)
    is_partial = any((each.partition or each.grids) and each.stop != "closed" for each in searches)
    if any(each.stop == "skipped" for each in searches):
        # No record covers a convolution of pairs, or one under a population file.
        dataset = analysis.dataset
        is_partial |= terms_of((dataset.declared or dataset.problem).model) is not None
    is_interrupted = any("interrupted" in (each.stop, each.draws_stop) for each in searches)
    if _left_open(found) and is_partial and not is_interrupted:
        plain = earned_findings(Analysis(analysis.dataset, analysis.options), baseline)
        if _left_open(plain) < _left_open(found):
            return replace(plain, certified=found.verdict), text
    return found, text


def _left_open(found: Findings) -> int:
    """Count what is undecided: the verdict, and the exit code, which a baseline sets on its own."""
    return [found.computed, (found.gate or found).verdict].count("undecided")


def other_readings(
    dataset: Dataset, options: Options, report: Mapping[str, Any]
) -> tuple[str, ...]:
    """Give the doubts for which `exact` would withhold the verdict of these checked figures."""
    policy, populations = report["policy"], report["populations"]
    limits = {name: policy.get(name) for name in ("max_gap", "min_ratio", "reference")}
    limits |= {"metric": policy["metrics"], "min_group_size": policy["min_group_size"] or None}
    stated = {"population": [*populations], "pooled": report["pooled"], **limits}
    # A limit that counted as given would add a metric to those that decided.
    asked = replace(Options.of({**options.given, **stated}), given=options.given)
    analysis = Analysis(dataset, asked)

    def bounds(groups: Any, key: str) -> list[Bound | None]:
        ends = (g.get(key, {}).get(rate) for g in groups for rate in dataset.problem.rates)
        return [e and Bound(parse_fraction(e["lower"]), parse_fraction(e["upper"])) for e in ends]

    analysis.rates = {
        name: Rates(bounds(entry["groups"], "rates"), sampled=bounds(entry["groups"], "sampled"))
        for name, entry in populations.items()
    }
    earned = earned_findings(analysis, None)
    return earned.subject.doubts if earned.verdict == "undecided" else ()


def input_options(options: Options) -> dict[str, Any]:
    """Give the options with which `check` reads the model and the table again, as JSON."""
    roles, given = options.question, options.given
    if isinstance(roles.sensitive, Mapping) or np.ndim(roles.label) or np.ndim(roles.row_weights):
        raise InputError(
            "A certificate refers to columns by name. Put the sensitive attributes, the label and "
            "the weights in the table."
        )
    stored: dict[str, Any] = {}
    checked = vars(roles) | vars(options.reading)
    for name in sorted(checked.keys() & given.keys() - {*TRUST, *LIMITS}):
        value = given[name]
        if isinstance(value, Mapping):
            stored[name] = checked[name]
        elif name == "threshold" or (name == "missing" and np.isnan(checked[name])):
            stored[name] = str(value)
        else:
            stored[name] = value if np.isscalar(value) else [*map(str, value)]
    return stored


def _certificate_text(analysis: Analysis, found: Findings) -> str:
    dataset = analysis.dataset
    model = (dataset.declared or dataset.problem).model
    certificate = {
        "format": format.FORMAT,
        "version": format.VERSIONS[-1],
        "model": {"sha256": dataset.reading.sha256},
        "options": input_options(analysis.options),
        "variables": [format.variable_entry(each) for each in model.variables],
        **_evidence(analysis, model),
        "report": as_json(found),
    }
    certificate["digest"] = format.digest(certificate)
    # One line for each part of the certificate: indenting a partition would triple its size.
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in certificate.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _evidence(analysis: Analysis, model: Model) -> dict[str, Any]:
    """Store no count or mass, since the checker derives each from the table or the file."""
    dataset = analysis.dataset
    boxed = {each.name: each for each in analysis.populations if isinstance(each, BoxPopulation)}
    partitions = []
    if model.kind == "tree":
        (tree,) = model.trees
        outcomes = np.where(model.favours([tree.value]), FAVOURABLE, UNFAVOURABLE)[:, None]
        partitions.append(_partition_entry(Partition(model.splits, replace(tree, value=outcomes))))
    entries: dict[str, dict[str, Any]] = {name: {} for name in analysis.rates}
    for name, rates in analysis.rates.items():
        if not (dataset.declared or (name in boxed and any(rates.bounds))):
            continue
        if model.kind != "tree":
            found = rates.partition
            partitions.append(_partition_entry(found) if found else _ONE_OPEN_PART)
        population = boxed.get(name)
        networks = [*_shapes(population)] if isinstance(population, ChowLiuNetwork) else None
        entries[name] = present(partition=len(partitions) - 1, networks=networks, grids=rates.grids)
    return {
        "table": {"sha256": dataset.table.sha256(), "in_memory": dataset.in_memory},
        **({} if dataset.declared else {"ties": dataset.ties}),
        "partitions": partitions,
        "populations": entries,
    }


def _shapes(population: ChowLiuNetwork) -> Iterator[dict[str, Any] | None]:
    """Give the shape of each slice's network. The checker counts its tables afresh."""
    for index, is_defined in enumerate(population.defined):
        network = population.distribution(index) if is_defined else None
        yield {"parents": network.parents, "states": network.states} if network else None


def _partition_entry(partition: Partition) -> dict[str, Any]:
    tree = partition.tree
    left, right, split = tree.left.tolist(), tree.right.tolist(), tree.split.tolist()
    used: dict[int, int] = {}
    nodes: list[int | str] = []
    pending = [0]
    while pending:
        node = pending.pop()
        if split[node] == LEAF:
            nodes.append(_MARKS[tree.value[node, 0]])
        else:
            nodes.append(used.setdefault(split[node], len(used)))
            pending += [right[node], left[node]]
    splits = [partition.splits[index] for index in used]
    return {
        "splits": [{"variable": int(s.variable), "left": list(runs(s.left))} for s in splits],
        "nodes": nodes,
    }
