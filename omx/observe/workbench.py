"""The folder and the worktrees of a run that has a workbench of its own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from omx.adapter.host import is_plain_name
from omx.adapter.modes import Workbench
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.roots import HostRoots
from omx.observe.teams.worktrees import Worktree
from omx.system import documents, files, git, processes
from omx.text import fill


class Bench(NamedTuple):
    status_file: Path | None = None
    scratch: tuple[Path, ...] = ()
    worktrees: tuple[Worktree, ...] = ()
    doubt: str | None = None


def read_bench(host_roots: HostRoots, layout: Workbench, record: Record, records: Sequence[Record]) -> Bench:
    def find(patterns: Sequence[str], topic: str, session: str) -> list[Path]:
        globs = (
            fill(f"{each}/{layout.status_file}", {"topic": topic, "session": session}) for each in patterns
        )
        return [path for each in globs for path in files.matching(record.root.path, each)]

    def running(paths: list[Path]) -> list[Path]:
        return [path for path in paths if fields.matches(documents.peek(path), layout.running)]

    named = fields.first_text(record.data, layout.topic, host_roots.adapter.records.nested)
    slug = named if is_plain_name(named) else re.sub(r"[^a-z0-9]+", "-", (named or "").lower()).strip("-")
    personal = [each for each in layout.folders if "{session}" in each]
    common = [each for each in layout.folders if each not in personal]
    has_rival = any(
        other.active and other.mode is record.mode and other.owner != record.owner for other in records
    )

    own = find(personal, slug or "*", record.owner) if record.owner else []
    own = own or (find([each for each in common if "{topic}" in each], slug, "") if slug else [])
    guesses = [] if own or (slug and find(common[:1], "*", "")) else running(find(common, "*", ""))
    candidates = running(own) or own or guesses
    if len(candidates) > 1 or (guesses and has_rival):
        places = ", ".join(map(str, candidates))
        wanted = ", ".join(f"{key} to {value!r}" for key, value in layout.stopped.items())
        return Bench(
            doubt=f"The state does not say which run it was. In the right one, set {wanted}: {places}"
        )
    if not candidates:
        return Bench()
    status_file = candidates[0]
    folder = status_file.parents[len(Path(layout.status_file).parts) - 1]
    scratch = tuple(path for pattern in layout.scratch for path in files.matching(folder, pattern))
    is_shared = has_rival or any(path != status_file for path in running(find(layout.folders, "*", "*")))
    return Bench(status_file, scratch, _worktrees(host_roots, layout, is_shared=is_shared))


def _worktrees(host_roots: HostRoots, layout: Workbench, *, is_shared: bool) -> tuple[Worktree, ...]:
    top = host_roots.project.top
    paths = files.matching(top, layout.worktrees) if layout.worktrees else []
    registered = git.worktrees(top) if paths else []
    if is_shared:
        return tuple(Worktree(path, ("another run may be using it",)) for path in paths)
    return tuple(inspect_worktree(path) if path in registered else Worktree(path, None) for path in paths)


def inspect_worktree(path: Path) -> Worktree:
    """Everything that speaks against removing a registered worktree."""
    unsaved = git.unsaved(path, thorough=True)
    if unsaved is None:
        return Worktree(path, None)
    is_busy = any(each.cwd and each.cwd.is_relative_to(path) for each in processes.Table().by_pid.values())
    return Worktree(path, (*unsaved, *(["a process is working in it"] if is_busy else [])))
