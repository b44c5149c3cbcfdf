"""A document as JUnit XML that fits Jenkins's schema."""

from xml.etree import ElementTree

from fairverify._errors import printable
from fairverify._report.document import Case, Document
from fairverify._report.terminal import plain_text
from fairverify._verdict import overall

# An undecided metric is an error rather than a skip, so that no CI shows it green.
_PROBLEMS = {"violated": "failure", "undecided": "error"}
_COUNTS = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}


def junit(document: Document) -> bytes:
    """List the document's cases, and its verdict too unless they add up to it."""
    head, cases = document.gate or document.headline, list(document.cases)
    verdict = head.tone or "holds"
    if not cases or overall(case.verdict for case in cases) != verdict:
        cases.append(Case("", "verdict", " ".join([head.line(), *head.reasons]), verdict))
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(document.title))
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
    ElementTree.SubElement(suite, "system-out").text = plain_text(document.shareable())
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
