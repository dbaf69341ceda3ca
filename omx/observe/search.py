"""Searches a folder for roots and for other projects, breadth first so that the likeliest come in time."""

import os
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from omx.adapter.host import Adapter
from omx.runtime import Runtime
from omx.system import git

SKIPPED = frozenset(
    {".git", ".hg", ".svn", ".cache", ".gradle", ".next", ".nox", ".terraform", ".tox", ".venv", ".yarn"}
    | {"__pycache__", "bower_components", "node_modules", "Pods", "site-packages", "vendor", "venv"}
    | {".omx-journal"}
)
_MARKS_OF_A_CACHE = frozenset({"pyvenv.cfg", "CACHEDIR.TAG"})  # an environment or a build cache
_SYSTEM_FOLDERS = frozenset({"/dev", "/nix", "/proc", "/sys", "/System", "/usr"})
_PROGRAM_DATA_IN_HOME = frozenset({"AppData", "Library"})


class Search:
    """Finds the folders below `start` that hold a root, and says which project each belongs to.

    `bases` has those of the starting project. `other_projects` has those of each checkout below it, and
    of each linked worktree. The home folder is no project, so everything below it is another one.
    """

    def __init__(self, runtime: Runtime, start: Path) -> None:
        self.runtime, self.start = runtime, start
        self.bases: list[Path] = []
        self.other_projects: dict[Path, list[Path]] = {}
        self.warning: str | None = None  # set if the search stopped short
        self._queue: deque[tuple[str, Path | None]] = deque([(str(start), None)])
        self._never_entered = {str(runtime.state_folder), *_SYSTEM_FOLDERS}
        self._holds_projects = runtime.home.is_relative_to(start)
        self._root_names: dict[str, list[Adapter]] = {}

    def run(self, adapters: Sequence[Adapter], deadline: float) -> "Search":
        for adapter in adapters:
            if adapter.roots.folder:
                self._root_names.setdefault(Path(adapter.roots.folder).parts[0], []).append(adapter)
        visited = 0
        while self._queue:
            if visited and self.runtime.clock.elapsed() > deadline:
                self.warning = (
                    f"The search for state below {self.start} stopped short, after {visited} folders. If"
                    " the agent was started deeper down, pass that folder with -C."
                )
                break
            self._visit(*self._queue.popleft())
            visited += 1
            if visited % 2000 == 0:
                self.runtime.progress(f"Looking for state: {visited} folders")
        return self

    def _visit(self, folder: str, other_project: Path | None) -> None:
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            return
        is_start = folder == str(self.start)
        if ".git" in entries:
            if not is_start:
                other_project = Path(folder)
                self.other_projects.setdefault(other_project, [])
            self._queue_worktrees(Path(folder))
        elif not is_start and not _MARKS_OF_A_CACHE.isdisjoint(entries):
            return

        is_home = folder == str(self.runtime.home)
        if not is_home and not self._root_names.keys().isdisjoint(entries):
            other_project = self._note_base(Path(folder), other_project)
        for name, entry in entries.items():
            if is_home and (name.startswith(".") or name in _PROGRAM_DATA_IN_HOME):
                continue
            if name in SKIPPED or entry.path in self._never_entered:
                continue
            if entry.is_dir(follow_symlinks=False):
                self._queue.append((entry.path, other_project))

    def _note_base(self, folder: Path, other_project: Path | None) -> Path | None:
        """Record a folder that holds a root, and return the other project that it is part of, if any."""
        for adapters in self._root_names.values():
            for adapter in adapters:
                if adapter.roots.state:  # it can hold thousands of sessions, and never holds a project
                    self._never_entered.add(os.path.join(folder, adapter.roots.folder, adapter.roots.state))
        if other_project is None and self._holds_projects:
            other_project = folder
        if other_project is None:
            self.bases.append(folder)
        else:
            self.other_projects.setdefault(other_project, []).append(folder)
        return other_project

    def _queue_worktrees(self, checkout: Path) -> None:
        """Queue a checkout's linked worktrees, which may lie anywhere, so that each is visited once."""
        for worktree in git.linked_worktrees(checkout):
            if worktree != self.start and worktree not in self.other_projects:
                self._never_entered.add(str(worktree))
                self._queue.appendleft((str(worktree), None))
