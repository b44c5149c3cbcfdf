"""`fairverify.exact`, which joins the analysis to the writer of certificates."""

from fairverify._analyses.exact.gate import Baseline
from fairverify._analyses.exact.report import Report
from fairverify._analyses.exact.run import Analysis, earned_findings
from fairverify._binding.load import load
from fairverify._errors import InputError
from fairverify._evidence.certificate.writer import certified_findings
from fairverify._files import write_whole
from fairverify._options import Options


def run(model: object, data: object, options: Options) -> Report:
    outputs = options.outputs
    baseline = Baseline.read(outputs.baseline) if outputs.baseline else None
    rebuilds = bool({*options.population.population} - {"observed"})
    dataset = load(model, data, options, may_call=True, rebuilds=rebuilds, declares=True)
    if outputs.certificate and (why := dataset.why_called):
        raise InputError(f"--certificate needs the model's trees. {why} Leave it out.")
    if outputs.paths and dataset.problem.model.kind != "tree":
        raise InputError(f"--paths needs a single tree, not a {dataset.problem.model.description}.")
    analysis = Analysis(dataset, options, record=bool(outputs.certificate))
    if not outputs.certificate:
        return Report.of(earned_findings(analysis, baseline))
    found, certificate = certified_findings(analysis, baseline)
    write_whole(outputs.certificate, certificate)
    return Report.of(found)
