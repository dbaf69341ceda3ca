"""What a reset removes besides the modes' records."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from omx.observe.roots import Root
from omx.plan.context import Context
from omx.plan.steps import Key, Remove, Task
from omx.plan.targets import named_modes


def reset_tasks(context: Context, earlier: Sequence[Task]) -> Iterator[Task]:
    """`earlier` has the tasks for modes and teams. A session whose tasks fail keeps these files too."""
    adapter, snapshot, request, scope = (
        context.adapter,
        context.snapshot,
        context.request,
        context.selection.scope,
    )
    if scope.kind == "team" or request.clear:
        return
    by_owner: dict[str | None, list[Key]] = {}
    for task in earlier:
        by_owner.setdefault(task.key[1], []).append(task.key)
    shared = (*by_owner.get(None, ()), *(task.key for task in earlier if task.of_team))
    everyone = (*snapshot.records, *snapshot.foreign)
    spoken_for = {path for record in everyone for path in (record.path, *record.side_files)}
    crowded = {record.path.parent for record in snapshot.foreign}
    crowded |= {each.root.state for each in snapshot.foreign} | {
        each.root.state for each in snapshot.foreign_teams
    }
    ours = {record.path.parent for record in snapshot.records}
    modes = [
        mode for mode in adapter.modes if not request.modes or mode.name in named_modes(adapter, request)
    ]
    loose = {name for mode in modes for name in adapter.side_files_of(mode)}

    def remove(
        root: Root, path: Path, reason: str, needs: Sequence[Key], *, only_if_empty: bool = False
    ) -> Task:
        return Task(
            context.key(None, str(path)),
            reason,
            (Remove(root, path, only_if_empty),),
            tuple(needs),
            is_bookkeeping=any(fnmatchcase(path.name, pattern) for pattern in adapter.records.bookkeeping),
        )

    for root, listing in snapshot.listing.items():
        folders = []
        for folder, names in listing.items():
            is_others = folder in crowded or (root.shared_with == "anyone" and folder not in ours)
            session = snapshot.aliases.get(folder.name, folder.name)
            if folder in (root.state, root.path) or is_others:
                continue
            if scope.kind == "workspace" or session == scope.session:
                folders.append(folder)
                for path in (folder / name for name in names):
                    is_signal = adapter.signal and path.name == adapter.signal.file
                    if is_signal or (path.name in loose and path not in spoken_for):
                        yield remove(root, path, "a side file", by_owner.get(session, ()))
        if not context.resets_project:
            continue
        if root.shared_with != "anyone" and root.state not in crowded:
            yield from (
                remove(root, path, "legacy", shared)
                for path in _legacy(context, root, loose)
                if path not in spoken_for
            )
        yield from (
            remove(root, folder, "an empty session folder", (), only_if_empty=True) for folder in folders
        )


def _legacy(context: Context, root: Root, side_files: set[str]) -> Iterator[Path]:
    adapter, snapshot = context.adapter, context.snapshot
    for name in snapshot.listing[root].get(root.state, ()):
        is_listed = name in side_files or any(fnmatchcase(name, pattern) for pattern in adapter.reset.legacy)
        if is_listed and not any(fnmatchcase(name, pattern) for pattern in adapter.reset.keep):
            yield root.state / name
    recorded = {team.key for team in snapshot.teams}
    for key, paths in snapshot.remnants.items():
        if key[0] == root.state and key not in recorded:
            yield from paths
