"""Works out which session `--session` means: an id, a live session's name, or the start of a UUID."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from omx.adapter.host import Adapter
from omx.agents.agent import Agent, active_candidates
from omx.agents.choose import ask_user
from omx.agents.observe import observe
from omx.errors import UsageError
from omx.options import Chooser, Options, chooser_of, make_runtime
from omx.project.caller import Caller, bad_session, check_session_variables, choose_hosts, identify_caller
from omx.project.roots import ProjectRoots, find_project
from omx.project.snapshot import ProjectSnapshot
from omx.runtime import Directory, Runtime
from omx.text import UUID

SHORTEST_PREFIX = 4


class Address(NamedTuple):
    """Holds the options that say which project, hosts and session a command is about."""

    host: str | None = None
    client: str | None = None
    session: str | None = None
    cwd: Directory = None
    every_host: bool = False
    is_hook: bool = False

    def hosts(self, runtime: Runtime) -> list[Adapter]:
        hosts = choose_hosts(runtime, self.host, self.client, every_host=self.every_host)
        # A value that no host takes for an id may still be a session's name.
        return [adapter for adapter in hosts if adapter.sessions.is_valid(self.session)] or hosts


def observe_address(
    runtime: Runtime,
    address: Address,
    take_snapshot: Callable[[ProjectRoots, Caller], ProjectSnapshot],
    words: Sequence[str],
    ask: Chooser | None,
) -> ProjectSnapshot:
    """Observe the project, and once more if `--session` turns out to stand for another id or project.

    Raises ChoiceNeeded, with commands that begin with `words`, if it can mean several sessions.
    """

    def observe_at(place: Address) -> ProjectSnapshot:
        hosts = place.hosts(runtime)
        caller = identify_caller(runtime, hosts, place.session, place.client)._replace(is_hook=place.is_hook)
        return take_snapshot(find_project(runtime, place.cwd, hosts), caller)

    value = address.session
    if value is not None and (not value.strip() or "$" in value):
        raise bad_session("--session", value)
    snapshot = observe_at(address)
    if value is None:
        return snapshot
    meant = _address_of(snapshot, address, _session_id(snapshot, value, words, ask))
    return snapshot if meant == address else observe_at(meant)


def begins_with(session: str, prefix: str) -> bool:
    """Say whether an id has a UUID, and begins with the prefix. A word before the UUID may be left out."""
    uuid = UUID.search(session)
    if uuid is None or len(prefix) < SHORTEST_PREFIX:
        return False
    if uuid.group().lower().startswith(prefix.lower()):
        return True
    return session.startswith(prefix) and len(prefix) >= uuid.start() + SHORTEST_PREFIX


def _session_id(snapshot: ProjectSnapshot, value: str, words: Sequence[str], ask: Chooser | None) -> str:
    ids = _sessions_called(snapshot, value)
    if len(ids) > 1:
        return ask_user(snapshot, [_candidate(snapshot, name) for name in ids], words, ask).name
    if ids:
        return ids[0]
    if not any(adapter.sessions.is_valid(value) for adapter in snapshot.project.adapters):
        raise UsageError(f"{bad_session('--session', value)} No live session has that name either.")
    return value


def _sessions_called(snapshot: ProjectSnapshot, value: str) -> list[str]:
    """List the ids that the value can mean. An id outranks a name, and a name outranks a prefix."""
    ids = [listed.id for listed in snapshot.listed.sessions]
    for host in snapshot.hosts:
        ids += [*host.session_names, *host.aliases]
        ids += [record.owner for record in host.foreign if record.owner]
    if value in ids or snapshot.caller.is_hook:  # A client always gives its whole id.
        return [value]
    if named := [listed.id for listed in snapshot.listed.sessions if listed.name == value]:
        return named
    return [name for name in dict.fromkeys(ids) if begins_with(name, value)]


def _candidate(snapshot: ProjectSnapshot, name: str) -> Agent:
    active = active_candidates(snapshot, snapshot.hosts)
    loops = [loop for agent in active if agent.name == name for loop in agent.loops]
    return Agent(snapshot, "session", name, loops, snapshot.listed.with_id(name))


def _address_of(snapshot: ProjectSnapshot, address: Address, session: str) -> Address:
    """Point an address at a session: at the hosts of its client, and at its project if that is another."""
    address = address._replace(session=session)
    listed = snapshot.listed.with_id(session)
    if listed is None or address.every_host:
        return address
    if address.host is None and address.client is None and not snapshot.is_about(listed.client.name):
        address = address._replace(every_host=True)
    has_state_here = any(host.name_of(session) in host.session_names for host in snapshot.hosts)
    if not (has_state_here or snapshot.works_here(listed)) and listed.folder.is_dir():
        address = address._replace(cwd=listed.folder)
    return address


def observe_for_session(address: Address, words: Sequence[str], options: Options | None) -> ProjectSnapshot:
    """Take a snapshot for a command that only reads the project before it acts on one session."""
    runtime, ask = make_runtime(options), chooser_of(options)
    snapshot = observe_address(runtime, address, functools.partial(observe, runtime), words, ask)
    check_session_variables(runtime, snapshot.project.adapters, snapshot.caller)
    return snapshot
