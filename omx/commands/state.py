"""The five state operations that the hosts' own procedures rely on."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from omx.apply import records
from omx.apply.root_lock import RootLock
from omx.apply.store import Verdict
from omx.commands.call import Call, Directory, Options, worth_showing
from omx.commands.cancel import check_modes, check_request
from omx.commands.cancellation import Cancellation
from omx.commands.choose import choose_scopes
from omx.commands.status import HostStatus, Status, host_status
from omx.errors import OmxError, Unreadable, UsageError
from omx.journal.operation import Operation, Origin
from omx.journal.versions import digest
from omx.observe.records import Record, interpret
from omx.observe.snapshot import Snapshot
from omx.observe.teams.orphans import Leftovers
from omx.plan.request import Caller, Request
from omx.plan.scope import Scope, records_in, teams_in
from omx.report.results import Document, Report
from omx.system import documents
from omx.text import timestamp


@dataclass
class ModeState(Document):
    host: str
    session: str | None
    mode: str
    file: str | None = None  # None if there is no such state
    run_id: str | None = None
    sha256: str | None = None
    state: dict[str, Any] | None = None
    operation: str | None = None
    errors: list[str] = field(default_factory=list)
    format: int = 1

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))  # the state is JSON already, and may be too deep to copy


def list_active(
    *,
    host: str | None = None,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> Status:
    """The active modes of the known session, or else of every session."""
    call = Call(host, session, cwd, options)
    call.check_variables()
    hosts = []
    for snapshot in worth_showing(call.look()):
        known = call.caller(snapshot).session
        hosts.append(
            _narrowed(call, snapshot, Scope("session", known) if known else Scope("workspace"), paused=False)
        )
    return Status(hosts, call.notes)


def get_status(
    *,
    host: str | None = None,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> Status:
    """The active and paused modes of one session, known or inferred. Raises ChoiceNeeded."""
    call = Call(host, session, cwd, options)
    call.check_variables()
    snapshots = worth_showing(call.look())
    scopes = choose_scopes(call, snapshots, Request(), ("state", "get-status"))
    return Status(
        [_narrowed(call, *each, paused=True) for each in zip(snapshots, scopes, strict=True)], call.notes
    )


def read(
    mode: str,
    *,
    host: str | None = None,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> ModeState:
    """Raises ChoiceNeeded, and OmxError if the file cannot be read."""
    snapshot, scope, record = _locate(Call(host, session, cwd, options), mode, "read")
    name = snapshot.adapter.mode_named[mode].name
    return _state(snapshot, record) if record else ModeState(snapshot.adapter.name, scope.session, name)


def write(
    mode: str,
    values: Mapping[str, Any],
    *,
    run_id: str | None = None,
    sha256: str | None = None,
    host: str | None = None,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> ModeState:
    """Set these top-level keys and no others, if the state is still the run and the content named."""
    call = Call(host, session, cwd, options)
    snapshot, scope, found = _locate(call, mode, "write")
    adapter = snapshot.adapter
    if adapter.records.format != "json":
        raise UsageError(f"The state of {adapter.title} is not JSON, so omx does not edit it.")
    if not values:
        raise UsageError("There is nothing to write. Pass --set KEY=VALUE or --data JSON.")
    if found is None and (run_id is not None or sha256 is not None):
        raise OmxError(f"There is no {mode} state to compare with, so nothing was written.")
    record = found or _new_record(snapshot, scope, mode)
    path, origin = record.path, Origin(adapter.name, str(record.root.state))

    def decide() -> bytes | Verdict:
        nonlocal record
        stored = records.load(store, path)
        current = interpret(adapter, record, stored or {})
        if run_id is not None and current.run != run_id:
            raise OmxError(f"{path} is run {current.run}, not {run_id}. Nothing was written.")
        if sha256 is not None and (stored is None or sha256.lower() not in (_digest(current), digest(path))):
            raise OmxError(f"{path} does not have that SHA-256 any more. Nothing was written.")
        record = interpret(adapter, record, {**(record.data if stored is None else stored), **values})
        if record.integrity_error:
            raise OmxError(
                f"{path} would fail the host's integrity check "
                f"({record.integrity_error}). Nothing was written."
            )
        content = records.dump(path, dict(record.data))
        return Verdict.KEEP if stored is not None and content == records.dump(path, stored) else content

    def prepare(operation: Operation) -> None:
        header = operation.header
        header.hosts, header.sessions = [adapter.name], [scope.session] if scope.session else []
        header.summary = f"Wrote {', '.join(values)} to {record.name}."

    with RootLock(call.runtime, [record.root]):
        operation = call.journal.begin("write", snapshot.host_roots.project.top, prepare)
        with call.recording(operation) as store:
            store.make_parents(path, origin)
            store.change(path, origin, decide)
            operation.header.status = "done"
    state = _state(snapshot, record)
    state.operation = operation.header.id if store.changed else None
    return state


def clear(
    mode: str,
    *,
    host: str | None = None,
    session: str | None = None,
    cwd: Directory = None,
    options: Options | None = None,
) -> Report:
    """Remove one mode's files in one session, and leave its linked modes alone."""
    call = Call(host, session, cwd, options)
    request = Request((mode,), clear=True, grace=call.runtime.settings.grace)
    check_request(call, request)
    return Cancellation(call, request).run()


