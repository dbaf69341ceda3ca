"""What a cancel leaves: modes that are still active, doubts, and things for the user to decide."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from omx.observe.records import Record
from omx.observe.shared_roots import project_of
from omx.observe.snapshot import Snapshot
from omx.observe.teams.config import Team
from omx.observe.teams.sessions import kill_command
from omx.plan.context import Context
from omx.plan.modes import obstacle
from omx.plan.request import Commands
from omx.plan.targets import named_modes
from omx.report.results import Active
from omx.text import fill


def command_for(
    snapshot: Snapshot, commands: Commands, record: Record, *, whole_session: bool = False
) -> str:
    needs_force = (
        record.mode is None
        or record.read_error
        or record.integrity_error
        or record.exemption
        or not record.live
    )
    is_named = record.mode is not None and not (whole_session and record.owner and not needs_force)
    words = [*([record.name] if is_named else []), *(["--force"] if needs_force else [])]
    return commands.cancel(snapshot.adapter.name, record.owner, *words)


def command_for_team(snapshot: Snapshot, commands: Commands, team: Team) -> str:
    return commands.cancel_team(snapshot.adapter.name, team.name, *(["--force"] if team.read_error else []))


def distinct(records: list[Record]) -> list[Record]:
    """Without those that are just a side file of another."""
    sides = {path for record in records for path in record.side_files}
    return [record for record in records if record.path not in sides]


def still_active(context: Context) -> Iterator[Active]:
    snapshot, commands, host = context.snapshot, context.commands, context.adapter.name
    for record in distinct([record for record in snapshot.records if record.live]):
        what = f"{record.path.name}, unreadable" if record.read_error else record.name
        is_others = record.owner != context.selection.scope.session
        command = command_for(snapshot, commands, record, whole_session=is_others)
        yield Active(host, record.owner, what, str(record.path), command)
    for team in (team for team in snapshot.teams if team.is_recorded):
        command = command_for_team(snapshot, commands, team)
        yield Active(host, next(iter(team.owners), None), f"team {team.name}", str(team.folder), command)
    for orphan in snapshot.leftovers.orphans:
        what = f"{orphan.worker.name}, an orphan of team {orphan.team}"
        yield Active(host, None, what, None, commands.line("orphans", "--host", host))
    for stray in (stray for stray in snapshot.leftovers.strays if stray.crew and not stray.namesakes):
        yield Active(host, None, f"tmux session {stray.pane.session}", None, kill_command(stray.pane))
    yield from _next_door(context)


def _next_door(context: Context) -> Iterator[Active]:
    """Other projects' records that the caller may have had in mind."""
    snapshot, here = context.snapshot, context.snapshot.host_roots.project
    placed = {record.owner for record in snapshot.foreign if project_of(snapshot.host_roots, record)}
    for record in (record for record in snapshot.foreign if record.active):
        project = project_of(snapshot.host_roots, record)
        if project is None:
            if record.owner and record.root == snapshot.host_roots.preferred and record.owner not in placed:
                command = command_for(snapshot, context.commands, record, whole_session=True)
                what = f"{record.name}, which names no project"
                yield Active(context.adapter.name, record.owner, what, str(record.path), command)
            continue
        is_near = not here.is_checkout and (
            here.cwd.is_relative_to(project) or project.is_relative_to(here.cwd)
        )
        is_callers = record.owner is not None and record.owner == context.selection.scope.session
        if is_callers or (
            not context.resets_project and (is_near or record.root.shared_with == "neighbours")
        ):
            command = command_for(
                snapshot, context.commands._replace(directory=str(project)), record, whole_session=True
            )
            yield Active(
                context.adapter.name, record.owner, f"{record.name}, in {project}", str(record.path), command
            )


def doubts(context: Context) -> list[str]:
    """Unreadable files that were not targeted, but might have been if they could say whose they are."""
    snapshot, scope, request = context.snapshot, context.selection.scope, context.request
    if scope.kind != "session" and scope.how == "known":
        return []
    targeted = {run.path for target in context.selection.targets for run in target.runs}
    named = named_modes(context.adapter, request)
    found = [
        obstacle(context, record, record.owner)
        for record in snapshot.records
        if record.read_error
        and record.path not in targeted
        and (record.owner is None or scope.how == "default")
        if not request.modes or record.name in named or record.path.name == record.name
    ]
    if not request.modes or any(context.adapter.mode_named[name].team == "tmux" for name in named):
        for team in (team for team in snapshot.teams if team.read_error and not team.owners):
            force = context.commands.cancel_team(context.adapter.name, team.name, "--force")
            found.append(f"{team.read_error}. To stop its workers and remove its records: {force}")
    return [doubt for doubt in found if doubt]


def warnings(context: Context) -> Iterator[str]:
    """What was seen on the way, and is the user's to decide."""
    snapshot, adapter = context.snapshot, context.adapter
    modes = (adapter.mode_named.get(target.name) for target in context.selection.targets)
    if context.resets_project or any(mode and mode.team == "tmux" for mode in modes):
        yield from (doubt for overlay in snapshot.overlays.values() for doubt in overlay.doubts)
        yield from (stray.remark for stray in snapshot.leftovers.strays if stray.crew is None)
    patterns = [fill(each, {"file": adapter.file_of("*")}) for each in adapter.records.replayed_from]
    for root, listing in snapshot.listing.items():
        for folder, names in listing.items():
            if (
                context.resets_project
                or folder == root.state
                or folder.name == context.selection.scope.session
            ):
                found = (name for name in names if any(fnmatchcase(name, each) for each in patterns))
                yield from (
                    f"{folder / name} was left. The host may bring a mode back from it." for name in found
                )
