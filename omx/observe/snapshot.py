"""One look at one host's state in the workspace."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from omx.adapter.host import Adapter
from omx.adapter.teams import TmuxTeams
from omx.observe import fields
from omx.observe.owners import Owner, living_owners
from omx.observe.records import Record, RecordReader, read_pointer
from omx.observe.roots import HostRoots, Root
from omx.observe.shared_roots import SharedRoot, sessions_of
from omx.observe.teams.config import Team, TeamKey, read_teams, remnants, worker_folder
from omx.observe.teams.native import NativeTeam, read_native_team
from omx.observe.teams.orphans import Leftovers, find_leftovers
from omx.observe.teams.overlay import OverlaidFile, read_overlay
from omx.observe.teams.processes import Evidence
from omx.observe.teams.workers import Crew, find_crew
from omx.observe.workbench import Bench, read_bench
from omx.runtime import Runtime
from omx.system import files, tmux
from omx.system.processes import Process, start_mark
from omx.text import shorten

Marks = tuple[tuple[int, str], ...]  # processes, each as its pid and start mark


@dataclass(frozen=True)
class TeamRun:
    """A team, with what one look proved about its processes and a later look may no longer see."""

    state: Path
    name: str
    id: str | None
    processes: Marks
    leaders: Marks

    @classmethod
    def of(cls, team: Team, crew: Crew) -> "TeamRun":
        def marks(found: Iterable[Process]) -> Marks:
            return tuple((each.pid, start_mark(each.started)) for each in found)

        family = (each for worker in crew.workers for each in worker.family)
        return cls(*team.key, team.run, marks(family), marks(crew.leaders))

    @property
    def key(self) -> TeamKey:
        return self.state, self.name

    @property
    def label(self) -> str:
        """What the journal calls the team."""
        return f"{self.name} in {self.state}"


@dataclass
class Snapshot:
    """Filled in by this module, and only read afterwards."""

    host_roots: HostRoots
    now: float
    known_session: str | None = None  # the one that the caller named or runs in, by the host's name for it
    aliases: dict[str, str] = field(default_factory=dict)
    owners: dict[str, Owner] = field(default_factory=dict)  # of the sessions whose client is alive
    records: list[Record] = field(default_factory=list)
    foreign: list[Record] = field(default_factory=list)  # other projects', in a root that we share
    listing: dict[Root, dict[Path, list[str]]] = field(default_factory=dict)
    natives: dict[Path, NativeTeam] = field(default_factory=dict)
    benches: dict[Path, Bench] = field(default_factory=dict)
    teams: list[Team] = field(default_factory=list)
    foreign_teams: list[Team] = field(default_factory=list)
    crews: dict[TeamKey, Crew] = field(default_factory=dict)
    remnants: dict[TeamKey, list[Path]] = field(default_factory=dict)  # also of folders without a config
    backups: dict[TeamKey, dict[str, Path]] = field(default_factory=dict)
    led_by_caller: set[TeamKey] = field(default_factory=set)
    overlays: dict[Root, OverlaidFile] = field(default_factory=dict)
    leftovers: Leftovers = field(default_factory=Leftovers)
    leader_sessions: set[str] = field(default_factory=set)  # if the caller is a worker

    @property
    def adapter(self) -> Adapter:
        return self.host_roots.adapter

    def is_stale(self, item: Record | Team) -> bool:
        if isinstance(item, Team) and self.crews[item.key].living:
            return False
        if any(session in self.owners for session in sessions_of(item)):
            return False
        return self.age_of(item) > self.adapter.records.stale_hours * 3600

    def age_of(self, item: Record | Team) -> int:
        return max(0, int(self.now - item.touched))

    def task_of(self, item: Record | Team) -> str | None:
        task = fields.first_text(item.data, self.adapter.records.task, self.adapter.records.nested)
        return shorten(task) if task else None

    @property
    def has_state(self) -> bool:
        return bool(self.records or self.teams or any(self.leftovers) or self.host_roots.errors)


def observe_host(
    runtime: Runtime,
    host_roots: HostRoots,
    known: str | None,
    *,
    thorough: bool = False,
    noted: Sequence[TeamRun] = (),
) -> Snapshot:
    """Processes and panes are looked at if there is a team, or `thorough` asks for orphans anyway."""
    adapter, layout = host_roots.adapter, host_roots.adapter.teams.tmux
    snapshot = Snapshot(host_roots, runtime.clock.now())
    for root in host_roots.roots:
        snapshot.aliases |= read_pointer(adapter, root)[1]
    known = snapshot.known_session = snapshot.aliases.get(known or "", known)
    snapshot.owners = living_owners(adapter, host_roots.roots)

    for root in host_roots.roots:
        reader = RecordReader(runtime, adapter, root, snapshot.aliases)
        records = list(reader.read())
        teams = list(read_teams(runtime, adapter, layout, root, records, snapshot.aliases)) if layout else []
        snapshot.listing[root] = reader.listing
        shared_root = SharedRoot(host_roots, root, [*records, *teams], known)
        for record in records:
            (snapshot.records if shared_root.is_ours(record) else snapshot.foreign).append(record)
        for team in teams:
            (snapshot.teams if shared_root.is_ours(team) else snapshot.foreign_teams).append(team)
            if team.name == runtime.worker_of(adapter):
                snapshot.leader_sessions |= {*team.owners, *filter(None, [reader.current])}

    for record in snapshot.records:
        if record.team_kind == "native" and adapter.teams.native:
            snapshot.natives[record.path] = read_native_team(
                runtime, host_roots, adapter.teams.native, record
            )
        if record.mode and record.mode.workbench and record.active:
            snapshot.benches[record.path] = read_bench(
                host_roots, record.mode.workbench, record, snapshot.records
            )
    has_team_mode = any(record.live and record.team_kind == "tmux" for record in snapshot.records)
    if layout and (thorough or noted or snapshot.teams or has_team_mode):
        _observe_teams(runtime, snapshot, layout, noted)
    return snapshot


def share_out_leftovers(snapshots: Sequence[Snapshot]) -> None:
    """An argument or a session's name can fit several hosts. Each goes to the likeliest one."""
    pids: set[int] = set()
    panes: set[object] = set()
    for snapshot in sorted(snapshots, key=lambda each: (not each.teams, not each.host_roots.roots)):
        orphans = tuple(each for each in snapshot.leftovers.orphans if each.pid not in pids)
        strays = tuple(each for each in snapshot.leftovers.strays if each.pane.identity not in panes)
        snapshot.leftovers = Leftovers(orphans, strays)
        pids |= {each.pid for each in orphans}
        panes |= {each.pane.identity for each in strays}


