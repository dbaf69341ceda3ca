"""The teams that other hosts and the clients have recorded here. Their workers look just like ours."""

import os
from functools import cached_property

from omx.adapter.host import Adapter, is_plain_name
from omx.observe.records import Record, RecordReader
from omx.observe.roots import HostRoots, Root, find_roots
from omx.observe.teams.config import Team, read_teams, team_name
from omx.runtime import Runtime
from omx.system import files
from omx.system.processes import Process


class Neighbours:
    """Nothing is read until a process or a tmux session is in question."""

    def __init__(self, runtime: Runtime, host_roots: HostRoots) -> None:
        self.runtime, self.host = runtime, host_roots.adapter.name
        self.cwd = host_roots.project.cwd

    def employ(self, process: Process, team: str) -> bool:
        """Whether a process that names this team in its arguments is a native teammate or another host's."""
        env = {**self.runtime.env, **process.env}
        for adapter in self.runtime.adapters.all:
            tmux, native = adapter.teams.tmux, adapter.teams.native
            if tmux and any(env.get(name) for name in tmux.worker_variables):
                return True
            folders = (
                [files.expand(native.configs, each) for each in (self.runtime.env, env)] if native else []
            )
            if is_plain_name(team) and any(
                os.path.exists(folder / team / "config.json") for folder in folders
            ):
                return True
        return any(
            record.active and record.team_kind == "native" and team_name(adapter, record) == team
            for adapter, _, records in self._records
            for record in records
        )

    @cached_property
    def teams(self) -> list[Team]:
        return [
            team
            for adapter, root, records in self._records
            if adapter.teams.tmux and adapter.name != self.host
            for team in read_teams(self.runtime, adapter, adapter.teams.tmux, root, records, {})
        ]

    @cached_property
    def _records(self) -> list[tuple[Adapter, Root, list[Record]]]:
        adapters = [each for each in self.runtime.adapters.all if each.teams.tmux or each.teams.native]
        return [
            (host_roots.adapter, root, list(RecordReader(self.runtime, host_roots.adapter, root, {}).read()))
            for host_roots in find_roots(self.runtime, self.cwd, adapters)
            for root in host_roots.roots
        ]
