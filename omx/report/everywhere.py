"""Merges the reports of the cancels that `--everywhere` made into one."""

from collections.abc import Collection, Sequence

from omx.report.results import Active, Choice, Report
from omx.text import count


def unconfirmed_report(choices: list[Choice], command: str, notes: Sequence[str]) -> Report:
    return Report(
        summary=f"This would stop {count(len(choices), 'agent')}. Nothing was changed.",
        exit_code=3,
        scope="everywhere",
        choices=choices,
        notes=list(notes),
        closing=[f"To stop them all: {command}"],
    )


def merged_report(
    parts: Sequence[Report], errors: Sequence[str], notes: Sequence[str], *, dry_run: bool
) -> Report:
    """Sum up the parts, which stay whole under `parts`."""
    report = Report(
        scope="everywhere", dry_run=dry_run, errors=list(errors), notes=list(notes), parts=list(parts)
    )
    for part in parts:
        report.runners += part.runners
    ended = {runner.pid for runner in report.runners}
    for part in parts:
        part.still_active = _own_still_active(part, ended)
        part.notes = [note for note in part.notes if note not in notes]
        part.closing = []
        report.hosts |= part.hosts
        for mode in part.cancelled:
            if mode not in report.cancelled:
                report.cancelled.append(mode)
        report.errors += part.errors
        report.actions += part.actions
        report.halts += part.halts
        report.teams += part.teams
        report.manual_steps += part.manual_steps
        report.still_active += part.still_active
        report.dependencies_cleared &= part.dependencies_cleared
    report.manual_steps_required = bool(report.manual_steps or report.errors)
    report.exit_code = 1 if report.errors else 0
    report.summary = _summary(parts, is_complete=not errors, dry_run=dry_run)
    report.closing = [report.summary]
    return report


def _own_still_active(part: Report, ended_runners: Collection[int]) -> list[Active]:
    """Keep what is still active of the part's own agent. The other parts have dealt with the rest."""
    own = []
    for active in part.still_active:
        if active.session == part.session and not active.project and active.pid not in ended_runners:
            own.append(active)
    return own


def _summary(parts: Sequence[Report], *, is_complete: bool, dry_run: bool) -> str:
    if not parts and is_complete:
        return "No agent is busy or has a loop."
    if not parts:
        return "omx found no agent to stop, but could not look everywhere."
    failed = sum(1 for part in parts if part.errors)
    summary = f"{'Would stop' if dry_run else 'Stopped'} {count(len(parts) - failed, 'agent')}."
    if failed:
        summary += f" {failed} did not stop, or not wholly."
    return summary
