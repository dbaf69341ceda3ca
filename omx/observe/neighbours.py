"""The teams that other hosts and the clients have recorded here. Their workers look just like ours."""

import os
from functools import cached_property

from omx.adapter.schema import Adapter, is_plain_name
from omx.observe.records import Record, RecordReader
from omx.observe.roots import Root, Workspace, find_workspaces
from omx.observe.site import Site
from omx.observe.teams import Team, read_teams, team_name
from omx.system import files
from omx.system.processes import Process


class Neighbours:
    """Nothing is read until a process or a tmux session is in question."""

    def __init__(self, site: Site, workspace: Workspace) -> None:
        self.site, self.host = site, workspace.adapter.name

    def employ(self, process: Process, team: str) -> bool:
        """Whether a process that names this team in its arguments is a native teammate or another host's."""
        env = {**self.site.env, **process.environment()}
        for adapter in self.site.catalog.all:
            tmux, native = adapter.teams.tmux, adapter.teams.native
            if tmux and any(env.get(name) for name in tmux.worker_variables):
                return True
            folders = [files.expand(native.configs, each) for each in (self.site.env, env)] if native else []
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
            for team in read_teams(self.site, adapter, adapter.teams.tmux, root, records, {})
        ]

    @cached_property
    def _records(self) -> list[tuple[Adapter, Root, list[Record]]]:
        adapters = [each for each in self.site.catalog.all if each.teams.tmux or each.teams.native]
        return [
            (workspace.adapter, root, list(RecordReader(self.site, workspace.adapter, root, {}).read()))
            for workspace in find_workspaces(self.site, adapters)
            for root in workspace.roots
        ]
