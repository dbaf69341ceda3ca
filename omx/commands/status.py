"""`status`: what is running here, and what would end it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from omx.commands.call import Call, Directory, Options, worth_showing
from omx.commands.choose import task_of
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.observe.teams.config import Team
from omx.plan.links import SessionMode, links_between
from omx.report.results import Document
from omx.report.still_active import command_for, command_for_team, distinct


@dataclass
class ModeStatus:
    mode: str
    state: Literal["active", "paused"]
    phase: str | None
    iteration: int | None
    age_seconds: int
    stale: bool
    links: list[str]
    task: str | None
    warning: str | None
    file: str
    command: str


@dataclass
class SessionStatus:
    session: str | None
    modes: list[ModeStatus]


@dataclass
class WorkerStatus:
    team: str
    name: str
    pid: int
    pane: str | None


@dataclass
class TeamStatus:
    name: str
    session: str | None
    workers: list[WorkerStatus]
    stale: bool
    task: str | None
    folder: str
    command: str


@dataclass
class UnreadableFile:
    problem: str
    command: str | None


@dataclass
class HostStatus:
    host: str
    title: str
    roots: list[str]
    sessions: list[SessionStatus]
    teams: list[TeamStatus]
    orphans: list[WorkerStatus]
    orphans_command: str
    unreadable: list[UnreadableFile]

    @property
    def is_idle(self) -> bool:
        return not (self.sessions or self.teams or self.orphans or self.unreadable)


@dataclass
class Status(Document):
    hosts: list[HostStatus]
    notes: list[str] = field(default_factory=list)
    format: int = 1


def status(*, host: str | None = None, cwd: Directory = None, options: Options | None = None) -> Status:
    """Every active or paused mode, team, orphan and unreadable file. It changes nothing."""
    call = Call(host, None, cwd, options)
    snapshots = worth_showing(call.look(thorough=True))
    hosts = [host_status(call, snapshot) for snapshot in snapshots]
    strays = (stray.remark for snapshot in snapshots for stray in snapshot.leftovers.strays)
    return Status(hosts, list(dict.fromkeys([*call.notes, *strays])))


def host_status(call: Call, snapshot: Snapshot) -> HostStatus:
    adapter, commands = snapshot.adapter, call.commands
    sessions: dict[str | None, list[Record]] = defaultdict(list)
    for record in distinct([each for each in snapshot.records if each.active or each.paused]):
        sessions[record.owner].append(record)
    teams = [_team(call, snapshot, team) for team in snapshot.teams]
    unreadable = [UnreadableFile(error, None) for error in snapshot.host_roots.errors]
    broken = (record for record in snapshot.records if record.read_error)
    unreadable += [
        UnreadableFile(f"{each.path}: {each.read_error}", command_for(snapshot, commands, each))
        for each in broken
    ]
    unreadable += [
        UnreadableFile(team.read_error, shown.command)
        for team, shown in zip(snapshot.teams, teams, strict=True)
        if team.read_error
    ]
    return HostStatus(
        host=adapter.name,
        title=adapter.title,
        roots=[str(root.path) for root in snapshot.host_roots.roots],
        sessions=[
            SessionStatus(owner, list(_modes(call, snapshot, records))) for owner, records in sessions.items()
        ],
        teams=teams,
        orphans=[
            WorkerStatus(each.team, each.worker.name, each.pid, None) for each in snapshot.leftovers.orphans
        ],
        orphans_command=commands.line("orphans", "--host", adapter.name),
        unreadable=unreadable,
    )


def _modes(call: Call, snapshot: Snapshot, records: list[Record]) -> Iterator[ModeStatus]:
    adapter = snapshot.adapter
    session_modes: dict[str, SessionMode] = defaultdict(SessionMode)
    for record in records:
        session_modes[record.name].records.append(record)
    pairs = [{link.parent, link.child} for link in links_between(adapter, session_modes)]
    places = {mode.name: index for index, mode in enumerate(adapter.modes)}
    for record in sorted(records, key=lambda record: places.get(record.name, len(places))):
        integrity_error = (
            record.integrity_error and f"it fails the host's integrity check: {record.integrity_error}"
        )
        yield ModeStatus(
            mode=record.name,
            state="active" if record.active else "paused",
            phase=record.phase,
            iteration=fields.whole_number(fields.first(record.data, ["iteration"], adapter.records.nested)),
            age_seconds=max(0, int(snapshot.now - record.touched)),
            stale=snapshot.is_stale(record),
            links=[name for pair in pairs if record.name in pair for name in pair - {record.name}],
            task=task_of(snapshot, record),
            warning=integrity_error or record.exemption if record.mode else "omx does not know this mode",
            file=str(record.path),
            command=command_for(snapshot, call.commands, record),
        )


def _team(call: Call, snapshot: Snapshot, team: Team) -> TeamStatus:
    living = snapshot.crews[team.key].living
    return TeamStatus(
        name=team.name,
        session=next(iter(team.owners), None),
        workers=[
            WorkerStatus(team.name, each.name, each.heads[0].pid, each.pane.id if each.pane else None)
            for each in living
        ],
        stale=snapshot.is_stale(team),
        task=task_of(snapshot, team),
        folder=str(team.folder),
        command=command_for_team(snapshot, call.commands, team),
    )
