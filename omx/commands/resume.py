"""`resume`: turning a paused run back on where it was."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from omx.apply import records
from omx.apply.root_lock import RootLock
from omx.apply.store import Store, Verdict
from omx.commands.call import Call, Directory, Options
from omx.commands.choose import ChoiceNeeded, choose
from omx.errors import OmxError, Unreadable, explain
from omx.journal.operation import Operation, Origin
from omx.observe.records import Record, interpret, named_owner, read_pointer
from omx.observe.roots import Root
from omx.observe.snapshot import Snapshot
from omx.plan.scope import by_session
from omx.plan.steps import Edit
from omx.report.results import Choice, Document
from omx.system import documents

Paused = tuple[Snapshot, Record]


@dataclass
class ResumeReport(Document):
    summary: str
    resumed: list[str] = field(default_factory=list)
    session: str | None = None
    phase: str | None = None
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    operation: str | None = None
    exit_code: int = 0
    format: int = 1


def resume(
    *,
    host: str | None = None,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> ResumeReport:
    """Turn a session's paused run back on at its phase, from the journal if the host deleted its file."""
    call = Call(host, session, cwd, options)
    call.check_variables()
    snapshots = call.look()
    everything = [(each, record) for each in snapshots for record in each.records if _can_resume(record)]
    everything += _deleted(call, snapshots)
    try:
        chosen = _in_scope(call, snapshots, everything)
    except ChoiceNeeded as needed:
        return ResumeReport(
            "Several sessions have a paused run. Nothing was changed.", choices=needed.choices, exit_code=3
        )
    if not chosen:
        hints = (
            f"Session {record.owner} has one: "
            + call.commands.line("resume", "--host", each.adapter.name, "--session", record.owner)
            for each, record in everything
            if record.owner
        )
        return ResumeReport("There is no paused run to resume here.", notes=list(dict.fromkeys(hints)))
    with RootLock(call.runtime, [record.root for _, record in chosen]):
        return _turn_on(call, chosen)


def _can_resume(record: Record) -> bool:
    """A damaged run counts as active, but is looked at so that the user learns why it cannot resume."""
    is_off = record.paused or (record.integrity_error is not None and record.data.get("active") is False)
    return is_off and record.mode is not None and record.mode.resume is not None


def _deleted(call: Call, snapshots: Sequence[Snapshot]) -> Iterator[Paused]:
    """Runs whose file is gone although the last thing that omx did to it was to pause it."""
    roots = {
        (each.adapter.name, str(root.state)): (each, root)
        for each in snapshots
        for root in each.host_roots.roots
    }
    seen: set[Path] = set()
    for operation in call.journal.operations():
        if operation.header.undone_by or operation.header.kind == "undo":
            continue
        for change in operation.history().changes:
            path, place = change.path, roots.get((change.origin.host, change.origin.state))
            is_newest = path not in seen
            seen.add(path)
            if (
                place
                and is_newest
                and change.origin.role == "paused"
                and change.before.copy
                and not os.path.lexists(path)
            ):
                yield from _from_copy(*place, path, operation.folder / change.before.copy)


def _from_copy(snapshot: Snapshot, root: Root, path: Path, copy: Path) -> Iterator[Paused]:
    adapter = snapshot.adapter
    try:
        data = documents.read_document(copy) | {"active": False}
    except (FileNotFoundError, Unreadable):
        return
    for name, mode in adapter.mode_named.items():
        if adapter.file_of(name) == path.name:
            folder = None if path.parent in (root.state, root.path) else path.parent.name
            found = Record(
                root,
                path,
                mode.name,
                mode,
                named_owner(adapter, data) or folder or read_pointer(adapter, root)[0],
                {},
            )
            yield snapshot, interpret(adapter, found, data)


def _in_scope(call: Call, snapshots: Sequence[Snapshot], paused: Sequence[Paused]) -> list[Paused]:
    known = {each.adapter.name: call.caller(each).session for each in snapshots}
    if any(known.values()) or call.is_worker:
        return [
            (each, record)
            for each, record in paused
            if record.owner and record.owner == known[each.adapter.name]
        ]
    scope = choose(
        call,
        by_session(paused),
        lambda host, each: call.commands.line("resume", *host, "--session", each.name),
    )
    return [(snapshot, record) for snapshot, record in paused if record.owner == scope.session]


def _turn_on(call: Call, chosen: Sequence[Paused]) -> ResumeReport:
    newest = max((record for _, record in chosen), key=lambda record: record.touched)
    report = ResumeReport("Nothing was resumed.", session=newest.owner, phase=newest.phase)
    chosen = [(snapshot, record) for snapshot, record in chosen if record.run == newest.run]

    def prepare(operation: Operation) -> None:
        operation.header.hosts = list(dict.fromkeys(snapshot.adapter.name for snapshot, _ in chosen))
        operation.header.sessions = [newest.owner] if newest.owner else []

    operation = call.journal.begin("resume", chosen[0][0].host_roots.project.top, prepare)
    with call.recording(operation) as store:
        for snapshot, record in chosen:
            try:
                _turn_on_one(store, snapshot, record)
                report.resumed.append(str(record.path))
            except (OmxError, OSError) as error:
                report.errors.append(explain(error))
        if report.resumed:
            whose = f" in session {newest.owner}" if newest.owner else ""
            report.summary = f"Resumed {newest.name}{whose} at phase: {newest.phase or 'unknown'}."
            report.notes.append(
                "The host carries on at the end of the session's next turn. Send it any prompt."
            )
            report.operation = operation.header.id
        operation.header.summary, operation.header.status = report.summary, "done"
    return replace(report, exit_code=1 if report.errors else 0)


def _turn_on_one(store: Store, snapshot: Snapshot, record: Record) -> None:
    adapter, path = snapshot.adapter, record.path
    origin = Origin(adapter.name, str(record.root.state))
    edit = Edit({"active": True, **((record.mode and record.mode.resume) or {})})

    def decide() -> bytes | Verdict:
        data = records.load(store, path) or dict(record.data)
        current = interpret(adapter, record, data)
        if current.integrity_error:
            raise OmxError(
                f"{path}: it fails the host's integrity check "
                f"({current.integrity_error}), so it cannot resume."
            )
        if current.run != record.run:
            raise OmxError(f"{path}: another run has started since omx looked.")
        return (
            Verdict.KEEP
            if current.active
            else records.dump(path, records.edited(store, data, edit, adapter.records.nested))
        )

    if record.integrity_error:
        decide()  # fails before the signal is touched
    if adapter.signal and record.owner:
        signal = adapter.sessions.folder_of(record.root.state, record.owner) / adapter.signal.file
        store.remove(signal, origin._replace(role="bookkeeping"))
    store.make_parents(path, origin)
    store.change(path, origin, decide)
