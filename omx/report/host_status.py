"""Builds the part of a status that is about one host: its modes, teams, orphans and unreadable files."""

from collections import defaultdict

from omx.command_lines import Commands
from omx.observe import fields
from omx.observe.host_snapshot import HostSnapshot
from omx.observe.records import Record
from omx.observe.teams.config import Team
from omx.plan.links import SessionMode, links_between
from omx.plan.messages import record_details
from omx.report import hints
from omx.report.status_results import (
    HostStatus,
    ModeStatus,
    SessionStatus,
    TeamStatus,
    UnreadableFile,
    WorkerStatus,
)
from omx.report.still_active import without_side_files


def host_status(commands: Commands, snapshot: HostSnapshot) -> HostStatus:
    by_session: dict[str | None, list[Record]] = defaultdict(list)
    active_or_paused = [record for record in snapshot.records if record.active or record.paused]
    for record in without_side_files(active_or_paused):
        by_session[record.owner].append(record)
    sessions = []
    for owner, records in by_session.items():
        sessions.append(SessionStatus(owner, _modes(commands, snapshot, records)))
    orphans = []
    for orphan in snapshot.leftovers.orphans:
        orphans.append(WorkerStatus(orphan.team, orphan.worker.name, orphan.pid, None))
    return HostStatus(
        host=snapshot.adapter.name,
        title=snapshot.adapter.title,
        roots=snapshot.host_roots.own_paths,
        sessions=sessions,
        teams=[_team(commands, snapshot, team) for team in snapshot.teams],
        orphans=orphans,
        orphans_command=hints.end_orphans(commands, snapshot),
        unreadable=_unreadable(commands, snapshot),
    )


def _modes(commands: Commands, snapshot: HostSnapshot, records: list[Record]) -> list[ModeStatus]:
    """Describe one session's records, in the adapter's order."""
    adapter, names = snapshot.adapter, snapshot.adapter.records
    session_modes: dict[str, SessionMode] = defaultdict(SessionMode)
    for record in records:
        session_modes[record.name].records.append(record)
    linked: dict[str, list[str]] = defaultdict(list)
    for link in links_between(adapter, session_modes):
        linked[link.parent].append(link.child)
        linked[link.child].append(link.parent)
    places = {mode.name: index for index, mode in enumerate(adapter.modes)}

    modes = []
    for record in sorted(records, key=lambda record: places.get(record.name, len(places))):
        mode = ModeStatus(
            mode=record.name,
            state="active" if record.active else "paused",
            phase=record.phase,
            iteration=fields.whole_number(fields.first(record.data, names.iteration, names.nested)),
            age_seconds=snapshot.age_of(record),
            stale=snapshot.is_stale(record),
            links=linked[record.name],
            task=snapshot.task_of(record),
            warning=_warning(record),
            file=str(record.path),
            command=hints.end_record(commands, snapshot, record),
            details=record_details(adapter, record),
        )
        modes.append(mode)
    return modes


def _warning(record: Record) -> str | None:
    if record.mode is None:
        return "omx does not know this mode"
    if record.integrity_error:
        return f"it fails the host's integrity check: {record.integrity_error}"
    return record.exemption or record.held_by


def _team(commands: Commands, snapshot: HostSnapshot, team: Team) -> TeamStatus:
    workers = []
    found = snapshot.survey.workers[team.key]
    for worker in found.living:
        pane = worker.pane.id if worker.pane else None
        workers.append(WorkerStatus(team.name, worker.name, worker.main[0].pid, pane))
    return TeamStatus(
        name=team.name,
        session=team.owner,
        workers=workers,
        stale=snapshot.is_stale(team),
        task=snapshot.task_of(team),
        folder=str(team.folder),
        command=hints.end_team(commands, snapshot, team),
        hidden=found.hidden.reason if found.hidden else None,
    )


def _unreadable(commands: Commands, snapshot: HostSnapshot) -> list[UnreadableFile]:
    found = [UnreadableFile(error, None) for error in snapshot.host_roots.errors]
    for record in snapshot.records:
        if record.read_error:
            command = hints.end_record(commands, snapshot, record)
            found.append(UnreadableFile(f"{record.path}: {record.read_error}", command))
    for team in snapshot.teams:
        if team.read_error:
            found.append(UnreadableFile(team.read_error, hints.end_team(commands, snapshot, team)))
    return found
