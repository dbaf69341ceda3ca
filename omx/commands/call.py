"""What every API call starts with: which hosts it is about, who is calling, and where."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from omx.adapter.host import Adapter
from omx.adapter.loading import Adapters
from omx.apply.store import Store
from omx.errors import UsageError
from omx.journal.folder import Journal
from omx.journal.operation import Operation
from omx.observe.roots import HostRoots, find_roots
from omx.observe.snapshot import Snapshot, TeamRun, observe, share_out_leftovers
from omx.plan.request import Caller, Commands
from omx.report.results import Choice
from omx.runtime import Directory as Directory
from omx.runtime import Progress, Runtime, no_progress, working_directory
from omx.settings import Settings, config_folder, load_settings, state_folder
from omx.system import files
from omx.system.clock import Clock


class Options(NamedTuple):
    """How a call runs, as opposed to what it does."""

    settings: Settings | None = None  # by default, the user's
    progress: Progress = no_progress
    choose: Callable[[Sequence[Choice]], Choice | None] | None = None
    program: str = "omx"  # for the commands that a report suggests
    clock: Clock = Clock()
    env: Mapping[str, str] | None = None  # the caller's variables; by default, this process's
    adapters: Adapters | None = None
    state_folder: Path | None = None  # by default, the user's


def load_adapters() -> Adapters:
    return Adapters(config_folder() / "adapters")


class Call:
    def __init__(
        self,
        host: str | None,
        session: str | None,
        cwd: Directory,
        options: Options | None,
        *,
        every_host: bool = False,
    ) -> None:
        self.options = options = options or Options()
        env = dict(os.environ if options.env is None else options.env)
        self.cwd = working_directory(cwd)
        self.runtime = Runtime(
            home=files.real(files.expand("~", env)),
            env=env,
            settings=options.settings or load_settings(),
            adapters=options.adapters or load_adapters(),
            clock=options.clock,
            progress=options.progress,
            state_folder=options.state_folder or state_folder(),
            program=options.program,
        )
        self.session = session
        if host is not None:
            self.adapters = [self.runtime.adapters.get(host)]
        else:
            everyone = self.runtime.adapters.all
            inside = [each for each in everyone if self._variables(each) or self.runtime.worker_of(each)]
            self.adapters = everyone if every_host or not inside else inside
        if session is not None:
            self.adapters = [each for each in self.adapters if each.sessions.is_valid(session)]
            if not self.adapters:
                raise UsageError(_bad_session("--session", session))
        self.commands = Commands(options.program, None if cwd is None else str(self.cwd))
        self.is_worker = any(map(self.runtime.worker_of, self.adapters))

    @cached_property
    def all_roots(self) -> list[HostRoots]:
        return find_roots(self.runtime, self.cwd, self.adapters)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.runtime, self.all_roots, self.runtime.state_folder / "journal")

    @property
    def notes(self) -> list[str]:
        broken = (
            f"An adapter was not loaded: {read_error}"
            for read_error in self.runtime.adapters.problems.values()
        )
        return list(dict.fromkeys([*broken, *(note for each in self.all_roots for note in each.notes)]))

    def check_variables(self) -> None:
        """A malformed id must never count as no id, which would widen the scope."""
        for adapter in self.adapters if self.session is None else ():
            for name, value in self._variables(adapter)[:1]:
                if not adapter.sessions.is_valid(value):
                    raise UsageError(_bad_session(name, value))

    def known_sessions(self, adapter: Adapter) -> list[str]:
        if self.session is not None:
            return [self.session]
        return self.inherited_sessions(adapter)

    def inherited_sessions(self, adapter: Adapter) -> list[str]:
        return [value for _, value in self._variables(adapter) if adapter.sessions.is_valid(value)]

    def sessions_inside(self) -> dict[str, list[str]]:
        """The sessions that the caller runs in, by host, whichever hosts the call is about."""
        found = {adapter.name: self.inherited_sessions(adapter) for adapter in self.runtime.adapters.all}
        return {host: sessions for host, sessions in found.items() if sessions}

    def resume_command(self, host: str, session: str | None) -> str:
        """With the host and the session, where a bare call would take others."""
        inside = self.sessions_inside()
        is_plain = inside.get(host, [])[:1] == [session] if inside else self.session is None
        return self.commands.line(
            "resume", *(() if is_plain or not session else ("--host", host, "--session", session))
        )

    def caller(self, snapshot: Snapshot) -> Caller:
        names = (snapshot.aliases.get(name, name) for name in self.known_sessions(snapshot.adapter))
        own = (name for name in names if self.session is not None or name not in snapshot.leader_sessions)
        return Caller(next(own, None), self.is_worker)

    def look(
        self, *, thorough: bool = False, noted: Mapping[str, Sequence[TeamRun]] | None = None
    ) -> list[Snapshot]:
        snapshots = []
        for host_roots in self.all_roots:
            known = next(iter(self.known_sessions(host_roots.adapter)), None)
            teams = (noted or {}).get(host_roots.adapter.name, ())
            snapshot = observe(self.runtime, host_roots, known, thorough=thorough, noted=teams)
            if snapshot.leader_sessions:  # the first variable may have been the leader's
                snapshot = observe(
                    self.runtime, host_roots, self.caller(snapshot).session, thorough=thorough, noted=teams
                )
            snapshots.append(snapshot)
        share_out_leftovers(snapshots)
        return snapshots

    @contextlib.contextmanager
    def recording(self, operation: Operation | None) -> Iterator[Store]:
        """A store that journals into the operation, which is unfinished unless the caller says otherwise."""
        try:
            yield Store(self.runtime, operation)
        finally:
            if operation:
                if operation.header.status == "running":
                    operation.header.status = "unfinished"
                self.journal.close(operation)

    def _variables(self, adapter: Adapter) -> list[tuple[str, str]]:
        values = ((name, self.runtime.env.get(name, "").strip()) for name in adapter.sessions.variables)
        return [(name, value) for name, value in values if value]


def worth_showing(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """The hosts that have state here, or else those that once had."""
    if len(snapshots) == 1:
        return list(snapshots)

    def has_folder(snapshot: Snapshot) -> bool:
        return any(
            root.state != root.path and root.shared_with != "anyone" for root in snapshot.host_roots.roots
        )

    return [each for each in snapshots if each.has_state] or [each for each in snapshots if has_folder(each)]


def _bad_session(source: str, value: str) -> str:
    if "$" in value:
        return f"{source} is {value!r}, a placeholder that was not filled in. Pass the session's real id."
    return f"{source} is {value!r}, which is no session id: those are made of letters, digits, '-' and '_'."
