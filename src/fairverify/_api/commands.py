"""Every command. So that `--help` is quick, each imports its work only when it is called."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fairverify._api import command
from fairverify._options import Options, PathLike
from fairverify._options import commands as takes
from fairverify._options.shared import TRUST

if TYPE_CHECKING:
    import pandas as pd

    import fairverify as fv

_JUDGE, _FIX = "Judge a model", "Explain and fix"
_EVIDENCE, _PAPER = "Evidence and PAT", "The paper's methods"


@command(takes.DemoSettings, _JUDGE, "--out demo")
def demo(options: Options) -> "fv.Demo":
    """Train a tree on the embedded Adult data and verify it.

    The files are `tree.skops`, the held-out rows `adult.csv`, and `train.csv`.

    Returns a `Demo`: its `report` is that of `exact`, by sex.
    """
    from fairverify._api.demo import run

    return run(options)


@command(takes.ReviewSettings, _JUDGE, "model.json people.csv --sensitive sex --html review.html")
def review(model: object, data: object, options: Options) -> "fv.Review":
    """Do a whole review, with one verdict and one page.

    It runs audit, exact, individual and segments, which decide, then proxies and, after a
    violation, the search of repair. A deciding part that cannot run leaves the verdict undecided.

    Returns a `Review`: the `verdict`, the result of each of its `parts`, and why others were
    `skipped`.

    >>> found = fairverify.review(model, frame, sensitive="sex", label="repaid", positive=1)
    >>> found.verdict, found.parts["audit"].to_frame()
    """
    from fairverify._api.review import run

    return run(model, data, options)


@command(takes.AuditSettings, _JUDGE, "loans.csv --scores score --threshold 620 --sensitive sex")
def audit(data: object, options: Options) -> "fv.AuditReport":
    """Test scores, decisions, amounts or a model for adverse impact, telling a finding from chance.

    The rows are taken as a sample of people. Each attribute, and each intersection, is compared
    with its reference group, and the verdict has a confidence for the run as a whole.

    Returns an `AuditReport`: the `verdict`, and under `views` each group's rates and its ratio with
    an interval.

    >>> report = fairverify.audit(frame, scores="score", threshold=620, sensitive=["sex", "race"])
    >>> report.verdict, report.views[0].groups[0].ratio
    """
    from fairverify._analyses.audit.run import run

    return run(data, options)


@command(takes.ExactSettings, _JUDGE, "tree.skops people.csv --sensitive sex --label income")
def exact(model: object, data: object, options: Options) -> "fv.Report":
    """Verify each group's rates and the fairness metrics, as exact fractions or certified bounds.

    By default the populations are independent and observed, and the verdict must hold in both.
    With a population file in place of the table, the one population is that declared there.

    Returns a `Report`: the `verdict`, and under `populations` each group's rates and the metrics.

    >>> report = fairverify.exact(tree, frame, sensitive=["sex", "age:25,62"], label="income")
    >>> report.populations["observed"].metrics["disparate_impact"].value
    """
    from fairverify._api.exact import run

    return run(model, data, options)


@command(takes.IndividualSettings, _JUDGE, "forest.skops people.csv --sensitive sex")
def individual(model: object, data: object, options: Options) -> "fv.IndividualResult":
    """Prove that the sensitive attributes alone never change a decision, or find who is affected.

    Returns an `IndividualResult`: the `verdict`, and the `witnesses` of a violation.

    >>> result = fairverify.individual(forest, frame, sensitive="sex", assume="age >= 18")
    >>> result.verdict, result.witnesses[0].a, result.witnesses[0].b
    """
    from fairverify._analyses.individual.run import run

    return run(model, data, options)


@command(takes.SegmentsSettings, _JUDGE, "loans.csv --decisions approved --sensitive sex")
def segments(data: object, options: Options) -> "fv.SegmentReport":
    """Search every combination of a few conditions for a group that is hurt, or for many errors.

    Returns a `SegmentReport`: the `verdict`, the number `searched`, and the worst `segments`. Each
    has `where`, a condition that `given` takes, and as `figure` its ratio or error rate.

    >>> found = fairverify.segments(frame, decisions="hired", positive=1, sensitive="sex")
    >>> found.verdict, found.segments[0].where, found.segments[0].figure
    """
    from fairverify._analyses.segments.run import run

    return run(data, options)


@command(
    takes.ProbeSettings, _JUDGE, "network.skops people.csv --sensitive sex --witnesses pairs.csv"
)
def probe(model: object, data: object, options: Options) -> "fv.ProbeResult":
    """Test any model, as a black box, for decisions that the sensitive attributes alone change.

    A find is a violation. Finding nothing proves nothing, so it is undecided. The table gives each
    input's range and categories, and the rows to start from.

    Returns a `ProbeResult`: how many of the `generated` inputs were `discriminatory`, and the
    `witnesses`.

    >>> result = fairverify.probe(network, frame, sensitive="sex", budget=1000, seed=0)
    >>> result.discriminatory, result.generated, result.witnesses[0].a
    """
    from fairverify._analyses.probe.run import run

    return run(model, data, options)


@command(takes.ProxiesSettings, _FIX, "tree.skops people.csv --sensitive sex")
def proxies(model: object, data: object, options: Options) -> "fv.ProxyReport":
    """Explain a gap: direct use of the attribute, and the columns that stand in for it.

    With no sensitive attribute, scan the columns for the groups that the model treats most
    unequally.

    Returns a `ProxyReport`: its `proxies` and `values`, strongest first. Each `carries` the part of
    the gap that goes when its frequencies are pooled, and `reveals` the group to some degree from 0
    to 1.

    >>> found = fairverify.proxies(tree, frame, sensitive="sex")
    >>> found.proxies[0].variable, found.proxies[0].carries, found.values[0].condition
    """
    from fairverify._analyses.proxies.run import run

    return run(model, data, options)


@command(
    takes.RepairSettings,
    _FIX,
    "model.skops applicants.csv --sensitive sex --label repaid --positive 1 --out repaired.skops",
)
def repair(model: object, data: object, options: Options) -> "fv.Repair":
    """Give a model new scores that meet a fairness limit at the same share approved.

    One part of the table chooses, and the rest confirms. The new model is saved in its own format,
    loaded again and verified before it is written. If nothing is confirmed, nothing is written,
    and the exit code is 3.

    Returns a `Repair`: the new `model`, its figures `before` and `after`, and the `frontier` of the
    search.

    >>> fairer = fairverify.repair(model, validation, sensitive="sex", label="repaid", positive=1)
    >>> fairer.model.predict(applicants)
    """
    from fairverify._analyses.repair.run import run

    return run(model, data, options)


@command(
    takes.CompareSettings,
    _FIX,
    "loans.csv --scores pd --scores pd2 --lower-is-better --threshold 0.2 --sensitive race "
    "--label defaulted --label-positive 0",
)
def compare(data: object, options: Options) -> "fv.Comparison":
    """Tell whether a challenger is less discriminatory than the champion, at a comparable bad rate.

    The exit code is 1 if one is, 0 if none is, and 3 if the rows do not settle it.

    Returns a `Comparison`: the `verdict`, and the `models` with their figures and their differences
    from the champion.

    >>> found = fairverify.compare(loans, model=[old, new], sensitive="race", label="repaid")
    >>> [entry.name for entry in found.models if entry.is_alternative]
    """
    from fairverify._analyses.compare import run

    chosen = options.compare
    first = next((name for name in options.given if name in ("model", "scores")), None)
    if first == "scores" and chosen.scores and not chosen.champion:
        options = replace(options, compare=replace(chosen, champion=chosen.scores[0]))
    return run(data, options)


@command(takes.CheckSettings, _EVIDENCE, "proof.json tree.skops people.csv")
def check(certificate: Any, model: object, data: object, options: Options) -> "fv.Check":
    """Re-check a certificate against the model and the table, without the engines.

    Returns a `Check`: its `verdict` is "valid" or "invalid". A valid certificate may well prove
    that the model is unfair: `certified_verdict` says.
    """
    from fairverify._evidence.certificate.check import check

    def other_readings(*arguments: Any) -> tuple[str, ...]:
        # It can only withhold a verdict, and most checks never load the engines for it.
        from fairverify._evidence.certificate import writer

        return writer.other_readings(*arguments)

    trust = {name: getattr(options.reading, name) for name in TRUST}
    return check(certificate, model, data, trust, other_readings)


@command(takes.PopulationSettings, _EVIDENCE, "people.csv --sensitive sex --out people.toml")
def population(data: object, options: Options) -> "fv.Population":
    """Write a table's frequencies as a population file, to edit or to use in place of the rows.

    Identifiers are left out, and values that only a few rows have are merged.

    Returns a `Population`: the `file`, its `variables`, and the fewest rows behind any of its
    lists.

    >>> fairverify.population(frame, sensitive="sex", out="people.toml")
    >>> fairverify.exact(tree, "people.toml", sensitive="sex")
    """
    from fairverify._analyses.population.run import run

    return run(data, options)


@command(
    takes.ExportSettings,
    _EVIDENCE,
    "tree.skops people.csv --sensitive sex --format pcsp --out models",
)
def export(model: object, data: object, options: Options) -> "fv.Export":
    """Write models for PAT, Storm, PRISM or an SMT solver, with the exact answer to each.

    One file per group and rate. The default population is per-split, or independent for ensembles.

    Returns an `Export`: the files that were written, as the folder's manifest lists them.

    >>> fairverify.export(tree, frame, sensitive="sex", format="pcsp", out="models")
    """
    from fairverify._evidence.export import run

    return run(model, data, options)


@command(takes.CrosscheckSettings, _EVIDENCE, "models --pat PAT3.Console.exe")
def crosscheck(folder: PathLike, options: Options) -> "fv.Crosscheck":
    """Compare PAT's answers to an export with the exact values.

    Returns a `Crosscheck`: the `verdict`, and a comparison for each model.
    """
    from fairverify._evidence.crosscheck import run

    return run(folder, options)


@command(takes.EnvelopeSettings, _PAPER, "tree.skops people.csv --sensitive sex --sensitive race")
def envelope(model: object, data: object, options: Options) -> "fv.Envelope":
    """Find the lowest and highest rate among all groups, even millions, without listing them.

    It is always pooled, so it shows the model's direct use of the attributes.

    Returns an `Envelope`: for each of its `rates`, outer bounds and the groups with the lowest and
    highest rate.

    >>> span = fairverify.envelope(tree, frame, sensitive=["sex", "race"]).rates["positive"]
    >>> span.outer, span.min.rate, span.min.group
    """
    from fairverify._analyses.envelope.run import run

    return run(model, data, options)


@command(takes.ExplainSettings, _PAPER, "forest.skops train.csv --out rules.json")
def explain(model: object, data: object, options: Options) -> "fv.Explanation":
    """Simplify a forest into weighted rules, as the paper does, and measure their fidelity.

    Particle swarm search tunes whichever of theta, phi, psi and k are not given, on 70% of the
    table; the fidelity is measured on the rest. The rule list is a model for the other commands,
    whose results then describe the rules.

    Returns an `Explanation`: the rule list as `model`, its `fidelity`, and the `baseline` that a
    constant reaches.

    >>> rules = fairverify.explain(forest, train, label="income")
    >>> fairverify.exact(rules.model, test, sensitive="sex", population="per-split")
    """
    from fairverify._analyses.explain.explanation import run

    return run(model, data, options)


@command(
    takes.MitigateSettings,
    _PAPER,
    "train.csv --method augmentation --sensitive sex --out fairer.csv",
)
def mitigate(data: object, options: Options) -> "pd.DataFrame":
    """Change a training table by one of the paper's two mitigations, to retrain on.

    Verify the new model on rows that were not changed.

    Returns a `pandas.DataFrame`: the new table.

    >>> fairer = fairverify.mitigate(train, method="augmentation", sensitive="sex")
    """
    from fairverify._analyses.mitigate import run

    result = run(data, options)
    for warning in result.warnings:
        warnings.warn(warning, stacklevel=4)
    return result.table.frame()
