"""`log` and `undo`."""

from dataclasses import dataclass, field
from pathlib import Path

from omx.apply.root_lock import RootLock
from omx.apply.store import clear_dead_locks
from omx.apply.undo import apply_undo, plan_undo
from omx.commands.call import Call, Directory, Options
from omx.errors import OmxError, UsageError, explain
from omx.journal.folder import is_under_way
from omx.journal.operation import Operation
from omx.observe.records import read_pointer
from omx.report.results import Document
from omx.text import count


@dataclass
class LogEntry(Document):
    id: str
    kind: str
    started_at: str
    status: str
    hosts: list[str]
    sessions: list[str]
    summary: str
    undoes: str | None
    undone_by: str | None
    folder: str


@dataclass
class UndoReport(Document):
    summary: str
    undone: str | None = None
    restored: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    operation: str | None = None
    exit_code: int = 0
    format: int = 1


def log(*, cwd: Directory = None, options: Options | None = None) -> list[LogEntry]:
    """This workspace's operations, newest first."""
    entries = []
    for operation in Call(None, None, cwd, options, every_host=True).journal.operations():
        header = operation.header
        was_killed = header.status == "running" and not is_under_way(operation)
        entries.append(
            LogEntry(
                id=header.id,
                kind=header.kind,
                started_at=header.started_at,
                status="unfinished" if was_killed else header.status,
                hosts=header.hosts,
                sessions=header.sessions,
                summary=header.summary,
                undoes=header.undoes,
                undone_by=header.undone_by,
                folder=str(operation.folder),
            )
        )
    return entries


def purge_log(*, cwd: Directory = None, options: Options | None = None) -> int:
    """Delete this workspace's operations, and with them the prompts that they hold. Returns how many."""
    return Call(None, None, cwd, options, every_host=True).journal.purge()


def undo(
    operation: str | None = None,
    *,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> UndoReport:
    """Take back this operation, or the newest one of the workspace (of the session, if that is known)."""
    call = Call(None, session, cwd, options, every_host=True)
    with RootLock(call.runtime, [root for host_roots in call.all_roots for root in host_roots.roots]):
        clear_dead_locks(call.runtime, call.journal)
        source = _newest(call) if operation is None else _named(call, operation)
        notes = list(dict.fromkeys(call.journal.problems))
        if source is None:
            whose = " for this session" if _sessions(call) else ""
            return UndoReport(f"There is nothing to undo{whose}.", notes=notes)
        if source.header.undone_by:
            return UndoReport(f"{source.header.id} was already undone.", notes=notes)
        if is_under_way(source):
            raise OmxError(f"Process {source.header.pid} is still at work on {source.header.id}.")
        return _take_back(call, source, notes)


def _take_back(call: Call, source: Operation, notes: list[str]) -> UndoReport:
    header = source.header
    plan = plan_undo(source, call.runtime.adapters)
    if plan.conflicts:
        summary = f"Nothing was restored. Older operations are listed by: {call.commands.line('log')}"
        return UndoReport(summary, errors=plan.conflicts, notes=notes, exit_code=1)

    def prepare(operation: Operation) -> None:
        own = operation.header
        own.hosts, own.sessions, own.undoes = header.hosts, header.sessions, header.id

    operation = call.journal.begin("undo", Path(header.workspace), prepare)
    report = UndoReport("", notes=notes + plan.notes, operation=operation.header.id)
    with call.recording(operation) as store:
        try:
            apply_undo(store, plan)
            _mark_undone(call, source, operation.header.id)
            report.undone, operation.header.status = header.id, "done"
        except (OmxError, OSError) as error:
            report.errors, report.exit_code = [explain(error)], 1
        report.restored = [str(path) for path in dict.fromkeys(store.changed)]
        verdict = (
            f"Took back {header.kind} {header.id}"
            if report.undone
            else "The undo is not complete; run it again"
        )
        report.summary = operation.header.summary = (
            f"{verdict}: {count(len(report.restored), 'path')} restored."
        )
    return report


def _mark_undone(call: Call, operation: Operation, by: str | None) -> None:
    """Taking back an undo puts what it undid in force again, and so on down the line."""
    header = operation.header
    header.undone_by = by
    operation.publish()
    for earlier in call.journal.operations() if header.undoes else ():
        if earlier.header.id == header.undoes:
            _mark_undone(call, earlier, None if by else header.id)


def _sessions(call: Call) -> set[str]:
    call.check_variables()
    known = set()
    for host_roots in call.all_roots:
        aliases = [read_pointer(host_roots.adapter, root)[1] for root in host_roots.roots]
        for name in call.known_sessions(host_roots.adapter)[:1]:
            known |= {name, *(each[name] for each in aliases if name in each)}
    return known


def _newest(call: Call) -> Operation | None:
    sessions = _sessions(call)
    for operation in call.journal.operations():
        header = operation.header
        if header.kind == "undo" or header.undone_by or (sessions and sessions.isdisjoint(header.sessions)):
            continue
        if operation.history().has_effect or is_under_way(operation):
            return operation
    return None


def _named(call: Call, name: str) -> Operation:
    found = [
        each for each in call.journal.operations() if name and name in (each.header.id, each.header.id[-4:])
    ]
    if len(found) != 1:
        what = "no operation" if not found else "more than one operation"
        raise UsageError(f"This workspace has {what} {name!r}. To list them: {call.commands.line('log')}")
    return found[0]
