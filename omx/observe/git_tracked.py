"""Finds the files in a state folder that are the user's own, and so outlive a reset."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from omx.adapter.host import Adapter
from omx.system import files, git


def tracked_state(adapter: Adapter, state: Path, listing: Mapping[Path, Sequence[str]]) -> set[Path]:
    """Return what a reset would remove, though git tracks it and the adapter does not know it by name.

    A folder that a reset removes whole is returned if git tracks anything in it.
    """
    known = _known_names(adapter)
    strangers = []
    for folder, names in listing.items():
        if not folder.is_relative_to(state):
            continue
        for name in names:
            if not _a_reset_would_remove(adapter, name, is_at_root_level=folder == state):
                continue
            if name not in known or os.path.isdir(folder / name):
                strangers.append(folder / name)
    if adapter.teams.tmux:
        teams = state / adapter.teams.tmux.folder
        for name in files.names(teams):
            strangers.append(teams / name)
    return git.may_track_below(state, strangers)


def _known_names(adapter: Adapter) -> set[str]:
    """Return every file name that the adapter spells out. A glob such as `*.json` names none."""
    known = set(adapter.reset.legacy)
    known.update(map(adapter.file_of, adapter.mode_named))
    for mode in adapter.modes:
        known.update(adapter.side_files_of(mode))
    if adapter.skill:
        known.update(adapter.skill.legacy_examples)
    return known


def _a_reset_would_remove(adapter: Adapter, name: str, *, is_at_root_level: bool) -> bool:
    if any(fnmatchcase(name, pattern) for pattern in (*adapter.reset.keep, *adapter.records.bookkeeping)):
        return False
    patterns = list(adapter.reset.legacy) if is_at_root_level else []
    if adapter.records.report_unknown:
        patterns.append(adapter.file_of("*"))
    return any(fnmatchcase(name, pattern) for pattern in patterns)
