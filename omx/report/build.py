"""From the outcomes of a cancel, and the last look at the workspace, to its report."""

from collections import Counter
from collections.abc import Iterator, Sequence

from omx.apply.run import Outcome, PlanWalker
from omx.commands.call import Call, worth_showing
from omx.observe.snapshot import Snapshot
from omx.plan.context import Context
from omx.plan.scope import Scope
from omx.plan.steps import Task
from omx.plan.targets import named_modes
from omx.report.results import Action, Choice, Report
from omx.report.still_active import doubts, still_active, warnings
from omx.report.teams import add_teams
from omx.text import count

_HOW = {
    "inferred": " (inferred: the only one active)",
    "freshest": " (inferred: the only one that is not stale)",
}


def write_report(
    call: Call, before: Sequence[Context], after: Sequence[Context], walker: PlanWalker, notes: Sequence[str]
) -> Report:
    outcomes = [outcome for outcome in walker.outcomes.values() if outcome.status != "superseded"]
    acted = {
        outcome.task.key[0]
        for outcome in outcomes
        if outcome.paths or outcome.status != "done" or outcome.stopped
    }
    with_state = {
        snapshot.adapter.name for snapshot in worth_showing([context.snapshot for context in before])
    }
    shown = [context for context in before if context.adapter.name in acted | with_state]
    if not shown and len(before) < len(call.runtime.adapters.files):
        shown = list(before[:1])  # the caller's own host

    report = _frame(call, [context.snapshot for context in shown], outcomes, notes)
    _describe_scope(report, _main_scope(shown or before))
    handled = {outcome.task.mode for outcome in outcomes}
    asked = [
        mode.name
        for context in shown or before
        for mode in context.adapter.modes
        if not context.request.modes or mode.name in named_modes(context.adapter, context.request)
    ]
    report.cancelled = _unique(
        each.task.mode for each in outcomes if each.task.mode and each.status == "done"
    )
    report.skipped = _unique(name for name in asked if name not in handled)
    report.errors += [error for context in after for error in doubts(context)]
    report.dependencies_cleared = not any(
        each.status == "left" or (each.status == "failed" and each.task.reason.startswith("linked"))
        for each in outcomes
    )
    report.legacy_cleanup_run = before[0].resets_project
    report.still_active = [each for context in after for each in still_active(context)]
    for context in before:
        add_teams(report, context, [each for each in outcomes if each.task.key[0] == context.adapter.name])
        report.manual_steps += warnings(context)
    report.closing = _closing(call, report, shown or before, is_generic=not shown)
    return _finish(report)


def choice_report(call: Call, choices: list[Choice]) -> Report:
    names = {host for choice in choices for host in choice.hosts}
    hosts = {adapter.name: adapter.title for adapter in call.adapters if adapter.name in names}
    return Report(
        summary="Several sessions are active, and none was named. Nothing was changed.",
        exit_code=3,
        host=next(iter(hosts)) if len(hosts) == 1 else None,
        hosts=hosts,
        choices=choices,
        notes=call.notes,
    )


def orphans_report(
    call: Call, snapshots: Sequence[Snapshot], walker: PlanWalker, team_name: str | None
) -> Report:
    report = _frame(call, worth_showing(snapshots), list(walker.outcomes.values()), call.notes)
    for snapshot in snapshots:
        if any(team.name == team_name for team in snapshot.teams):
            command = call.commands.cancel_team(snapshot.adapter.name, str(team_name))
            report.notes.append(
                f"Team {team_name} has a record, so its workers are no orphans. To stop it: {command}"
            )
    report.closing = [] if walker.outcomes else ["No orphaned workers found."]
    return _finish(report)


def _unique(values: Iterator[str]) -> list[str]:
    return list(dict.fromkeys(values))