def _narrowed(call: Call, snapshot: Snapshot, scope: Scope, *, paused: bool) -> HostStatus:
    teams = teams_in(snapshot, scope, Caller(scope.session))
    kept = [record for record in records_in(snapshot, scope, teams) if paused or record.live]
    return host_status(call, replace(snapshot, records=kept, teams=teams, leftovers=Leftovers()))


def _locate(call: Call, mode: str, verb: str) -> tuple[Snapshot, Scope, Record | None]:
    """The copy that matters: a live one before an ended one, and a session's folder before the root level."""
    call.check_variables()
    check_modes(call, [mode])
    knowing = [each for each in call.look() if mode in each.adapter.mode_named]
    snapshots = worth_showing(knowing) or knowing
    scopes = choose_scopes(call, snapshots, Request((mode,)), ("state", verb))
    found = [
        (snapshot, scope, record)
        for snapshot, scope in zip(snapshots, scopes, strict=True)
        for record in records_in(snapshot, scope, ())
        if record.mode is snapshot.adapter.mode_named[mode] and not record.is_marker
    ]
    if len({each[0].adapter.name for each in found} or snapshots) > 1:
        raise UsageError(f"Several hosts have a mode {mode!r}. Name one with --host.")
    if not found:
        return snapshots[0], scopes[0], None
    snapshot, scope, record = min(found, key=lambda each: (not each[2].live, each[2].is_root_level))
    if record.read_error:
        raise OmxError(f"{record.path}: {record.read_error}")
    return snapshot, scope, record


def _new_record(snapshot: Snapshot, scope: Scope, name: str) -> Record:
    """With what the host needs to act on it: an owner and a timestamp."""
    adapter, host_roots = snapshot.adapter, snapshot.host_roots
    mode = adapter.mode_named[name]
    used = (record.root for record in snapshot.records if scope.session and record.owner == scope.session)
    root = next(used, host_roots.preferred)
    folder = adapter.sessions.folder_of(root.state, scope.session)
    data: dict[str, Any] = {"started_at": timestamp(snapshot.now)}
    data |= {name: scope.session for name in adapter.records.owner[:1] if scope.session}
    if root.shared_with != "none":
        data |= dict.fromkeys(adapter.records.project[:1], str(host_roots.project.cwd))
    return Record(root, folder / adapter.file_of(mode.name), mode.name, mode, scope.session, data)


def _digest(record: Record) -> str:
    """Of the compact JSON, which is how hosts hash a state."""
    try:
        return hashlib.sha256(documents.dump_json(record.data, indent=None)).hexdigest()
    except Unreadable as cause:
        raise OmxError(f"{record.path}: {cause}") from None


def _state(snapshot: Snapshot, record: Record) -> ModeState:
    return ModeState(
        snapshot.adapter.name,
        record.owner,
        record.name,
        str(record.path),
        record.run,
        _digest(record),
        dict(record.data),
    )
