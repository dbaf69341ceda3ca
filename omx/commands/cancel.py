"""Runs a cancel from end to end: observe, choose, plan, apply, verify and report."""

import math
from collections.abc import Sequence

from omx.adapter.host import Adapter
from omx.apply.planned_paths import save_ahead
from omx.apply.root_lock import RootLock
from omx.apply.rounds import apply_until_done
from omx.apply.run import PlanWalker
from omx.apply.steps import Executor
from omx.apply.store import clear_dead_locks
from omx.commands import retry
from omx.commands.choose import ChoiceNeeded, choose_scopes
from omx.commands.options import Options, make_runtime
from omx.commands.recording import open_journal, recording
from omx.errors import OmxError, UsageError
from omx.journal.folder import Journal
from omx.journal.intent import write_intent
from omx.journal.operation import Operation
from omx.journal.runs import note_spared_runs
from omx.observe.caller import Caller, check_session_variables, choose_hosts, hosts_accepting, identify_caller
from omx.observe.project_snapshot import observe
from omx.observe.roots import ProjectRoots, find_project
from omx.plan.planner import Plan, foresee, make_plan
from omx.plan.request import Request
from omx.plan.targets import select
from omx.report.build import cancel_report, choice_report
from omx.report.results import Report
from omx.runtime import Directory, Runtime
from omx.system import hangup

NOT_FOR_WORKERS = "A team's worker does not {}. Its leader can, and so can any other terminal."


def cancel(
    modes: str | Sequence[str] = (),
    *,
    host: str | None = None,
    client: str | None = None,
    session: str | None = None,
    team: str | None = None,
    ownerless: bool = False,
    force: bool = False,
    all: bool = False,
    dry_run: bool = False,
    grace: float | None = None,
    responded: Sequence[str] = (),
    unresponsive: Sequence[str] = (),
    undoable: bool = True,
    from_user: bool = False,
    cwd: Directory = None,
    options: Options | None = None,
) -> Report:
    """End these modes, or everything active in the scope. What fails is in the report's `errors`.

    Raises UsageError for a wrong request, and OmxError if nothing could be tried.
    """
    runtime = make_runtime(options)
    request = Request(
        modes=(modes,) if isinstance(modes, str) else tuple(modes),
        team=team,
        ownerless=ownerless,
        force=force,
        all=all,
        grace=_grace(runtime, grace, force=force),
        responded=tuple(responded),
        unresponsive=tuple(unresponsive),
        dry_run=dry_run,
        undoable=undoable,
        from_user=from_user,
    )
    hosts = hosts_accepting(choose_hosts(runtime, host, client, every_host=all), session)
    caller = identify_caller(runtime, hosts, session, client)
    check_request(runtime, hosts, caller, request)
    return run_cancel(runtime, find_project(runtime, cwd, hosts), caller, request, options)


def run_cancel(
    runtime: Runtime, project: ProjectRoots, caller: Caller, request: Request, options: Options | None
) -> Report:
    if caller.is_worker and request.force:  # the host's hook tells every model to retry with it
        request = request._replace(force=False)
        warning = "--force was ignored, as a team's worker never resets."
        runtime = runtime._replace(warnings=(*runtime.warnings, warning))
    journal = open_journal(runtime, project)
    earlier = retry.find_unfinished(runtime, journal, retry.identity(project, caller, request))
    runtime = runtime._replace(warnings=(*runtime.warnings, *journal.warnings))
    snapshot = observe(
        runtime,
        project,
        caller,
        with_orphans=_reaches_whole_project(project, caller, request),
        known_teams=earlier.teams if earlier else None,
    )
    if earlier and earlier.settles_scope(snapshot, request):
        scopes = earlier.scopes
    else:
        verb = ("state", "clear") if request.clear else ("cancel",)
        try:
            scopes = choose_scopes(snapshot, request, verb, options.choose if options else None)
        except ChoiceNeeded as needed:
            return choice_report(snapshot, needed.choices, dry_run=request.dry_run)

    selections = select(snapshot, scopes, request)
    continued = None
    if earlier and earlier.is_retried(snapshot, scopes, request):
        continued = earlier.operation if earlier.covers(selections) else None
        selections = earlier.joined(project, selections)
    plan = make_plan(snapshot, request, selections)

    foreseen = PlanWalker()
    foreseen.run(plan.tasks)
    if request.dry_run or not (foreseen.has_effect or continued):
        return cancel_report(plan, foresee(plan, foreseen.done), foreseen)
    with hangup.deferred():
        return _carry_out(runtime, journal, plan, continued)