def _frame(
    call: Call, snapshots: Sequence[Snapshot], outcomes: Sequence[Outcome], notes: Sequence[str]
) -> Report:
    report = Report(hosts={each.adapter.name: each.adapter.title for each in snapshots}, notes=list(notes))
    report.host = snapshots[0].adapter.name if len(snapshots) == 1 else None
    report.heading = " and ".join(report.hosts.values())
    report.roots = [str(root.path) for each in snapshots for root in each.host_roots.roots]
    report.errors = [error for each in snapshots for error in each.host_roots.errors]
    for outcome in outcomes:
        task, is_done = outcome.task, outcome.status == "done"
        if is_done:
            message = task.message
            report.errors += task.errors
            report.manual_steps += [*task.manual, *(each.cleanup for each in task.natives if each.cleanup)]
        elif outcome.status == "failed":
            message = outcome.error
            report.errors.append(str(message))
        else:
            message = (
                f"{task.mode} was left as it is, because {outcome.error} did not end." if task.mode else None
            )
        report.manual_steps += outcome.manual
        if (message or outcome.paths) and outcome.status != "superseded":
            details, hints = ([*task.details, *outcome.details], _hints(call, task)) if is_done else ([], [])
            paths = list(map(str, outcome.paths))
            report.actions.append(
                Action(*task.key[:2], task.mode, outcome.status, message, task.reason, details, hints, paths)
            )
    return report


def _hints(call: Call, task: Task) -> list[str]:
    if not task.can_resume:
        return list(task.notes)
    purpose = "To keep its phase" if task.notes else "To carry on at that phase"
    return [" ".join([*task.notes, f"{purpose}: {call.resume_command(*task.key[:2])}"])]


def _main_scope(contexts: Sequence[Context]) -> Scope:
    scopes = [context.selection.scope for context in contexts]
    return next((scope for scope in scopes if scope.kind != "nothing"), scopes[0])


def _describe_scope(report: Report, scope: Scope) -> None:
    report.scope, report.session = scope.kind, scope.session
    report.team = scope.name if scope.kind == "team" else None
    if scope.name and scope.how != "default":
        report.session_source = "inferred" if scope.how == "freshest" else scope.how
    where = {
        "workspace": "the whole workspace",
        "ownerless": "state that no session owns",
        "nothing": "no session",
    }
    place = where.get(scope.kind) or f"{scope.kind} {scope.name}{_HOW.get(scope.how, '')}"
    report.heading = f"{report.heading}, {place}" if report.heading else ""


def _closing(call: Call, report: Report, contexts: Sequence[Context], *, is_generic: bool) -> list[str]:
    adapters = [context.adapter for context in contexts]
    if report.errors:
        return []
    if report.legacy_cleanup_run:
        cleared = (
            ["All modes cleared. You are free to start fresh."]
            if is_generic
            else [each.reset_message for each in adapters]
        )
        return [] if report.still_active else cleared
    request, scope = contexts[0].request, _main_scope(contexts)
    if request.force and scope.session and any(each.session != scope.session for each in report.still_active):
        everything = call.commands.line("cancel", "--all")
        return [f"Only session {scope.session} was reset. To reset every session: {everything}"]
    if report.actions or report.teams:
        return []
    if report.still_active:
        where = f"in {scope.kind} {scope.name}" if scope.kind == "session" else "here"
        what = f"team {request.team}" if request.team else " or ".join(request.modes) or "mode"
        return [f"There is no {what} to cancel {where}."]
    checked = [adapter.title for adapter in adapters] if is_generic else report.skipped
    places = ", ".join(report.roots) or f"{call.cwd}, which has no state folder"
    flag = "--all" if scope.session and scope.how == "known" else "--force"
    return [
        *(["No active modes detected."] if is_generic else [adapter.nothing_message for adapter in adapters]),
        f"Checked for: {', '.join(checked)}",
        f"Looked in: {places}",
        *([] if request.resets else [f"Use {flag} to clear all state files anyway."]),
    ]


def _finish(report: Report) -> Report:
    report.errors = list(dict.fromkeys(report.errors))
    report.manual_steps = list(dict.fromkeys(report.manual_steps))
    report.manual_steps_required = bool(report.manual_steps or report.errors)
    report.exit_code = 1 if report.errors else 0
    said = Counter(action.message for action in report.actions if action.status == "done" and action.message)
    parts = [
        message if times == 1 else f"{message} ({times} times)" for message, times in said.most_common(12)
    ]
    parts += (
        [f"{count(len(report.errors), 'error')}: {report.errors[0]}"] if report.errors else report.closing[:1]
    )
    parts += [f"Still active: {len(report.still_active)}."] if report.still_active else []
    report.summary = " ".join(parts) or "Left-over files were removed."
    return report