def _observe_teams(runtime: Runtime, snapshot: Snapshot, layout: TmuxTeams, noted: Sequence[TeamRun]) -> None:
    host_roots = snapshot.host_roots
    everyone = [*snapshot.teams, *snapshot.foreign_teams]
    evidence = Evidence(
        runtime, host_roots, layout, everyone, [mark for run in noted for mark in run.leaders]
    )
    for team in snapshot.teams:
        marks = [mark for run in noted if (run.key, run.id) == (team.key, team.run) for mark in run.processes]
        crew = snapshot.crews[team.key] = find_crew(evidence, team, marks)
        snapshot.remnants[team.key] = remnants(layout, team.root, team.name)
        if layout.backup:
            paths = files.matching(worker_folder(team.folder, ""), f"*/{layout.backup.file}")
            snapshot.backups[team.key] = {path.parent.name: path for path in paths}
        leader = (tmux.socket_of(runtime.env), runtime.env.get("TMUX_PANE"))
        sockets = {worker.pane.socket for worker in crew.workers if worker.pane}
        panes = (pane for pane in evidence.panes_for(team) if not sockets or pane.socket in sockets)
        if any((pane.socket, pane.id) == leader and pane.id == team.leader_pane for pane in panes):
            snapshot.led_by_caller.add(team.key)
    spoken_for = {team.key for team in everyone}
    for root in host_roots.roots:
        for name in files.names(root.state / layout.folder):
            if (root.state, name) not in spoken_for:
                snapshot.remnants[root.state, name] = remnants(layout, root, name)
        if layout.overlay and root.shared_with != "anyone":
            snapshot.overlays[root] = read_overlay(layout.overlay, root, host_roots.project.top)
    snapshot.leftovers = find_leftovers(evidence, everyone, list(snapshot.crews.values()))
