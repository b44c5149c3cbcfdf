"""A document as JUnit XML that fits Jenkins's schema."""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from fairverify._errors import printable
from fairverify._report.document import Case, Document
from fairverify._report.terminal import plain_text
from fairverify._report.terms import limit_phrase
from fairverify._report.text import basis_text, decimal
from fairverify._verdict import overall

if TYPE_CHECKING:
    from fairverify._report.report import Report

# An undecided metric is an error rather than a skip, so that no CI shows it green.
_PROBLEMS = {"violated": "failure", "undecided": "error"}
_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}


def junit_xml(report: "Report") -> bytes:
    changes = (
        {(c.population, c.metric): c for c in report._baseline.changes} if report._baseline else {}
    )
    cases = []
    for population, result in report.populations.items():
        for name in report._policy.deciding:
            metric, change = result.metrics[name], changes.get((population, name))
            value = (
                decimal(metric.judged, apart_from=metric.limit) if metric.judged else "undefined"
            )
            message = f"{name} is {value}; it must be {limit_phrase(name, metric.limit)}"
            if change:
                message += f"; the baseline has {decimal(change.earlier)} ({change.trend})"
            verdict = change.gate if change else metric.verdict
            basis, risk = (change.basis, change.risk) if change else (metric.basis, report.risk)
            if basis == "sampled":
                message += basis_text(verdict, basis, risk)
            cases.append(Case(population, name, message, verdict, basis))
    if doubts := report._subject.doubts:
        cases.append(Case("", "guesses", " ".join(doubts), "undecided"))
    return suite_xml(report._subject.sensitive, cases, str(report))


def suite_xml(attributes: Sequence[str], cases: Sequence[Case], output: str) -> bytes:
    return _suite(f"fairverify: {', '.join(attributes)}", cases, output)


def junit(document: Document) -> bytes:
    """List the document's cases, and its verdict too unless they add up to it."""
    head, cases = document.gate or document.headline, list(document.cases)
    verdict = head.tone or "holds"
    if not cases or overall(case.verdict for case in cases) != verdict:
        cases.append(Case("", "verdict", " ".join([head.line(), *head.reasons]), verdict))
    return _suite(document.title, cases, plain_text(document.shareable()))


def _suite(name: str, cases: Sequence[Case], output: str) -> bytes:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(name))
    # The schema allows properties in a suite, and not in a case.
    properties = ElementTree.SubElement(suite, "properties")
    for case in cases:
        place = printable(f"fairverify.{case.place}" if case.place else "fairverify")
        label, message = printable(case.name), printable(case.message)
        element = ElementTree.SubElement(suite, "testcase", classname=place, name=label)
        if case.basis:
            key = f"{place}.{label}.basis"
            ElementTree.SubElement(properties, "property", name=key, value=case.basis)
        if problem := _PROBLEMS.get(case.verdict):
            ElementTree.SubElement(element, problem, message=message, type=case.verdict)
        ElementTree.SubElement(element, "system-out").text = message
    for attribute, path in _COUNTS.items():
        for element in (root, suite):
            element.set(attribute, str(len(suite.findall(path))))
    ElementTree.SubElement(suite, "system-out").text = output
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
