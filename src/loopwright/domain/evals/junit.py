"""An evaluation's cases as a JUnit report, for CI."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from loopwright.domain.evals.results import CaseResult, Evaluation

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_junit(run_id: str, cases: list[CaseResult], found: Evaluation) -> bytes:
    counts = {
        "tests": str(len(cases)),
        "failures": str(sum(case.outcome == "failed" for case in cases)),
        "errors": str(sum(case.outcome == "error" for case in cases)),
    }
    report = Element("testsuites", counts)
    suite = SubElement(report, "testsuite", counts, name=found.suite, skipped="0")
    properties = SubElement(suite, "properties")
    for name, value in {"run": run_id, "memory_version": found.memory_version}.items():
        SubElement(properties, "property", name=name, value=value)
    for case in cases:
        test = SubElement(suite, "testcase", classname=found.suite, name=case.id)
        if case.outcome != "passed":
            tag = "failure" if case.outcome == "failed" else "error"
            kind = "out_of_budget" if case.out_of_budget else case.outcome
            SubElement(test, tag, type=kind, message=case.reason).text = case.reason
    indent(report)
    body = _NOT_XML.sub("\ufffd", tostring(report, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'.encode()
