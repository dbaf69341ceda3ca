"""Checks a project for what a crashed session left, for its loops, and for sessions that omx cannot halt."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from omx.adapter.host import Adapter
from omx.adapter.records import Lock
from omx.doctor.diagnosis import Diagnosis, healthy, problem, warning
from omx.journal.history import Origin
from omx.journal.store import Store, Verdict
from omx.project import hints
from omx.project.records import read_pointer
from omx.project.root_rules import Root
from omx.project.snapshot import HostSnapshot, ProjectSnapshot
from omx.runtime import Runtime
from omx.sessions.observe import list_sessions
from omx.system import documents, files, locks
from omx.system.command_lines import Commands
from omx.system.processes import ProcessTable
from omx.text import fill, short_id, some_of, unique

THIS_PROJECT = "This project"


def check_project(snapshot: ProjectSnapshot) -> list[Diagnosis]:
    diagnoses: list[Diagnosis] = []
    for host in snapshot.hosts:
        pointers: list[Diagnosis] = []
        for root in host.host_roots.roots:
            diagnoses += _dead_locks(host, root, snapshot.commands)
            pointers += _dead_pointer(host, root, snapshot.commands)
        diagnoses += pointers
        for notice in host.notices:
            if not notice.blocks_start:
                diagnoses.append(warning("state", THIS_PROJECT, notice.message))
            elif not pointers:
                diagnoses.append(problem("session-pointer", THIS_PROJECT, notice.message, None))
        diagnoses += _loops(host, snapshot.commands)
    if snapshot.project.search_warning:
        diagnoses.append(warning("state", THIS_PROJECT, snapshot.project.search_warning))
    return diagnoses or [
        healthy("state", THIS_PROJECT, "No mode is active, and no lock or session pointer is dead.")
    ]


def _dead_locks(host: HostSnapshot, root: Root, commands: Commands) -> Iterator[Diagnosis]:
    def reclaim(store: Store, guarded: Path) -> None:
        with store.locked(guarded, Origin(host.adapter.name, str(root.state))):
            pass  # Taking a lock reclaims it the way the host does. There is nothing for undo to bring back.

    for rule in host.adapter.locks:
        for lock, guarded in _existing_locks(host.adapter, root, rule).items():
            if files.is_direct(lock) and locks.has_dead_owner(rule.protocol, lock, rule.owner):
                message = f"The lock {lock} was left by a process that has exited."
                repair = functools.partial(reclaim, guarded=guarded)
                yield problem("lock", THIS_PROJECT, message, commands.line("doctor", "--fix"), repair)


def _existing_locks(adapter: Adapter, root: Root, rule: Lock) -> dict[Path, Path]:
    """Map each lock of this kind in the root to a file that it guards."""
    names = [name.lstrip("/") for name in rule.files]
    if not rule.path.startswith("{path}"):  # one lock serves the whole root
        lock = Path(fill(rule.path, {"state": root.state, "project": root.state.parent.parent}))
        return {lock: root.state / names[0]} if names and os.path.lexists(lock) else {}
    suffix, existing = rule.path.removeprefix("{path}"), {}
    for folder in (Path(), adapter.sessions.folder_of(Path(), "*")):
        for name in names:
            for lock in sorted(root.state.glob(f"{folder / name}{suffix}")):
                existing[lock] = Path(str(lock).removesuffix(suffix))
    return existing


def _dead_pointer(host: HostSnapshot, root: Root, commands: Commands) -> Iterator[Diagnosis]:
    pointer = read_pointer(host.adapter, root)
    path, data, pid = pointer.path, pointer.data, pointer.pid
    if pointer.liveness() != "gone":
        return

    def remove(store: Store) -> None:
        def decide() -> Verdict:  # a new session may have written its own pointer since
            return Verdict.REMOVE if documents.peek(path) == data else Verdict.KEEP

        store.change(path, Origin(host.adapter.name, str(root.state)), decide)

    message = f"{path} points {host.adapter.title} to a session whose process {pid} has exited."
    fix = commands.line("doctor", "--fix")
    # The pointer says whose the ownerless records are, so they have to end before it goes.
    if any(record.live and record.root == root for record in host.records):
        cancel = commands.line("cancel", "--host", host.adapter.name)
        fix = f"End its modes with `{cancel}`, then run `{fix}`."
        yield problem("session-pointer", THIS_PROJECT, message, fix)
    else:
        yield problem("session-pointer", THIS_PROJECT, message, fix, remove)


def _loops(host: HostSnapshot, commands: Commands) -> Iterator[Diagnosis]:
    active: dict[str | None, list[str]] = {}
    for record in host.records:
        if cause := record.read_error or record.integrity_error:
            fix = commands.cancel(host.adapter.name, record.owner, "--force")
            yield problem("state", THIS_PROJECT, f"A plain cancel cannot end {record.path}: {cause}.", fix)
        elif record.active:
            active.setdefault(record.owner, []).append(record.name)
    for session, modes in active.items():
        whom = f"session {session}" if session else "an agent"
        message = f"{host.adapter.title} keeps {whom} going with {some_of(modes)}."
        yield warning("state", THIS_PROJECT, message, commands.cancel(host.adapter.name, session))


def check_sessions(runtime: Runtime) -> Iterator[Diagnosis]:
    """Check the sessions of every project."""
    listed = list_sessions(runtime, ProcessTable())
    for each in listed.problems:
        if each.hides_agents:
            yield problem("sessions", runtime.adapters.client(each.subject).title, str(each), None)
        else:
            yield warning("sessions", "omx", str(each))
    for session in listed.sessions:
        client, driver = session.client, session.driver
        if session.state == "busy" and not driver.routes(session):
            message = f"Session {short_id(session.id)} in {session.folder} is busy, and omx cannot halt it."
            yield problem("sessions", client.title, message, driver.manual_step(session))


def name_other_loops(snapshot: ProjectSnapshot) -> Iterator[Diagnosis]:
    """Name the project's goals, schedules, background agents and runners."""
    for session in snapshot.sessions_here:
        if kinds := unique(loop.kind for loop in session.loops):
            message = f"{session.client.title} keeps session {short_id(session.id)} going: {some_of(kinds)}."
            yield warning("state", THIS_PROJECT, message, hints.stop_session(snapshot, session))
    for runner in snapshot.runners_here:
        if runner.is_loop:
            message = f"Process {runner.pid} may start an agent again and again."
            yield warning("state", THIS_PROJECT, message, hints.stop_runner(snapshot, runner))
