"""Says what is running in a project, and what would end it."""

from collections import defaultdict

from omx.command_lines import Commands
from omx.commands.options import Options, make_runtime
from omx.observe import fields
from omx.observe.caller import choose_hosts, identify_caller
from omx.observe.project_snapshot import ProjectSnapshot, hosts_with_state, observe
from omx.observe.records import Record
from omx.observe.roots import find_project
from omx.observe.snapshot import Snapshot
from omx.observe.teams.config import Team
from omx.plan.links import SessionMode, links_between
from omx.plan.messages import record_details
from omx.report import hints, runners
from omx.report.results import (
    HostStatus,
    ModeStatus,
    SessionStatus,
    Status,
    TeamStatus,
    UnreadableFile,
    WorkerStatus,
)
from omx.report.sessions import agent_status
from omx.report.still_active import active_elsewhere, without_side_files
from omx.report.teams import unseen_processes
from omx.runtime import Directory


def status(*, host: str | None = None, cwd: Directory = None, options: Options | None = None) -> Status:
    """List every active or paused mode, team, orphan and unreadable file. This changes nothing."""
    runtime = make_runtime(options)
    hosts = choose_hosts(runtime, host, every_host=True)
    project = find_project(runtime, cwd, hosts)
    snapshot = observe(runtime, project, identify_caller(runtime, hosts), with_orphans=True)

    result = Status([], list(snapshot.warnings), complete=snapshot.is_complete)
    for host_snapshot in hosts_with_state(snapshot.hosts):
        result.hosts.append(host_status(snapshot.commands, host_snapshot))
        _add_states(result.hosts[-1], host_snapshot, snapshot)
        result.notes += [session.remark for session in host_snapshot.leftovers.sessions]
    for host_snapshot in snapshot.hosts:
        result.elsewhere += active_elsewhere(snapshot, host_snapshot)
        result.notes += [notice.message for notice in host_snapshot.notices]
    for found in snapshot.sessions:
        if snapshot.is_about(found.client) and (found.goes_on or snapshot.works_here(found)):
            result.agents.append(agent_status(snapshot, found))
    _add_runners(result, snapshot)
    result.notes += [error for _, error in snapshot.listed.errors]
    if warning := unseen_processes(snapshot, "status"):
        result.notes.append(warning)
        result.complete = False
    return result


def _add_runners(result: Status, snapshot: ProjectSnapshot) -> None:
    for runner in filter(snapshot.is_about_runner, runners.listed_runners(snapshot)):
        result.runners.append(runners.runner_status(snapshot, runner))
    result.notes += [hidden.warning for hidden in snapshot.runners.hidden]
    result.notes += [*runners.daemon_notes(snapshot), *runners.pause_notes(snapshot)]


def host_status(commands: Commands, snapshot: Snapshot) -> HostStatus:
    by_session: dict[str | None, list[Record]] = defaultdict(list)
    for record in without_side_files(
        [record for record in snapshot.records if record.active or record.paused]
    ):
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
        roots=[str(root.path) for root in snapshot.host_roots.roots if not root.other_project],
        sessions=sessions,
        teams=[_team(commands, snapshot, team) for team in snapshot.teams],
        orphans=orphans,
        orphans_command=hints.end_orphans(commands, snapshot),
        unreadable=_unreadable(commands, snapshot),
    )


def _add_states(status: HostStatus, host: Snapshot, snapshot: ProjectSnapshot) -> None:
    states: dict[str | None, str] = dict.fromkeys(host.exited, "gone")
    for found in snapshot.sessions:
        states[host.name_of(found.id)] = found.session.state
    for session in status.sessions:
        session.state = states.get(session.session)


def _modes(commands: Commands, snapshot: Snapshot, records: list[Record]) -> list[ModeStatus]:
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


def _team(commands: Commands, snapshot: Snapshot, team: Team) -> TeamStatus:
    workers = []
    found = snapshot.survey.workers[team.key]
    for worker in found.living:
        pane = worker.pane.id if worker.pane else None
        workers.append(WorkerStatus(team.name, worker.name, worker.main[0].pid, pane))
    return TeamStatus(
        name=team.name,
        session=next(iter(team.owners), None),
        workers=workers,
        stale=snapshot.is_stale(team),
        task=snapshot.task_of(team),
        folder=str(team.folder),
        command=hints.end_team(commands, snapshot, team),
        hidden=found.hidden.reason if found.hidden else None,
    )


def _unreadable(commands: Commands, snapshot: Snapshot) -> list[UnreadableFile]:
    found = [UnreadableFile(error, None) for error in snapshot.host_roots.errors]
    for record in snapshot.records:
        if record.read_error:
            command = hints.end_record(commands, snapshot, record)
            found.append(UnreadableFile(f"{record.path}: {record.read_error}", command))
    for team in snapshot.teams:
        if team.read_error:
            found.append(UnreadableFile(team.read_error, hints.end_team(commands, snapshot, team)))
    return found
