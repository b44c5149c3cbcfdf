"""`fairverify.exact`."""

from dataclasses import replace

from fairverify._analyses.exact.readings import analysis_of, earned_report
from fairverify._analyses.exact.run import Analysis
from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._evidence.certificate.writer import certified_report
from fairverify._files import write_whole
from fairverify._ir.model import CalledModel, Model
from fairverify._options import Options
from fairverify._report.baseline import Baseline
from fairverify._report.report import Report


def run(model: object, data: object, options: Options) -> Report:
    baseline = Baseline.read(path) if (path := options.outputs.baseline) else None
    rebuilds = bool({*options.population.population} - {"observed"})
    dataset = load(model, data, options, may_call=True, rebuilds=rebuilds, declares=True)
    _check_trees(dataset.problem.model, dataset.why_called, options)
    analysis = analysis_of(dataset, options, record=bool(options.outputs.certificate))
    return _reported(analysis, baseline)


def _check_trees(model: Model, why_called: str | None, options: Options) -> None:
    if options.outputs.certificate and isinstance(model, CalledModel):
        raise InputError(f"--certificate needs the model's trees. {why_called} Leave it out.")
    if options.outputs.paths and model.kind != "tree":
        raise InputError(f"--paths needs a single tree, not a {model.description}.")


def _reported(analysis: Analysis, baseline: Baseline | None) -> Report:
    """It also writes the certificate, if one is asked for."""
    outputs = analysis.options.outputs

    def report_of(run: Analysis) -> Report:
        return replace(earned_report(run, baseline), _paths=run.paths() if outputs.paths else None)

    if not outputs.certificate:
        return report_of(analysis)
    report, certificate = certified_report(analysis, report_of)
    write_whole(outputs.certificate, certificate)
    return report
