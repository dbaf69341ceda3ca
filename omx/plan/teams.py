"""The tasks that stop tmux teams, and then clear their records."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from omx.adapter.teams import TmuxTeams
from omx.observe.roots import Root
from omx.observe.snapshot import TeamRun
from omx.observe.teams.config import Team, worker_folder
from omx.observe.teams.orphans import Leftovers
from omx.observe.teams.workers import Crew
from omx.plan.context import Context
from omx.plan.steps import Key, Preserve, Refuse, Remove, Step, StopWorkers, StripOverlay, Task, Write
from omx.plan.targets import Target
from omx.text import fill, timestamp

_INBOX = b"""# Shutdown requested

The team was cancelled. Start nothing new, leave your files as they are, and exit now.
"""


class TeamPlanner:
    """All workers stop together, before any team's records go, so `stops` come first in the plan."""

    def __init__(self, context: Context, layout: TmuxTeams) -> None:
        self.context, self.layout = context, layout
        snapshot = context.snapshot
        self.targets = [
            target
            for target in context.selection.targets
            if not target.refusal
            and (mode := context.adapter.mode_named.get(target.name))
            and mode.team == "tmux"
        ]
        runs = {run.key: run for target in self.targets for run in target.teams}
        # A team of the same name that started since is not ours to end.
        self.teams = {
            team.key: team for team in snapshot.teams if team.key in runs and team.run == runs[team.key].id
        }
        self.renewed = {team.key for team in snapshot.teams if team.key not in self.teams}
        self.stops = [
            task for target in self.targets for run in target.teams if (task := self._stop(target, run))
        ]
        self.stops += self._leftovers({run.name for run in runs.values()})
        self.overlays = {root: task for root in snapshot.overlays if (task := self._overlay(root))}

    def clean_ups(self, target: Target) -> Iterator[Task]:
        context = self.context
        for run in () if target.refusal else target.teams:
            team = self.teams.get(run.key)
            root = next((root for root in context.snapshot.host_roots.roots if root.state == run.state), None)
            paths = context.snapshot.remnants.get(run.key, [])
            if root is None or run.key in self.renewed or not (team or paths):
                continue
            key = context.key(target.owner, f"records of {run.label}")
            needs = (self._stop_key(target, run), *self._gates(target), self._overlay_key(root))
            if team and team.read_error and not context.request.resets:
                force = context.commands.cancel_team(context.adapter.name, run.name, "--force")
                steps: list[Step] = [Refuse(f"{team.read_error}. To remove the team's records: {force}")]
            else:
                steps = [*self._backups(root, run), *(Remove(root, path) for path in paths)]
            yield Task(key, target.reason, tuple(steps), needs, team=team, of_team=run.label)

    def _stop_key(self, target: Target, run: TeamRun) -> Key:
        return self.context.key(target.owner, f"workers of {run.label}")

    def _overlay_key(self, root: Root) -> Key:
        return self.context.key(None, f"overlay of {root.path}")

    def _gates(self, target: Target) -> list[Key]:
        modes = self.context.adapter.mode_named
        return [self.context.key(target.owner, name) for name in target.after if modes[name].order == "first"]

    def _stop(self, target: Target, run: TeamRun) -> Task | None:
        if (team := self.teams.get(run.key)) is None:
            return None
        crew, grace = self.context.snapshot.crews[run.key], self.context.request.grace
        if not (crew.workers or self.context.is_first_round):
            return None
        requests = list(self._requests(team, crew)) if grace else []
        withdrawn = (
            Remove(team.root, each.path) for each in requests if not each.path.is_relative_to(team.folder)
        )
        return Task(
            key=self._stop_key(target, run),
            reason=target.reason,
            steps=(StopWorkers(crew, grace, requests=tuple(requests), withdrawn=tuple(withdrawn)),),
            needs=tuple(self._gates(target)),
            team=team,
            of_team=run.label if run.processes else None,
            manual=crew.unproven,
        )

    def _requests(self, team: Team, crew: Crew) -> Iterator[Write]:
        """For every listed member, as a worker in the team's own session may not be known by name."""
        if not crew.living:
            return
        now = timestamp(self.context.snapshot.now)
        proven = {worker.name for worker in crew.living}
        for member in team.members:
            if member.heartbeat is None:
                folder = worker_folder(team.folder, member.name)
                request = {key: fill(value, {"now": now}) for key, value in self.layout.request.items()}
                yield Write(team.root, folder / "shutdown-request.json", _json(request))
                yield Write(team.root, folder / "inbox.md", _INBOX)
            elif member.name in proven and member.request_file:
                request = {"requestId": f"shutdown-{now}", "reason": "cancelled", "timestamp": now}
                yield Write(team.root, member.request_file, _json(request))

    def _backups(self, root: Root, run: TeamRun) -> Iterator[Preserve]:
        if backup := self.layout.backup:
            for worker, source in self.context.snapshot.backups.get(run.key, {}).items():
                yield Preserve(
                    root, root.path / fill(backup.keep_as, {"team": run.name, "worker": worker}), source
                )

    def _leftovers(self, names: set[str]) -> list[Task]:
        context = self.context
        if not (self.targets or context.resets_project):
            return []
        orphans, strays = context.snapshot.leftovers
        strays = tuple(stray for stray in strays if stray.namesakes <= self.teams.keys())
        if context.request.team is not None:
            exact = {f"{prefix}{name}" for prefix in self.layout.session_prefixes for name in names}
            orphans = tuple(orphan for orphan in orphans if orphan.team in names)
            strays = tuple(stray for stray in strays if stray.pane.session in exact)
        # After the first round, a session that was spared for its leader has no record either.
        found = Leftovers(orphans, strays if context.is_first_round else ())
        gates = [] if context.resets_project else [key for each in self.targets for key in self._gates(each)]
        return leftover_tasks(context.adapter.name, found, tuple(gates))

    def _overlay(self, root: Root) -> Task | None:
        """Once the last team of a root has ended."""
        context, overlay = self.context, self.layout.overlay
        snapshot = context.snapshot
        found = snapshot.overlays[root]
        here = [team for team in (*snapshot.teams, *snapshot.foreign_teams) if team.root.base == root.base]
        stays = any(
            team.key not in self.teams or (team.read_error and not context.request.resets) for team in here
        )
        places: list[Path] = [run.state for target in self.targets for run in target.teams]
        places += [record.root.state for target in self.targets for record in context.records_of(target)]
        if not (overlay and found.path) or stays or not (root.state in places or context.resets_project):
            return None
        gates = [key for target in self.targets for key in self._gates(target)]
        return Task(
            key=self._overlay_key(root),
            reason="its last team has ended",
            steps=(StripOverlay(root, root.base / overlay.file, found.path, overlay.markers),),
            needs=(*gates, *(task.key for task in self.stops if task.team in here)),
            of_team=next((task.of_team for task in self.stops if task.team in here and task.of_team), None),
            message=f"Removed the team's instructions from {found.path}.",
        )


def leftover_tasks(host: str, found: Leftovers, needs: tuple[Key, ...] = ()) -> list[Task]:
    tasks = [
        Task(
            key=(host, None, f"orphan {orphan.pid}"),
            reason="its team has no record",
            steps=(StopWorkers(Crew((orphan.worker,)), interrupt=False),),
            needs=needs,
            message=f"Ended an orphan of team {orphan.team}: {orphan.worker.name}.",
            details=(f"pid {orphan.pid}",),
        )
        for orphan in found.orphans
    ]
    for pane, crew, _ in found.strays:
        if crew:
            message = f"Ended tmux session {pane.session}, whose team has no record."
            key = (host, None, f"tmux session {pane.session} on {pane.socket}")
            tasks.append(Task(key, "it has no record", (StopWorkers(crew),), needs, message=message))
    return tasks


def _json(data: Mapping[str, str]) -> bytes:
    return json.dumps(data, indent=2).encode()
