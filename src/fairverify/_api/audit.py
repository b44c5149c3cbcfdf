"""`fairverify.audit`."""

from dataclasses import replace

from fairverify._analyses.audit.gate import StoredAudit, gate
from fairverify._analyses.audit.people import read_people
from fairverify._analyses.audit.report import AuditReport
from fairverify._analyses.audit.run import Audit
from fairverify._assumptions import FOR_RATES
from fairverify._files import write_whole
from fairverify._options import Options
from fairverify._report.junit import suite_xml


def run(data: object, options: Options) -> AuditReport:
    outputs, xlsx = options.outputs, options.outputs.xlsx
    before = StoredAudit.read(outputs.baseline) if outputs.baseline else None
    people = read_people(data, options)
    report = Audit(people, options).report()
    if before:
        now = StoredAudit.of("", report.to_dict())
        found = gate(before, now, report._policy, report.confidence)
        is_in_doubt = bool(people.dataset.findings.doubts(FOR_RATES))
        report = replace(report, _gate=replace(found, is_in_doubt=is_in_doubt))
    if outputs.html:
        from fairverify._html.audit_page import audit_page

        write_whole(outputs.html, audit_page(report, people.dataset, options))
    if xlsx:
        write_whole(xlsx, report._workbook(outputs))
    if outputs.junit:
        cases = report._cases()
        write_whole(outputs.junit, suite_xml(report._subject.sensitive, cases, str(report)))
    return report
