"""Chooses an operation in the journal, and takes it back."""

from pathlib import Path

from omx.apply.root_lock import RootLock
from omx.apply.store import clear_dead_locks
from omx.apply.undo import apply_undo, plan_undo
from omx.commands.options import Options, make_runtime
from omx.commands.recording import open_journal, recording
from omx.errors import OmxError, UsageError, explain
from omx.journal.folder import Journal, is_under_way
from omx.journal.operation import Operation
from omx.observe.caller import Caller, check_session_variables, hosts_accepting, identify_caller
from omx.observe.records import read_pointer
from omx.observe.roots import ProjectRoots, find_project
from omx.report.results import UndoReport
from omx.runtime import Directory, Runtime
from omx.text import count


def undo(
    operation: str | None = None,
    *,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> UndoReport:
    """Take back this operation, or the newest one of the project (of the session, if that is known)."""
    runtime = make_runtime(options)
    hosts = hosts_accepting(runtime.adapters.all, session)
    caller = identify_caller(runtime, hosts, session)
    project = find_project(runtime, cwd, hosts)
    journal = open_journal(runtime, project)
    with RootLock(runtime, project.roots):
        clear_dead_locks(runtime, journal)
        if operation is None:
            check_session_variables(runtime, hosts, caller)
            source = _newest(journal, _known_sessions(project, caller))
        else:
            source = _named(journal, project, operation)
        notes = list(dict.fromkeys(journal.problems))
        if source is None:
            whose = " for this session" if _known_sessions(project, caller) else ""
            return UndoReport(f"There is nothing to undo{whose}.", notes=notes)
        if source.header.undone_by:
            return UndoReport(f"{source.header.id} was already undone.", notes=notes)
        if is_under_way(source):
            raise OmxError(f"Process {source.header.pid} is still at work on {source.header.id}.")
        return _take_back(runtime, journal, project, source, notes)


def _take_back(
    runtime: Runtime, journal: Journal, project: ProjectRoots, source: Operation, notes: list[str]
) -> UndoReport:
    header = source.header
    plan = plan_undo(source, runtime.adapters)
    if plan.conflicts:
        summary = f"Nothing was restored. Older operations are listed by: {project.commands.line('log')}"
        return UndoReport(summary, errors=plan.conflicts, notes=notes, exit_code=1)

    def prepare(operation: Operation) -> None:
        own = operation.header
        own.hosts, own.sessions, own.undoes = header.hosts, header.sessions, header.id

    operation = journal.begin("undo", Path(header.workspace), prepare)
    report = UndoReport("", notes=notes + plan.notes, operation=operation.header.id)
    with recording(runtime, journal, operation) as store:
        try:
            apply_undo(store, plan)
            _mark_undone(journal, source, operation.header.id)
            report.undone, operation.header.status = header.id, "done"
            verdict = f"Took back {header.kind} {header.id}"
        except (OmxError, OSError) as error:
            report.errors, report.exit_code = [explain(error)], 1
            verdict = "The undo is not complete; run it again"
        report.restored = [str(path) for path in dict.fromkeys(store.changed)]
        report.summary = f"{verdict}: {count(len(report.restored), 'path')} restored."
        operation.header.summary = report.summary
    return report


def _mark_undone(journal: Journal, operation: Operation, by: str | None) -> None:
    """Mark an operation as undone. If it is an undo, what it undid is in force again, and so on."""
    header = operation.header
    header.undone_by = by
    operation.publish()
    if header.undoes is None:
        return
    for earlier in journal.operations():
        if earlier.header.id == header.undoes:
            _mark_undone(journal, earlier, None if by else header.id)


def _known_sessions(project: ProjectRoots, caller: Caller) -> set[str]:
    """Return the caller's session under each name that a host has for it."""
    known = set()
    for host in project.hosts:
        if name := caller.first_session_for(host.adapter.name):
            known.add(name)
            for root in host.roots:
                _, aliases = read_pointer(host.adapter, root)
                known.add(aliases.get(name, name))
    return known


def _newest(journal: Journal, sessions: set[str]) -> Operation | None:
    for operation in journal.operations():
        header = operation.header
        if header.kind == "undo" or header.undone_by or (sessions and sessions.isdisjoint(header.sessions)):
            continue
        if operation.history().has_effect or is_under_way(operation):
            return operation
    return None


def _named(journal: Journal, project: ProjectRoots, name: str) -> Operation:
    found = []
    for operation in journal.operations():
        if name in (operation.header.id, operation.header.id[-4:]):
            found.append(operation)
    if len(found) != 1:
        what = "more than one operation" if found else "no operation"
        raise UsageError(f"This project has {what} {name!r}. To list them: {project.commands.line('log')}")
    return found[0]
