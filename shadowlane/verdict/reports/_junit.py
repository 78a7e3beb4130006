from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from diffing import Check
from shadowlane.verdict.reports import Report, content


def render(report: Report) -> str:
    """A test per check, and one for the verdict, which fails on `wait` too: that is no pass."""
    verdict = report.verdict
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="shadowlane")
    overall = SubElement(suite, "testcase", classname="shadowlane", name="verdict")
    if verdict.verdict != "pass":
        message = content.printable(verdict.reason)
        SubElement(overall, "failure", type=verdict.verdict, message=message).text = message
    findings = [
        "{}: candidate {}, control {}, example {}".format(*content.finding_row(total, verdict))
        for total in content.top_findings(report)
    ]
    findings += [
        "{}: candidate {}, control {}, example {}".format(*content.theme_row(theme))
        for theme in verdict.themes
    ]
    changes = [f"Changed: {each}" for each in content.what_changed(report)]
    lines = [content.summary(verdict), *findings, *changes, *content.remarks(report)]
    lines += content.account_lines(verdict)
    SubElement(overall, "system-out").text = "\n".join(lines)
    for check in verdict.checks:
        name = content.printable(check.name)
        case = SubElement(suite, "testcase", classname="shadowlane.checks", name=name)
        message = content.printable(f"{check.verdict}: {check.reason}")
        if check.verdict == "fail":
            SubElement(case, "failure", type="fail", message=message).text = _figures(check)
        elif check.verdict != "pass":
            SubElement(case, "skipped", message=message)
        if check.estimate is not None:
            SubElement(case, "system-out").text = _figures(check)
    for element in (root, suite):
        element.set("tests", str(len(suite)))
        element.set("failures", str(len(suite.findall("*/failure"))))
        element.set("errors", "0")
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode")


def _figures(check: Check) -> str:
    values = (check.estimate, check.low, check.high, check.limit)
    estimate, low, high, limit = (content.figure(check, value) for value in values)
    return f"excess {estimate} ({low} to {high}), limit {limit}, over {check.n} conversations"
