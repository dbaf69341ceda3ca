"""Finds the files in a state folder that are the user's own, and so outlive a reset."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from omx.adapter.host import Adapter
from omx.system import git


def tracked_strangers(adapter: Adapter, state: Path, names: Sequence[str]) -> set[Path]:
    """Return those of these files that git tracks and the adapter does not know by name."""
    known = _known_names(adapter)
    strangers = []
    for name in names:
        is_bookkeeping = any(fnmatchcase(name, pattern) for pattern in adapter.records.bookkeeping)
        if name not in known and not is_bookkeeping and _a_reset_would_remove(adapter, name):
            strangers.append(name)
    return {state / name for name in git.may_track_in(state, strangers)}


def _known_names(adapter: Adapter) -> set[str]:
    """Return every file name that the adapter spells out. A glob such as `*.json` names none."""
    known = set(adapter.reset.legacy)
    known.update(adapter.file_of(name) for name in adapter.mode_named)
    for mode in adapter.modes:
        known.update(adapter.side_files_of(mode))
    if adapter.skill:
        known.update(adapter.skill.legacy_examples)
    return known


def _a_reset_would_remove(adapter: Adapter, name: str) -> bool:
    if any(fnmatchcase(name, pattern) for pattern in adapter.reset.keep):
        return False
    patterns = list(adapter.reset.legacy)
    if adapter.records.report_unknown:
        patterns.append(adapter.file_of("*"))
    return any(fnmatchcase(name, pattern) for pattern in patterns)
