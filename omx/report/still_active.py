"""Lists what is still active after a cancel, here and in the projects nearby, with what would end it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from omx.observe.host_snapshot import HostSnapshot
from omx.observe.project_snapshot import ProjectSnapshot
from omx.observe.records import Record
from omx.observe.shared_roots import project_of
from omx.report import hints
from omx.report.results import Active


def still_active(snapshot: ProjectSnapshot, session: str | None) -> list[Active]:
    """List what is active on every host. `session` is the scope's, whose modes get a command each."""
    found: list[Active] = []
    for host in (*snapshot.hosts, *snapshot.other_hosts):
        found += _in_this_project(snapshot, host, session)
        found += active_elsewhere(snapshot, host, session)
    return found


def active_elsewhere(
    snapshot: ProjectSnapshot, host: HostSnapshot, session: str | None = None
) -> Iterator[Active]:
    """Yield what is active in the other projects that the caller may have had in mind."""
    name = host.adapter.name
    for record in _live(host.foreign):
        folder = record.root.other_project or project_of(host.host_roots, record)
        if folder is None:
            if _may_be_this_projects(host, record):
                command = hints.end_record(snapshot.commands, host, record, whole_session=True)
                what = f"{record.name}, which names no project"
                yield Active(name, record.owner, what, str(record.path), command)
        elif (session and record.owner == session) or _is_nearby(snapshot, host, record, folder):
            command = hints.end_record(snapshot.commands.inside(folder), host, record, whole_session=True)
            what = f"{_describe(record)}, in {folder}"
            yield Active(name, record.owner, what, str(record.path), command, str(folder))
    yield from _teams_elsewhere(snapshot, host)


def _teams_elsewhere(snapshot: ProjectSnapshot, host: HostSnapshot) -> Iterator[Active]:
    for team in host.foreign_teams:
        folder = team.root.other_project or project_of(host.host_roots, team)
        if team.is_recorded and folder and snapshot.project.other_project_at(folder):
            command = hints.end_team(snapshot.commands.inside(folder), host, team)
            what = f"team {team.name}, in {folder}"
            yield Active(host.adapter.name, team.owner, what, str(team.folder), command, str(folder))


def _live(records: Sequence[Record]) -> list[Record]:
    return without_side_files([record for record in records if record.live])


def without_side_files(records: Sequence[Record]) -> list[Record]:
    """Leave out the records that are just a side file of another."""
    side_files: set[Path] = set()
    for record in records:
        side_files.update(record.side_files)
    return [record for record in records if record.path not in side_files]


def _in_this_project(snapshot: ProjectSnapshot, host: HostSnapshot, session: str | None) -> Iterator[Active]:
    commands, name = snapshot.commands, host.adapter.name
    for record in _live(host.records):
        command = hints.end_record(commands, host, record, whole_session=record.owner != session)
        yield Active(name, record.owner, _describe(record), str(record.path), command)
    for team in host.teams:
        if team.is_recorded:
            command = hints.end_team(commands, host, team)
            yield Active(name, team.owner, f"team {team.name}", str(team.folder), command)
    for orphan in host.leftovers.orphans:
        what = f"{orphan.worker.name}, an orphan of team {orphan.team}"
        yield Active(name, None, what, None, hints.end_orphans(commands, host))
    for found in host.leftovers.sessions:
        if found.workers and not found.namesakes:
            yield Active(name, None, f"tmux session {found.pane.session}", None, found.kill_command)


def _describe(record: Record) -> str:
    return f"{record.path.name}, unreadable" if record.read_error else record.name


def _may_be_this_projects(host: HostSnapshot, record: Record) -> bool:
    """Say whether a record lies where this project's would, and no record of its session names a project."""
    if not (record.active and record.owner and record.root == host.host_roots.preferred):
        return False
    for other in host.foreign:
        if other.owner == record.owner and project_of(host.host_roots, other):
            return False
    return True


def _is_nearby(snapshot: ProjectSnapshot, host: HostSnapshot, record: Record, folder: Path) -> bool:
    """Say whether another project is below this one, a worktree of it, or beside it under one marker."""
    if snapshot.project.other_project_at(folder) or record.root.shared_with == "neighbours":
        return True
    here = host.host_roots.project
    return not here.is_checkout and (here.cwd.is_relative_to(folder) or folder.is_relative_to(here.cwd))
