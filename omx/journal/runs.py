"""Tells the runs that an operation spared from those that were started after it."""

from collections.abc import Collection, Iterator
from pathlib import Path

from omx.journal.operation import Operation
from omx.observe.fields import moment
from omx.observe.project_snapshot import ProjectSnapshot
from omx.observe.records import Record
from omx.system import files


def note_spared_runs(operation: Operation, snapshot: ProjectSnapshot) -> None:
    """Store which runs the operation leaves active. It must have saved the files that it changes."""
    spared = []
    for record in _active_records(operation, snapshot):
        if not operation.has_saved(record.path):
            spared.append(_name_of(record))
    operation.header.spared_runs = spared


def runs_started_since(
    operation: Operation, snapshot: ProjectSnapshot, own: Collection[Path]
) -> list[Record]:
    """List the active runs that the operation did not see. `own` has the paths that it touched."""
    spared, started = operation.header.spared_runs, operation.started
    newer = []
    for record in _active_records(operation, snapshot):
        if record.path in own:
            continue
        if spared is not None:
            is_newer = _name_of(record) not in spared
        else:  # A model may have made the start time up, so it counts only where nothing better is stored.
            is_newer = (moment(record.run) or files.modified(record.path)) > started
        if is_newer:
            newer.append(record)
    return newer


def _active_records(operation: Operation, snapshot: ProjectSnapshot) -> Iterator[Record]:
    """Yield the runs of the operation's sessions, and the ownerless ones, which can bind any session."""
    owners = {None, *operation.header.sessions}
    for host in (*snapshot.hosts, *snapshot.other_hosts):
        for record in host.records:
            only_accompanies_others = record.mode is not None and record.mode.order == "last"
            if record.active and record.owner in owners and not only_accompanies_others:
                yield record


def _name_of(record: Record) -> str:
    return f"{record.path}#{record.run or ''}"
