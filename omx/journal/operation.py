"""One operation in the journal: its header, its log of changes, and the bytes that it saved."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from omx.errors import OmxError, Unreadable
from omx.journal.versions import NOTHING, Version, digest, version_at
from omx.system import documents, files

FORMAT = 1


@dataclass
class Header:
    id: str
    kind: str
    workspace: str
    started_at: str
    request: str = ""  # equal for two runs of the same command
    hosts: list[str] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)
    status: Literal["running", "unfinished", "done"] = "running"
    pid: int = 0
    summary: str = ""
    size: int = 0
    undoes: str | None = None
    undone_by: str | None = None
    inode: int = 0  # of its folder, which tells a journal that was made here from one that was cloned
    format: int = FORMAT


class Origin(NamedTuple):
    """On whose behalf a path changes."""

    host: str
    state: str  # the root's state folder, which the host's locks are found from
    team: str | None = None
    role: Literal["record", "paused", "bookkeeping", "signal"] = "record"


@dataclass
class Change:
    """All that an operation did to one path."""

    path: Path
    origin: Origin
    before: Version
    versions: list[Version]  # every one that the operation saved or wrote


@dataclass
class History:
    changes: list[Change]
    lasting: dict[str, str]  # what cannot be taken back: a team, a worktree, a database in use
    touched: dict[Path, Origin]  # every path that it set out to change

    @property
    def has_effect(self) -> bool:
        return bool(self.changes or self.lasting)


class Operation:
    def __init__(self, folder: Path, header: Header) -> None:
        self.folder, self.header = folder, header
        self._saved: dict[Path, Version] = {}
        self._unsynced: dict[str, None] = {}
        self.effects = 0  # of this process: changes that were made, and things that last

    @classmethod
    def load(cls, folder: Path) -> "Operation":
        """Raises Unreadable, or FileNotFoundError for an operation that never got to change anything."""
        data = documents.read_document(folder / "operation.json")
        if data.get("format") != FORMAT:
            raise Unreadable(f"it has format {data.get('format')!r}, which needs a newer omx")
        try:
            return cls(folder, Header(**{each.name: data[each.name] for each in fields(Header)}))
        except KeyError as key:
            raise Unreadable(f"it lacks {key}") from None

    def publish(self) -> None:
        files.replace(self.folder / "operation.json", json.dumps(asdict(self.header), indent=2).encode())

    def attach(self, name: str, value: object) -> None:
        """Keep plain values, paths and dataclasses beside the log."""
        text = json.dumps(value, default=lambda each: str(each) if isinstance(each, Path) else vars(each))
        files.replace(self.folder / name, text.encode())

    def save(self, path: Path, origin: Origin, *, is_going: bool) -> Version:
        """Copy what a path holds now, unless that is saved already. It is durable after `sync`."""
        version = version_at(path)
        if (known := self._saved.get(path)) == version:
            return replace(version, copy=known.copy)
        if version.kind == "file":
            copy = self._place_for(path)
            version = replace(
                version,
                content=self._copy(path, copy, is_going=is_going),
                copy=copy.relative_to(self.folder).as_posix(),
            )
        self._saved[path] = version
        self._append({"event": "saved", "path": str(path), **origin._asdict(), "before": version.as_dict()})
        return version

    def record(self, path: Path, origin: Origin, before: Version, after: Version) -> None:
        """Note a change that is about to be made."""
        versions = {"before": before.as_dict(), "after": after.as_dict()}
        is_durable = not self._unsynced
        self.effects += 1
        self._append({"event": "change", "path": str(path), **origin._asdict(), **versions})
        # A removal can be undone from its "saved" line alone, which spares a reset a sync for each file.
        if is_durable and after == NOTHING:
            self._unsynced.clear()
        self.sync()

    def expect_lock(self, path: Path, origin: Origin) -> None:
        """Note a path that is about to be locked, so that the lock is found if this process is killed."""
        if path not in self._saved:
            self._append({"event": "lock", "path": str(path), **origin._asdict()})

    def retract(self, path: Path) -> None:
        """Note that the last change to a path was not made after all."""
        self.effects -= 1
        self._append({"event": "retract", "path": str(path)})

    def lasting(self, subject: str, note: str) -> None:
        """Note something that undo cannot take back."""
        self.effects += 1
        self._append({"event": "lasting", "subject": subject, "note": note})
        self.sync()

    def sync(self) -> None:
        for path in self._unsynced:
            files.sync(Path(path))
        self._unsynced.clear()

    def history(self) -> History:
        try:
            return self._history()
        except (LookupError, TypeError, Unreadable):
            raise OmxError(
                f"{self.folder / 'changes.jsonl'} is damaged. Its saved files are beside it."
            ) from None

    def _history(self) -> History:
        steps: dict[str, list[dict[str, Any]]] = {}
        saved: dict[str, dict[str, Any]] = {}
        lasting: dict[str, str] = {}
        touched: dict[Path, Origin] = {}
        for event in self._events():
            if "host" in event:
                touched[Path(event["path"])] = _origin(event)
            match event["event"]:
                case "saved":
                    saved.setdefault(event["path"], event)
                case "change":
                    steps.setdefault(event["path"], []).append(event)
                case "retract" if steps.get(event["path"]):
                    steps[event["path"]].pop()
                case "lasting":
                    lasting[event["subject"]] = event["note"]
        if self.header.status == "running":  # a power cut can lose the line of a removal that was made
            for path, event in saved.items():
                if path not in steps and event["before"]["kind"] != "nothing" and not os.path.lexists(path):
                    steps[path] = [event | {"after": NOTHING.as_dict()}]
        return History([_change(events) for events in steps.values() if events], lasting, touched)

    def _events(self) -> Iterator[dict[str, Any]]:
        if os.path.exists(self.folder / "changes.jsonl"):
            with files.open_regular(self.folder / "changes.jsonl") as log:
                for line in log:
                    try:
                        yield json.loads(line)
                    except ValueError:  # cut short, so its change was never made
                        continue

    def _append(self, event: dict[str, object]) -> None:
        log = self.folder / "changes.jsonl"
        line = (
            b"\n" + json.dumps(event).encode()
        )  # the break comes first, in case the last line was cut short
        with open(log, "ab", opener=_private) as file:
            file.write(line)
        self.header.size += len(line)
        self._mark([log, self.folder])

    def _place_for(self, path: Path) -> Path:
        """`files/<n>/<path>`, where n counts the versions saved of that path."""
        workspace = Path(self.header.workspace)
        inside = path.relative_to(workspace) if path.is_relative_to(workspace) else Path("_", *path.parts[1:])
        number = 1
        while os.path.lexists(place := self.folder / "files" / str(number) / inside):
            number += 1
        missing = files.missing_parents(place)
        for folder in missing:
            os.mkdir(folder, 0o700)
        self._mark([place.parent, *(folder.parent for folder in missing)])
        return place

    def _copy(self, source: Path, copy: Path, *, is_going: bool) -> str:
        status = os.stat(source)
        if (
            is_going and status.st_size > files.SIZE_LIMIT
        ):  # nothing will write to it again, so a link will do
            with contextlib.suppress(OSError):
                os.link(source, copy)
        if not os.path.lexists(copy):
            with files.open_regular(source) as reader, open(copy, "xb", opener=_private) as writer:
                shutil.copyfileobj(reader, writer)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.header.size += status.st_size
        self._mark([copy])
        return digest(copy)

    def _mark(self, paths: Iterable[Path]) -> None:
        self._unsynced.update(dict.fromkeys(map(str, paths)))


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def _change(events: list[dict[str, Any]]) -> Change:
    first, last = events[0], events[-1]
    versions = [Version(**event[side]) for event in events for side in ("before", "after")]
    # What a library wrote stays unknown only if the operation was killed before it could look.
    known = [version for version in versions[:-1] if version.kind != "unknown"] + versions[-1:]
    origin = _origin(first)._replace(team=last["team"] or first["team"])
    return Change(Path(first["path"]), origin, versions[0], known)


def _origin(event: dict[str, Any]) -> Origin:
    return Origin(event["host"], event["state"], event["team"], event["role"])
