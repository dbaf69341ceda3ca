"""Words the report of `omx doctor`."""

import itertools
from collections.abc import Iterator

from omx.report.install_results import DoctorReport
from omx.report.lines import LONGEST_LIST, Line, Tone, count_rest

_MARKS: dict[str, tuple[Tone, str]] = {
    "problem": ("bad", "✗"),
    "fixed": ("good", "✓ Repaired. The problem was:"),
    "warning": ("warning", "!"),
    "ok": ("good", "✓"),
}


def doctor_lines(report: DoctorReport) -> Iterator[Line]:
    for subject in dict.fromkeys(finding.subject for finding in report.findings):
        yield "heading", subject
        findings = [finding for finding in report.findings if finding.subject == subject]
        findings.sort(key=lambda finding: list(_MARKS).index(finding.status))
        for fix, sharing_it in itertools.groupby(findings[:LONGEST_LIST], lambda finding: finding.fix):
            for finding in sharing_it:
                tone, mark = _MARKS[finding.status]
                yield tone, f"  {mark} {finding.message}"
            if fix:
                yield "plain", f"    → {fix}"
        yield from count_rest(len(findings), "  ")
    for cause in report.failed_repairs:
        yield "bad", f"✗ A repair failed: {cause}"
    yield "plain", report.summary
    if report.undo_command:
        yield "plain", f"To take the repairs back: {report.undo_command}"
