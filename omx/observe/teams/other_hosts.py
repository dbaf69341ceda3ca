"""Reads the teams that other hosts and the clients have recorded here, whose workers look just like ours."""

import os
from functools import cached_property

from omx.adapter.host import Adapter
from omx.adapter.records import is_plain_name
from omx.observe.record_reader import RecordReader
from omx.observe.records import Record
from omx.observe.roots import HostRoots, Root, find_roots
from omx.observe.teams.config import Team, read_teams, team_name
from omx.runtime import Runtime
from omx.system import files
from omx.system.processes import Process


class OtherHosts:
    """Reads nothing until a process or a tmux session is in question."""

    def __init__(self, runtime: Runtime, host_roots: HostRoots) -> None:
        self.runtime, self.host = runtime, host_roots.adapter.name
        self.cwd = host_roots.project.cwd

    def have_worker(self, process: Process, team: str) -> bool:
        """True if a process that names this team in its arguments is a native teammate or another host's."""
        env = {**self.runtime.env, **process.env}
        for adapter in self.runtime.adapters.all:
            tmux, native = adapter.teams.tmux, adapter.teams.native
            if tmux and any(env.get(name) for name in tmux.worker_variables):
                return True
            if native and is_plain_name(team):
                folders = [files.expand(native.configs, self.runtime.env), files.expand(native.configs, env)]
                if any(os.path.exists(folder / team / native.config_file) for folder in folders):
                    return True
        for adapter, _, records in self._records:
            for record in records:
                if record.active and record.team_kind == "native" and team_name(adapter, record) == team:
                    return True
        return False

    @cached_property
    def teams(self) -> list[Team]:
        teams: list[Team] = []
        for adapter, root, records in self._records:
            if adapter.teams.tmux and adapter.name != self.host:
                teams += read_teams(self.runtime, adapter, adapter.teams.tmux, root, records, {})
        return teams

    @cached_property
    def _records(self) -> list[tuple[Adapter, Root, list[Record]]]:
        adapters = []
        for adapter in self.runtime.adapters.all:
            if adapter.teams.tmux or adapter.teams.native:
                adapters.append(adapter)
        found = []
        for host_roots in find_roots(self.runtime, self.cwd, adapters):
            for root in host_roots.roots:
                records = RecordReader(self.runtime, host_roots.adapter, root, {}).read()
                found.append((host_roots.adapter, root, records))
        return found
