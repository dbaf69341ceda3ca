"""Finds jobs. The proof is a client's variable in a process's environment, or descent from a tool."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from omx.adapter.client import Client
from omx.background import MODULE
from omx.clients.driver import Listing, Session, driver_of
from omx.recognise import client_processes, has_callers_home, recognise, role_of
from omx.runtime import Runtime
from omx.sessions.observe import list_sessions
from omx.system import job_control, programs
from omx.system.known_programs import PERSONS_OWN
from omx.system.processes import Process, ProcessTable, age_order, living
from omx.text import unique

IsHere = Callable[[Path], bool]


class Job(NamedTuple):
    """Describes a process that a tool has left running. What runs below it is a part of it."""

    process: Process
    folder: Path
    command: str
    client: str
    session: str | None
    owners: frozenset[str]  # the living agents that may have started it; none if its client has exited

    def goes_with(self, sessions: Collection[str]) -> bool:
        """Say whether no living agent can own it but these."""
        return self.owners <= set(sessions)


def find_jobs(
    runtime: Runtime, table: ProcessTable, is_here: IsHere | None = None, listed: Listing | None = None
) -> list[Job]:
    """List the caller's jobs in these folders, or in any. `listed` has the whole machine's sessions."""
    finder = _Finder(runtime, table, listed)
    is_wanted = functools.cache(is_here or (lambda folder: True))
    marked = table.running(lambda each: each.cwd and is_wanted(each.cwd) and finder.clients_in(each))
    tops = [process for process in marked if finder.is_detached_top(process, is_wanted)]
    jobs = [finder.detached_job(process) for process in living(tops)]
    return sorted([*jobs, *finder.attached_jobs(is_wanted)], key=lambda job: age_order(job.process))


def is_no_job(runtime: Runtime, process: Process, table: ProcessTable) -> bool:
    """Say whether a process is no job, and nor is what runs in it, whatever variables it has inherited."""
    if process.is_tmux or process.pid in table.own_line or recognise(runtime, process):
        return True
    return is_persons_own(process) or job_control.is_interactive_shell(process, table)


def is_persons_own(process: Process) -> bool:
    names = (programs.name_of(process), process.name, process.program)
    is_omx = process.argv[1:3] == ("-m", "omx") or MODULE in process.argv
    return is_omx or not PERSONS_OWN.isdisjoint(map(str.lower, names))


class _Finder:
    def __init__(self, runtime: Runtime, table: ProcessTable, listed: Listing | None) -> None:
        self.runtime, self.table, self._listed = runtime, table, listed
        outlines = runtime.adapters.outlines
        self._client_by_variable = {key: name for name, its in outlines.items() for key in its.variables}

    @functools.cached_property
    def sessions(self) -> list[Session]:
        listed = self._listed or list_sessions(self.runtime, self.table)
        return [session for session in listed.sessions if session.is_alive]

    def clients_in(self, process: Process) -> list[str]:
        """Name the clients whose variables a process has. An agent inside another passes on both."""
        return unique(name for key, name in self._client_by_variable.items() if process.env.get(key))

    def is_detached_top(self, process: Process, is_wanted: IsHere) -> bool:
        """Say whether a process with a client's variable is the first of a job that has left its client."""
        line = [process]
        for ancestor in self.table.ancestors_of(process):
            # The title of a person's program may have wiped its variables.
            if recognise(self.runtime, ancestor) or ancestor.is_tmux or is_persons_own(ancestor):
                return False
            if not self.clients_in(ancestor):
                break
            if ancestor.cwd and is_wanted(ancestor.cwd):
                return False
            line.append(ancestor)
        if any(is_no_job(self.runtime, member, self.table) for member in line):
            return False
        return has_callers_home(self.runtime, process) and not self._got_variables_from_tmux(process)

    def detached_job(self, process: Process) -> Job:
        folder = process.cwd or Path()
        clients = list(map(self.runtime.adapters.client, self.clients_in(process)))
        owners = {client.name: self._owners(client, process, folder) for client in clients}
        client = max(clients, key=lambda each: bool(owners[each.name]))
        session = _session_in(process, client)
        if len(owners[client.name]) == 1:
            session = owners[client.name][0]
        command = driver_of(self.runtime, client).command_of(process)
        return Job(process, folder, command, client.name, session, frozenset().union(*owners.values()))

    def attached_jobs(self, is_wanted: IsHere) -> Iterator[Job]:
        """Yield the tools that are still their client's children, unless a turn is waiting for them."""
        for name, processes in client_processes(self.runtime, self.table).items():
            client = self.runtime.adapters.client(name)
            for parent in processes:
                here = [each for each in self.table.children_of(parent) if each.cwd and is_wanted(each.cwd)]
                tools = living(filter(driver_of(self.runtime, client).is_tool, here)) if here else []
                for tool in tools:
                    session = self._session_of_tool(client, tool, parent)
                    if session is None or is_no_job(self.runtime, tool, self.table):
                        continue
                    if not _is_awaited(session, tool, tools):
                        folder, command = tool.cwd or Path(), session.driver.command_of(tool)
                        yield Job(tool, folder, command, name, session.id, frozenset([session.id]))

    def _session_of_tool(self, client: Client, tool: Process, parent: Process) -> Session | None:
        own = [session for session in self.sessions if session.client.name == client.name]
        line = [parent, *self.table.ancestors_of(parent)]
        named = [session for session in own if session.id == _session_in(tool, client)]
        return next(iter(named or [session for session in own if session.process in line]), None)

    def _owners(self, client: Client, job: Process, folder: Path) -> list[str]:
        """Name the client's living agents that may own a job. An id is no proof of an exit: it can change."""
        own = [session for session in self.sessions if session.client.name == client.name]
        if named := [session.id for session in own if session.id == _session_in(job, client)]:
            return named[:1]
        possible = self._possible_parents(client, job, folder)
        return unique(name for process in possible for name in self._names_of(process, own))

    def _possible_parents(self, client: Client, job: Process, folder: Path) -> list[Process]:
        running = client_processes(self.runtime, self.table).get(client.name, [])
        older = [process for process in running if age_order(process) < age_order(job)]
        if pid := job.env.get(client.pid_variable or ""):
            return [process for process in older if str(process.pid) == pid]
        agents = [each for each in older if role_of(self.runtime, each) not in ("server", "helper")]
        nearby = [each for each in agents if each.cwd is None or _are_nested(each.cwd, folder)]
        # Without a session's id, nothing at all says whose it is.
        return nearby if nearby or _session_in(job, client) else agents

    def _names_of(self, process: Process, sessions: Sequence[Session]) -> list[str]:
        family = [process, *self.table.ancestors_of(process), *self.table.children_of(process)]
        return [session.id for session in sessions if session.process in family] or [f"pid-{process.pid}"]

    def _got_variables_from_tmux(self, process: Process) -> bool:
        """Say whether a process was started in a pane of a server that has the same variables."""
        pid = process.env.get("TMUX", "").rpartition(",")[0].rpartition(",")[2]
        server = self.table.own(int(pid)) if pid.isdecimal() else None
        keys = self._client_by_variable
        return server is not None and all(server.env.get(key) == process.env.get(key) for key in keys)


def _session_in(process: Process, client: Client) -> str | None:
    return next(filter(None, map(process.env.get, client.session_variables)), None)


def _are_nested(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _is_awaited(session: Session, tool: Process, tools: Sequence[Process]) -> bool:
    """Say whether a tool's command belongs to the step that the session is at."""
    if not session.may_be_busy or session.driver.command_of(tool) in session.background_shells:
        return False
    began = session.driver.step_began(session)
    return tool.started >= began if began else tool == tools[-1]
