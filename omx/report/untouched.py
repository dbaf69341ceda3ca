"""Names what a cancel saw and did not touch: files that may hide a mode, and things to decide."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase

from omx.observe.host_snapshot import HostSnapshot
from omx.plan.context import Context
from omx.plan.modes import needs_force
from omx.plan.targets import named_modes
from omx.text import fill, some_of


def unreadable_errors(context: Context) -> list[str]:
    """Name the unreadable files that may belong to the scope, although the cancel did not target them."""
    scope, request = context.selection.scope, context.request
    if scope.kind == "nothing" or (scope.kind != "session" and scope.how == "known"):
        return []
    targeted = context.selection.paths
    named = named_modes(context.adapter, request)

    errors = []
    for record in context.snapshot.records:
        if not record.read_error or record.path in targeted:
            continue
        may_be_in_scope = record.owner is None or scope.how == "default"
        is_folder = record.path.name == record.name
        may_be_named = not request.modes or record.name in named or is_folder
        if may_be_in_scope and may_be_named:
            errors.append(str(needs_force(context, record, record.owner)))
    return [*errors, *_unreadable_teams(context)]


def manual_steps(context: Context) -> Iterator[str]:
    """Yield what was seen on the way, and is the user's to decide."""
    snapshot = context.snapshot
    targeted = context.adapter.modes_called([target.name for target in context.selection.targets])
    if context.resets_project or any(mode.team == "tmux" for mode in targeted):
        for overlay in snapshot.survey.overlays.values():
            yield from overlay.warnings
        for session in snapshot.leftovers.sessions:
            if session.workers is None:
                yield session.remark
    yield from _replay_files(context)
    if context.resets_project:
        for notice in snapshot.notices:
            if notice.blocks_start:
                yield notice.message
        if reason := why_workers_may_be_unseen(snapshot):
            command = context.commands.inside(snapshot.host_roots.project.cwd).line("orphans")
            yield f"Workers of an earlier team may be running unseen: {reason}. In a terminal, run: {command}"


def why_workers_may_be_unseen(snapshot: HostSnapshot) -> str | None:
    """Say why omx could have missed an orphan, in a project that has had teams and records none now."""
    layout = snapshot.adapter.teams.tmux
    if layout is None or snapshot.teams:
        return None
    for root in snapshot.host_roots.roots:
        if root.shared_with != "anyone" and os.path.isdir(root.state / layout.folder):
            return snapshot.survey.why_orphans_are_hidden
    return None


def notes(context: Context) -> list[str]:
    """List what is worth knowing about the host, though it calls for no step now."""
    snapshot = context.snapshot
    lines = []
    for notice in snapshot.notices:
        is_manual_step = context.resets_project and notice.blocks_start
        if not is_manual_step:
            lines.append(notice.message)
    if not context.resets_project:
        return lines
    kept = snapshot.tracked - {record.path for record in snapshot.records}
    kept -= {team.folder for team in snapshot.teams}
    if kept:
        lines.append(
            f"Kept, as git may track them and omx does not know them: {some_of(sorted(map(str, kept)))}"
        )
    return lines


def _unreadable_teams(context: Context) -> Iterator[str]:
    named = context.adapter.modes_called(context.request.modes)
    if context.request.modes and not any(mode.team == "tmux" for mode in named):
        return
    for team in context.snapshot.teams:
        if team.read_error and not team.owners:
            force = context.commands.cancel_team(context.adapter.name, team.name, "--force")
            yield f"{team.read_error}. To stop its workers and remove its records: {force}"


def _replay_files(context: Context) -> Iterator[str]:
    """Name the scope's files from which the host may write a record anew."""
    adapter, session = context.adapter, context.selection.scope.session
    for template in adapter.records.replayed_from:
        pattern = fill(template, {"file": adapter.file_of("*")})
        for root, listing in context.snapshot.listing.items():
            for folder, names in listing.items():
                is_in_scope = folder.name == session or folder == root.state or context.resets_project
                if root.other_project or not is_in_scope:
                    continue
                for name in names:
                    if fnmatchcase(name, pattern):
                        yield f"{folder / name} was left. The host may bring a mode back from it."
