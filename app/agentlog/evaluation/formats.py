"""A report as JSON, as JUnit's XML, and as the lines that describe one case."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from xml.etree.ElementTree import Element, SubElement, tostring

import orjson

from agentlog.differences import difference
from agentlog.evaluation.cases import Case
from agentlog.evaluation.report import EvalReport

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def report_json(report: EvalReport) -> Iterator[str]:
    """One JSON object, in lines: each case has one."""
    spent = {"model_calls": report.model_calls, "cost": report.cost}
    head = orjson.dumps({"counts": report.counts, "skipped": report.skipped, "spent": spent, "cases": []})
    yield head.decode().removesuffix("]}")
    for n, case in enumerate(report.cases(), 1):
        yield orjson.dumps(asdict(case) | {"passed": case.passed}).decode() + "," * (n < report.total)
    yield "]}"


def case_lines(case: Case) -> Iterator[str]:
    """What changed, as a diff: the writes first."""
    yield from (f"-{call}" for call in case.missing_writes)
    yield from (f"+{call}" for call in case.extra_writes)
    yield from filter(None, [case.detail, *case.unmet])
    if not case.detail and (lines := difference(case.before.answer, case.after.answer, "", "")):
        yield "answer:"
        yield from (line for line in lines[2:] if not line.startswith("@@"))
    if judged := case.judgement:
        yield f"{judged.verdict} (model-labelled, by {judged.judge}): {judged.reason}"


def report_junit(report: EvalReport) -> Iterator[bytes]:
    """An inconclusive case is an error, and any other that did not pass is a failure."""
    errors = report.counts["inconclusive"]
    totals = f'tests="{report.total}" failures="{report.not_passed - errors}" errors="{errors}"'
    yield b'<?xml version="1.0" encoding="utf-8"?>\n'
    yield f'<testsuites {totals}><testsuite {totals} name="agentlog eval">'.encode()
    for case in report.cases():
        element = Element("testcase", classname="agentlog.eval", name=_NOT_XML.sub("?", case.name))
        text = _NOT_XML.sub("?", "\n".join(case_lines(case)))
        if not case.passed:
            tag = "error" if case.verdict == "inconclusive" else "failure"
            SubElement(element, tag, type=case.verdict, message=case.verdict).text = text
        elif text:
            SubElement(element, "system-out").text = text
        yield tostring(element, encoding="unicode").encode()
    yield b"</testsuite></testsuites>"
