"""`fairverify.exact`."""

from dataclasses import replace
from typing import Any

from fairverify._analyses.exact.readings import earned_report
from fairverify._analyses.exact.run import Analysis
from fairverify._binding.declared.load import load_declared
from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._evidence.certificate.writer import AnyAnalysis, certified_report
from fairverify._files import is_population_file, write_whole
from fairverify._ir.model import Model
from fairverify._options import Options
from fairverify._report.baseline import Baseline
from fairverify._report.report import Report
from fairverify._report.result import write_outputs


def run(model: object, data: object, options: Options) -> Report:
    baseline = Baseline.read(path) if (path := options.outputs.baseline) else None
    judge = _on_file if is_population_file(data) else _on_table
    return write_outputs(judge(model, data, options, baseline), options)


def _on_table(model: object, data: object, options: Options, baseline: Baseline | None) -> Report:
    rebuilds = bool({*options.population.population} - {"observed"})
    dataset = load(model, data, options, may_call=True, rebuilds=rebuilds)
    _check_trees(dataset.problem.model, dataset.why_called, options)
    analysis = Analysis(dataset, options, record=bool(options.outputs.certificate))
    return _reported(analysis, baseline)


def _on_file(model: object, file: Any, options: Options, baseline: Baseline | None) -> Report:
    # Imported here so that a table does not pay for flint.
    from fairverify._analyses.declared import DeclaredAnalysis

    declaration = load_declared(model, file, options, may_call=True)
    _check_trees(declaration.problem.model, declaration.why_called, options)
    analysis = DeclaredAnalysis(declaration, options, record=bool(options.outputs.certificate))
    return _reported(analysis, baseline)


def _check_trees(model: Model, why_called: str | None, options: Options) -> None:
    if options.outputs.certificate and model.kind == "called":
        raise InputError(f"--certificate needs the model's trees. {why_called} Leave it out.")
    if options.outputs.paths and model.kind != "tree":
        raise InputError(f"--paths needs a single tree, not a {model.description}.")


def _reported(analysis: AnyAnalysis, baseline: Baseline | None) -> Report:
    """It also writes the certificate, if one is asked for."""
    outputs = analysis.options.outputs

    def report_of(run: AnyAnalysis) -> Report:
        if isinstance(run, Analysis):
            report = earned_report(run, baseline)
        elif baseline:
            gate = baseline.compare(run.report.populations, run.report.to_dict())
            report = run.report.gated(gate)
        else:
            report = run.report
        return replace(report, _paths=run.paths() if outputs.paths else None)

    if not outputs.certificate:
        return report_of(analysis)
    report, certificate = certified_report(analysis, report_of)
    write_whole(outputs.certificate, certificate)
    return report
