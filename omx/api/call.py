"""What every API call starts with: which hosts it is about, who is calling, and where."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from omx.adapter.catalog import Catalog
from omx.adapter.schema import Adapter
from omx.api.report import Choice
from omx.apply.journal import Journal
from omx.apply.operation import Operation
from omx.apply.store import Store
from omx.errors import OmxError, UsageError, explain
from omx.observe.roots import Workspace, find_workspaces
from omx.observe.site import Progress, Site, no_progress
from omx.observe.snapshot import Snapshot, TeamRun, observe, share_out_leftovers
from omx.plan.request import Caller, Commands
from omx.settings import Settings, config_folder, load_settings, state_folder
from omx.system import files
from omx.system.clock import Clock

Directory = str | os.PathLike[str] | None


class Options(NamedTuple):
    """How a call runs, as opposed to what it does."""

    settings: Settings | None = None  # by default, the user's
    progress: Progress = no_progress
    choose: Callable[[Sequence[Choice]], Choice | None] | None = None
    program: str = "omx"  # for the commands that a report suggests
    clock: Clock = Clock()
    env: Mapping[str, str] | None = None  # the caller's variables; by default, this process's
    catalog: Catalog | None = None
    journal: Path | None = None  # by default, in the user's state folder


def default_catalog() -> Catalog:
    return Catalog(config_folder() / "adapters")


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
        self.site = Site(
            cwd=working_directory(cwd),
            home=files.real(files.expand("~", env)),
            env=env,
            settings=options.settings or load_settings(),
            catalog=options.catalog or default_catalog(),
            clock=options.clock,
            progress=options.progress,
        )
        self.session = session
        if host is not None:
            self.adapters = [self.site.catalog.get(host)]
        else:
            everyone = self.site.catalog.all
            inside = [each for each in everyone if self._variables(each) or self.site.worker_of(each)]
            self.adapters = everyone if every_host or not inside else inside
        if session is not None:
            self.adapters = [each for each in self.adapters if each.sessions.is_valid(session)]
            if not self.adapters:
                raise UsageError(_bad_session("--session", session))
        self.commands = Commands(options.program, None if cwd is None else str(self.site.cwd))
        self.is_worker = any(map(self.site.worker_of, self.adapters))

    @cached_property
    def workspaces(self) -> list[Workspace]:
        return find_workspaces(self.site, self.adapters)

    @cached_property
    def journal(self) -> Journal:
        return Journal(self.site, self.workspaces, self.options.journal or state_folder() / "journal")

    @property
    def notes(self) -> list[str]:
        broken = (f"An adapter was not loaded: {problem}" for problem in self.site.catalog.problems.values())
        return list(dict.fromkeys([*broken, *(note for each in self.workspaces for note in each.notes)]))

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
        found = {adapter.name: self.inherited_sessions(adapter) for adapter in self.site.catalog.all}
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
        for workspace in self.workspaces:
            known = next(iter(self.known_sessions(workspace.adapter)), None)
            teams = (noted or {}).get(workspace.adapter.name, ())
            snapshot = observe(self.site, workspace, known, thorough=thorough, noted=teams)
            if snapshot.leader_sessions:  # the first variable may have been the leader's
                snapshot = observe(
                    self.site, workspace, self.caller(snapshot).session, thorough=thorough, noted=teams
                )
            snapshots.append(snapshot)
        share_out_leftovers(snapshots)
        return snapshots

    @contextlib.contextmanager
    def recording(self, operation: Operation | None) -> Iterator[Store]:
        """A store that journals into the operation, which is unfinished unless the caller says otherwise."""
        try:
            yield Store(self.site, operation)
        finally:
            if operation:
                if operation.header.status == "running":
                    operation.header.status = "unfinished"
                self.journal.close(operation)

    def _variables(self, adapter: Adapter) -> list[tuple[str, str]]:
        values = ((name, self.site.env.get(name, "").strip()) for name in adapter.sessions.variables)
        return [(name, value) for name, value in values if value]


def worth_showing(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """The hosts that have state here, or else those that once had."""
    if len(snapshots) == 1:
        return list(snapshots)

    def has_folder(snapshot: Snapshot) -> bool:
        return any(root.state != root.path and root.tenants != "anyone" for root in snapshot.workspace.roots)

    return [each for each in snapshots if each.has_state] or [each for each in snapshots if has_folder(each)]


def working_directory(cwd: Directory) -> Path:
    try:
        folder = files.real(os.getcwd() if cwd is None else os.path.expanduser(cwd))
    except OSError as error:
        raise OmxError(f"The working directory is gone ({explain(error)}). Pass one with -C.") from None
    if cwd == "" or not os.path.isdir(folder):
        raise UsageError(f"-C: {os.fspath(cwd or '')!r} is not a folder.")
    return folder


def _bad_session(source: str, value: str) -> str:
    if "$" in value:
        return f"{source} is {value!r}, a placeholder that was not filled in. Pass the session's real id."
    return f"{source} is {value!r}, which is no session id: those are made of letters, digits, '-' and '_'."
