"""Finds the scheduled prompts that outlive their session in a project's file, and fire in a later one."""

from collections.abc import Sequence
from pathlib import Path

from omx.adapter.client import Client, Schedules
from omx.clients.drivers import driver_of
from omx.clients.protocol import Loop, Session, StoredEntry
from omx.errors import Unreadable
from omx.observe import fields
from omx.observe.sessions import ClientSession, SessionListing
from omx.runtime import Runtime
from omx.system import documents, files
from omx.text import shorten


def with_closed_sessions(runtime: Runtime, found: SessionListing, folders: Sequence[Path]) -> SessionListing:
    """Add a session in the state `gone` for each one that has exited and left a schedule in these folders."""
    sessions, warnings = list(found.sessions), list(found.warnings)
    living = {session.id for session in sessions}
    for client in runtime.adapters.clients:
        if client.schedules is None:
            continue
        for folder in folders:
            path = folder / client.schedules.file
            try:
                by_session = _read(path, client.schedules)
            except Unreadable as cause:
                warnings.append(f"{path} may hold scheduled prompts, but was not read: {cause}.")
                continue
            for owner in sorted(by_session.keys() - living):
                loops = tuple(by_session[owner])
                session = Session(
                    client.name, owner, folder, "gone", loops=loops, active_at=files.modified(path)
                )
                sessions += _with_driver(runtime, client, session)
    return found._replace(sessions=sessions, warnings=warnings)


def _read(path: Path, layout: Schedules) -> dict[str, list[Loop]]:
    try:
        data = documents.read_document(path)
    except FileNotFoundError:
        return {}
    by_session: dict[str, list[Loop]] = {}
    for entry in fields.objects(data.get(layout.entries)):
        key, owner = fields.first_text(entry, [layout.id]), fields.first_text(entry, [layout.owner])
        if key and owner:
            prompt = fields.first_text(entry, [layout.prompt])
            stored = StoredEntry(path, layout.entries, layout.id, key)
            by_session.setdefault(owner, []).append(
                Loop("schedule", shorten(prompt or key, 40), prompt, entry=stored)
            )
    return by_session


def _with_driver(runtime: Runtime, client: Client, session: Session) -> list[ClientSession]:
    driver = driver_of(runtime, client)
    is_callers = any(runtime.env.get(name) == session.id for name in client.session_variables)
    return [ClientSession(session, client, driver, is_callers)] if driver else []
