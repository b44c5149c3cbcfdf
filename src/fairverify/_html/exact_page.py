"""The page of `exact`."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

from fairverify._analyses.exact import Analysis
from fairverify._analyses.individual import run as individual
from fairverify._analyses.individual.result import reasons as individual_reasons
from fairverify._analyses.proxies import attribution, wording
from fairverify._binding.dataset import Dataset
from fairverify._binding.declared.load import Declaration
from fairverify._errors import InputError
from fairverify._html import environment
from fairverify._html.charts import charts_of, groups_of
from fairverify._html.exact_screen import exact_screen
from fairverify._html.gap_paths import gap_paths
from fairverify._html.rechecking import check_command, exact_command, is_from_files, versions
from fairverify._options import Budget, Options
from fairverify._report.report import Report

_LIBRARIES = ("numpy", "scikit-learn", "sympy", "z3-solver", "numba")
_WITNESS_SECONDS = 10


def exact_page(analysis: Analysis, report: Report, options: Options) -> str:
    dataset = analysis.dataset
    # With no time to search, an ensemble's proxies are the same on every run.
    budget = Budget(time_limit=0, jobs=options.budget.jobs, seed=options.budget.seed)
    inputs = replace(options, budget=budget)
    return rates_page(
        dataset,
        report,
        options,
        paths=gap_paths(analysis, report),
        **_ranked_proxies(dataset, report, inputs),
        **_witnesses(dataset, inputs),
    )


def rates_page(
    dataset: Dataset | Declaration, report: Report, options: Options, **of_rows: Any
) -> str:
    """`of_rows` fills the sections that need a table, which a population file's page lacks."""
    page = environment().get_template("exact.html")
    return page.render(
        report=report,
        wording=wording,
        outputs=options.outputs,
        subject=report._subject,
        screen=exact_screen(report),
        groups=groups_of(report),
        charts=charts_of(report),
        **of_rows,
        command=exact_command(dataset, options),
        check_command=check_command(dataset, options),
        from_files=is_from_files(dataset, options),
        versions=versions(*_LIBRARIES, *([] if of_rows else ["python-flint"])),
    )


def _ranked_proxies(dataset: Dataset, report: Report, inputs: Options) -> dict[str, Any]:
    own = None if report._pooled else report.populations.get("independent")
    rates = [group.rates["positive"] for group in own.groups] if own else []
    known = {at: rate for at, rate in enumerate(rates) if rate}
    try:
        found = attribution.analyse(dataset, inputs, known)
    except InputError as error:
        return {"proxies": None, "proxy_notes": [f"This was not checked. {error}"]}
    notes = [note for note in found._subject.notes if note not in report._subject.notes]
    return {"proxies": found, "proxy_notes": notes}


def _witnesses(dataset: Dataset, inputs: Options) -> dict[str, Any]:
    # The page leaves out the share of all inputs, so any bounds on it will do.
    budget = replace(inputs.budget, time_limit=_WITNESS_SECONDS, tolerance=Fraction(1))
    inputs = replace(inputs, individual=replace(inputs.individual, assume=inputs.question.given))
    try:
        result = individual.analyse(dataset, replace(inputs, budget=budget))
    except InputError as error:
        return {"individual": None, "individual_reasons": [f"This was not checked. {error}"]}
    reasons = individual_reasons(result)
    if result.verdict == "undecided":
        reasons[0] = (
            f"Neither a witness nor a proof was found in {_WITNESS_SECONDS} seconds. "
            "`fairverify individual` can search for longer."
        )
    if result.verdict == "holds":
        reasons += result._notes
    return {"individual": result, "individual_reasons": reasons}
