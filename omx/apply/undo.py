"""Taking an operation back: check every path first, then restore."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from omx.adapter.loading import Adapters
from omx.apply.store import Store
from omx.errors import Unreadable, explain
from omx.journal.operation import Change, Operation
from omx.journal.versions import NOTHING, UNKNOWN, digest, version_at
from omx.observe.fields import moment
from omx.system import files


@dataclass
class UndoPlan:
    source: Operation
    changes: list[Change] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_undo(source: Operation, adapters: Adapters) -> UndoPlan:
    plan, history = UndoPlan(source), source.history()
    kept: dict[str, list[str]] = {subject: [] for subject in history.lasting}
    for change in history.changes:
        path, origin = change.path, change.origin
        if origin.team in kept:
            kept[origin.team] += [str(source.folder / change.before.copy)] if change.before.copy else []
            continue
        try:
            current = version_at(path)
            if origin.role == "signal" and change.before.kind != "folder" and current.kind != "folder":
                change = Change(
                    path, origin, NOTHING, [current]
                )  # whosever it is by now, it would mute the run
            if current == change.before:
                continue
            if current in change.versions or UNKNOWN in change.versions:
                plan.conflicts += _obstacles(source, change)
                plan.changes.append(change)
            elif origin.role == "bookkeeping":
                plan.notes.append(f"{path} was left, as the host has written it anew.")
            else:
                saved = (
                    f" Its earlier content is in {source.folder / change.before.copy}"
                    if change.before.copy
                    else ""
                )
                plan.conflicts.append(f"{path} has changed since.{saved}")
        except OSError as error:
            plan.conflicts.append(explain(error))
    plan.changes += _later_signals(plan, adapters)
    for subject, copies in kept.items():
        records = f" Its records are in {os.path.commonpath(copies)}" if copies else ""
        plan.notes.append(history.lasting[subject] + records)
    return plan


def _later_signals(plan: UndoPlan, adapters: Adapters) -> list[Change]:
    """The signal of a later cancel would mute a run that comes back, too."""
    found: dict[Path, Change] = {}
    started, planned = moment(plan.source.header.started_at) or 0, {change.path for change in plan.changes}
    for change in plan.changes:
        adapter = adapters.get(change.origin.host) if change.origin.host in adapters.files else None
        if adapter and adapter.signal and change.before.kind == "file":
            path = change.path.with_name(adapter.signal.file)
            if path not in planned and files.modified(path) > started and path.is_file():
                found[path] = Change(path, change.origin._replace(role="signal"), NOTHING, [version_at(path)])
    return list(found.values())


def _obstacles(source: Operation, change: Change) -> list[str]:
    if not files.is_direct(change.path):
        return [f"{change.path} is now behind a symbolic link."]
    if change.before.copy is None:
        return []
    copy = source.folder / change.before.copy
    try:
        is_whole = digest(copy) == change.before.content
    except (OSError, Unreadable):
        is_whole = False
    return [] if is_whole else [f"{copy}, the journal's copy of {change.path}, is damaged."]


def apply_undo(store: Store, plan: UndoPlan) -> None:
    """In reverse, so that a folder is back before its files, and a signal is gone before its run returns."""
    for index, change in enumerate(reversed(plan.changes), 1):
        if index % 100 == 0:
            store.runtime.progress(f"Restoring: {index} of {len(plan.changes)}")
        if change.before == NOTHING and change.versions[-1].kind == "folder":
            store.remove_if_empty(change.path, change.origin)
        else:
            copy = plan.source.folder / change.before.copy if change.before.copy else None
            store.restore(change.path, change.origin, change.before, copy, change.versions)