def check_modes(hosts: Sequence[Adapter], modes: Sequence[str]) -> None:
    valid: dict[str, object] = {}
    for adapter in hosts:
        valid |= adapter.mode_named
    for name in modes:
        if name not in valid:
            raise UsageError(f"There is no mode {name!r}. The modes are: {', '.join(valid)}.")


def check_request(runtime: Runtime, hosts: Sequence[Adapter], caller: Caller, request: Request) -> None:
    if not request.all:
        check_session_variables(runtime, hosts, caller)
    check_modes(hosts, request.modes)
    if request.team == "":
        raise UsageError("--team is empty. Pass the team's name, as `omx status` shows it.")
    if request.team is not None and (request.all or request.ownerless):
        raise UsageError("--team selects one team, so it does not go with --all or --ownerless.")
    if request.ownerless and (request.all or caller.named_session is not None):
        raise UsageError(
            "--ownerless selects what no session owns, so it does not go with --all or --session."
        )
    if caller.is_worker and request.all:
        raise OmxError(NOT_FOR_WORKERS.format("reset the project"))
    if caller.is_worker and request.team is not None:
        raise OmxError(NOT_FOR_WORKERS.format("stop a team"))


def _grace(runtime: Runtime, grace: float | None, *, force: bool) -> float:
    if grace is None:
        return 0 if force else runtime.settings.grace
    if not 0 <= grace < math.inf:
        raise UsageError("--grace takes a number of seconds, 0 or more.")
    return grace


def _reaches_whole_project(project: ProjectRoots, caller: Caller, request: Request) -> bool:
    knows_session = any(caller.sessions_for(adapter.name) for adapter in project.adapters)
    return request.all or (request.force and not knows_session)


def _carry_out(runtime: Runtime, journal: Journal, plan: Plan, continued: Operation | None) -> Report:
    if continued:
        clear_dead_locks(runtime, journal)
    operation = _open_operation(runtime, journal, plan, continued) if plan.request.undoable else None
    with recording(runtime, journal, operation) as store:
        with RootLock(runtime, plan.snapshot.project.roots) as root_lock:
            executor = Executor(store, root_lock)
            last = apply_until_done(executor, plan)
        report = cancel_report(plan, last, executor)
        if operation:
            if store.changed or not operation.header.summary:
                operation.header.summary = report.summary
            operation.header.status = "unfinished" if executor.has_failed else "done"
    if operation and operation.folder.exists():
        report.operation, report.undo_command = operation.header.id, plan.snapshot.commands.line("undo")
    return report


def _open_operation(runtime: Runtime, journal: Journal, plan: Plan, continued: Operation | None) -> Operation:
    """Save all that the plan will change, in the operation of an earlier attempt or in a new one."""
    project, caller = plan.snapshot.project, plan.snapshot.caller
    hosts = [task.host for task in plan.tasks]

    def prepare(operation: Operation) -> None:
        header = operation.header
        header.request = retry.identity(project, caller, plan.request)
        header.hosts = list(dict.fromkeys([*header.hosts, *hosts]))
        header.sessions = list(dict.fromkeys([*header.sessions, *_sessions_that_can_undo(plan)]))
        write_intent(operation, plan.selections)
        save_ahead(operation, plan.tasks, runtime.progress)
        note_spared_runs(operation, plan.snapshot)

    if continued and journal.reopen(continued, prepare):
        return continued
    tops = [host.project.top for host in project.hosts if host.adapter.name in hosts]
    kind = "clear" if plan.request.clear else "cancel"
    return journal.begin(kind, tops[0] if tops else project.folder, prepare)


def _sessions_that_can_undo(plan: Plan) -> list[str]:
    """List the sessions that the plan changes, and the caller's, so that its next undo takes this one."""
    sessions = []
    for context in plan.contexts:
        sessions += [target.owner for target in context.selection.targets]
        sessions.append(context.snapshot.known_session)
    return list(filter(None, [*sessions, *plan.snapshot.caller.inherited_sessions]))
