"""The search for roots in subfolders: breadth first, so that the likeliest are found in time."""

import os
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from omx.runtime import Runtime

SKIPPED = frozenset(
    {".git", ".hg", ".svn", ".cache", ".gradle", ".next", ".nox", ".terraform", ".tox", ".venv", ".yarn"}
    | {"__pycache__", "bower_components", "node_modules", "Pods", "site-packages", "vendor", "venv"}
)
# A folder with one of these in it is another repository, an environment or a build cache.
_FOREIGN = frozenset({".git", "pyvenv.cfg", "CACHEDIR.TAG"})


class Search(NamedTuple):
    found: list[Path]
    note: str | None = None


def search_below(runtime: Runtime, start: Path, root_names: Collection[str]) -> Search:
    """Every entry below `start` that has one of these names."""
    deadline = runtime.clock.elapsed() + runtime.settings.search_seconds
    found: list[Path] = []
    queue = deque([str(start)])
    visited = 0
    while queue:
        if visited and runtime.clock.elapsed() > deadline:
            return Search(
                found,
                f"The search for state below {start} stopped short, after {visited} folders. If the agent"
                " was started deeper down, pass that folder with -C.",
            )
        folder = queue.popleft()
        visited += 1
        if visited % 2000 == 0:
            runtime.progress(f"Looking for state: {visited} folders")
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
            if visited > 1 and any(entry.name in _FOREIGN for entry in entries):
                continue
            for entry in entries:
                if entry.name in root_names:
                    found.append(Path(entry.path))
                elif entry.name not in SKIPPED and entry.is_dir(follow_symlinks=False):
                    queue.append(entry.path)
        except OSError:
            continue
    return Search(found)
