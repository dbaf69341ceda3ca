"""Finds out whether the client that owns a session is alive, and whether the caller runs inside it."""

from collections.abc import Sequence
from typing import NamedTuple

from omx.adapter.host import Adapter
from omx.observe import fields
from omx.observe.roots import Root
from omx.system import documents, processes


class Owner(NamedTuple):
    """Describes the living process that a session belongs to."""

    pid: int
    is_around_caller: bool


def living_owners(adapter: Adapter, roots: Sequence[Root]) -> dict[str, Owner]:
    """Return the sessions whose pointer file names a process that is still running."""
    pointer = adapter.sessions.pointer
    if pointer is None:
        return {}
    owners = {}
    for root in roots:
        data = documents.peek(root.state / pointer.file)
        session, pid = data.get(pointer.field), fields.whole_number(fields.first(data, pointer.pid))
        if not pid or not adapter.sessions.is_valid(session):
            continue
        if processes.is_running(pid, fields.first(data, pointer.pid_start)):
            owners[str(session)] = Owner(pid, pid in caller_ancestry())
    return owners


def caller_ancestry() -> dict[int, list[str]]:
    """Return the pid and the arguments of each process that omx runs under."""
    import psutil

    ancestry = {}
    for parent in psutil.Process().parents():
        try:
            ancestry[parent.pid] = parent.cmdline()
        except psutil.Error:
            ancestry[parent.pid] = []
    return ancestry
