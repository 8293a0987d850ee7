"""The results as JUnit XML, which CI systems show."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from treadle.core.text import harmless, one_line
from treadle.evals.reports.phrases import scores_of, tally
from treadle.evals.results import CaseResult, Results

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(results: Results) -> str:
    """Against a baseline, a failure that is no regression is a skip, so that the report agrees with the exit code."""
    pairs = results.comparison.cases if results.comparison and not results.versus else ()
    falls = ("regressed", "worse") if results.comparison and results.comparison.regressed else ()
    excused = {pair.name for pair in pairs if pair.change not in falls}
    top = Element("testsuites", name="treadle eval")
    for side in results.sides:
        suite = SubElement(top, "testsuite", name=_xml_safe(side.label or "cases"), timestamp=side.started[:19])
        suite.extend([_test(case, side.label, is_excused=case.name in excused) for case in side.cases])
        _count(suite, side.summary.seconds)
    _count(top, results.summary.seconds)
    ElementTree.indent(top)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(top, encoding="unicode")}\n'


def _test(case: CaseResult, label: str, *, is_excused: bool) -> Element:
    seconds = sum(one.seconds for one in case.attempts)
    test = Element(
        "testcase", name=_xml_safe(case.name), classname=_xml_safe(label or case.file), time=f"{seconds:.3f}"
    )
    test.set("file", _xml_safe(case.file))
    if case.outcome == "failed" and is_excused:
        SubElement(test, "skipped", message=_xml_safe(f"It fails, but is no regression. {one_line(case.reason, 200)}"))
    elif not case.passed:
        SubElement(test, _TAGS[case.outcome], message=_xml_safe(one_line(case.reason, 200))).text = _xml_safe(
            case.reason
        )
    lines = [f"Passes: {tally(case.passes, case.graded)}"] if case.graded else []
    if scores := scores_of(case.attempts):
        lines.append(f"A model's scores: {scores}")
    lines += (f"{one.outcome}: treadle trace {one.session_id}" for one in case.attempts if one.session_id)
    if lines:
        SubElement(test, "system-out").text = _xml_safe("\n".join(lines))
    return test


def _count(element: Element, seconds: float) -> None:
    for name, tag in {"tests": "testcase", **_COUNTS}.items():
        element.set(name, str(len(element.findall(f".//{tag}"))))
    element.set("time", f"{seconds:.3f}")


def _xml_safe(text: str) -> str:
    """XML has no way to write some characters."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", harmless(text))
