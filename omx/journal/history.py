"""Reads what a path holds, and works out from an operation's events what it did to each path."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from omx.errors import OmxError, Unreadable, explain
from omx.journal import formats
from omx.journal.formats import Event, Header, Kind, Version
from omx.system import files

NOTHING = Version("nothing")
UNKNOWN = Version("unknown")  # whatever another library is about to write
_KINDS: dict[int, Kind] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "pipe",
}


def version_at(path: Path) -> Version:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return NOTHING
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
    content = digest(path, status) if kind == "file" else os.readlink(path) if kind == "link" else ""
    mode = stat.S_IMODE(status.st_mode)
    return Version(kind, content, mode, status.st_mtime_ns, uid=status.st_uid, gid=status.st_gid)


def digest(path: Path, status: os.stat_result | None = None) -> str:
    """Return a file's SHA-256. One too large to be state may take long to read, and goes by size and time."""
    status = status or os.stat(path)
    if status.st_size > files.SIZE_LIMIT:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    return hashlib.sha256(files.read(path, status)).hexdigest()


def fingerprint(path: Path) -> tuple[int, ...] | None:
    """Return a cheap value that changes once a path was written or replaced."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Origin(NamedTuple):
    """Says on whose behalf a path changes."""

    host: str
    state: str  # the root's state folder, from which the host's locks are found
    team: str | None = None
    role: str = "record"  # or paused, bookkeeping or signal, which undo and resume treat differently


class Change(NamedTuple):
    """Holds all that an operation did to one path."""

    path: Path
    origin: Origin
    before: Version
    versions: list[Version]  # every one that the operation saved or wrote


class History(NamedTuple):
    changes: list[Change]
    lasting: dict[str, str]  # a note for each thing that undo cannot reverse, such as an ended team
    touched: dict[Path, Origin]  # every path that the operation set out to change

    @property
    def has_effect(self) -> bool:
        return bool(self.changes or self.lasting)


class DamagedEvents(OmxError):
    """An operation's events cannot be read, so nobody can tell what it changed."""


def read_history(folder: Path, header: Header) -> History:
    """Raises DamagedEvents naming the file and the cause."""
    path = folder / formats.EVENTS_FILE
    try:
        return _replay(_read_events(path, header.events_size), was_interrupted=header.status == "running")
    except (OSError, Unreadable) as error:
        cause = error.strerror if isinstance(error, OSError) else explain(error)
        raise DamagedEvents(f"{path} is damaged: {cause}. The saved files are beside it.") from None


def _read_events(path: Path, least_size: int) -> Iterator[Event]:
    if not least_size and not os.path.lexists(path):
        return
    with files.open_regular(path) as file:
        if os.fstat(file.fileno()).st_size < least_size:
            raise Unreadable("it was cut short")
        for line in file:
            try:
                data = json.loads(line)
            except (ValueError, RecursionError):  # A kill cut the line short, so its change was never made.
                continue
            yield formats.load(Event, data)


def _replay(events: Iterator[Event], *, was_interrupted: bool) -> History:
    steps: dict[Path, list[Change]] = {}
    saved: dict[Path, Change] = {}
    history = History([], {}, {})
    for event in events:
        if event.event == "lasting":
            history.lasting[event.subject or ""] = event.note or ""
        elif event.event == "retract":
            del steps.get(_path_of(event), [])[-1:]
        elif event.event in ("lock", "saved", "change"):
            path, origin = _path_of(event), _origin_of(event)
            history.touched[path] = origin
            if event.event == "saved":
                before = _checked(event.before)
                saved.setdefault(path, Change(path, origin, before, [before, NOTHING]))
            elif event.event == "change":
                before, after = _checked(event.before), _checked(event.after)
                steps.setdefault(path, []).append(Change(path, origin, before, [before, after]))
    if was_interrupted:
        _add_unrecorded_removals(steps, saved)
    history.changes.extend(map(_merged, filter(None, steps.values())))
    return history


def _add_unrecorded_removals(steps: dict[Path, list[Change]], saved: dict[Path, Change]) -> None:
    """Count a saved path that is gone as removed. A power cut can lose the line that announced it."""
    for path, removal in saved.items():
        if path not in steps and removal.before != NOTHING and not os.path.lexists(path):
            steps[path] = [removal]


def _merged(changes: list[Change]) -> Change:
    """Make one change of several to the same path."""
    first, last = changes[0], changes[-1]
    versions = [version for change in changes for version in change.versions]
    # What a library wrote stays unknown only if the operation was killed before it could read that.
    known = [version for version in versions[:-1] if version.kind != "unknown"]
    origin = first.origin._replace(team=last.origin.team or first.origin.team)
    return Change(first.path, origin, first.before, [*known, versions[-1]])


def _path_of(event: Event) -> Path:
    if event.path is None or not os.path.isabs(event.path) or "\0" in event.path:
        raise Unreadable(f"a {event.event!r} line has no valid path")
    return Path(event.path)


def _origin_of(event: Event) -> Origin:
    if event.host is None or event.state is None or "\0" in event.state:
        raise Unreadable(f"a {event.event!r} line does not say whose file it is about")
    return Origin(event.host, event.state, event.team, event.role or "record")


def _checked(version: Version | None) -> Version:
    if version is None:
        raise Unreadable("a line does not say what its file held")
    copy = version.copy or "files/"
    if not copy.startswith("files/") or ".." in PurePosixPath(copy).parts or "\0" in copy:
        raise Unreadable("a line names a saved file outside the operation")
    return version
    if not copy.startswith("files/") or ".." in PurePosixPath(copy).parts or "\0" in copy:
        raise Unreadable("a line names a saved file outside the operation")
    return version
