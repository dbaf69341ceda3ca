"""Where operations are kept, and for how long."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from omx.errors import OmxError, Unreadable, explain
from omx.journal.operation import Header, Operation
from omx.observe.fields import moment
from omx.observe.roots import HostRoots
from omx.runtime import Runtime
from omx.system import files, processes
from omx.text import timestamp

FALLBACK = ".omx-journal"
_ID = re.compile(r"\d{8}-\d{6}-\d{6}-[0-9a-f]{4}")


class Journal:
    """The operations of one workspace: in the user's state folder, or in a root where that is forbidden."""

    def __init__(self, runtime: Runtime, all_roots: Sequence[HostRoots], home: Path) -> None:
        self.runtime, self.home = runtime, home
        self.tops = list(dict.fromkeys(host_roots.project.top for host_roots in all_roots))
        self.fallbacks = [root.path / FALLBACK for host_roots in all_roots for root in host_roots.roots]
        self.problems: list[str] = []

    def operations(self) -> Iterator[Operation]:
        """Newest first."""
        folders = [self._folder_of(top) for top in self.tops] + self.fallbacks
        found = [folder / name for folder in folders for name in files.names(folder) if _ID.fullmatch(name)]
        for folder in sorted(set(found), key=lambda folder: folder.name, reverse=True):
            if (operation := self._load(folder)) and Path(operation.header.workspace) in self.tops:
                yield operation

    def begin(self, kind: str, top: Path, prepare: Callable[[Operation], None]) -> Operation:
        """A new operation, in the first place where all that `prepare` saves can be made durable."""
        now = self.runtime.clock.now()
        name = f"{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S-%f}-{os.urandom(2).hex()}"
        causes = []
        for place in (self._folder_of(top), *self.fallbacks[:1]):
            folder = place / name
            try:
                self._make(folder)
                header = Header(
                    name, kind, str(top), timestamp(now), pid=os.getpid(), inode=folder.stat().st_ino
                )
                operation = Operation(folder, header)
                prepare(operation)
                operation.sync()
                operation.publish()
                for each in (folder, place, place.parent):
                    files.sync(each)
                return operation
            except OSError as error:
                causes.append(explain(error) if error.filename else f"{place}: {explain(error)}")
                self._delete(folder)
        way_out = " To go on without a way back, add --no-undo." if kind == "cancel" else ""
        raise OmxError(
            f"Nothing was changed, as the journal cannot be written ({'; '.join(causes)}).{way_out}"
        )

    def reopen(self, operation: Operation, prepare: Callable[[Operation], None]) -> bool:
        """Carry on in an unfinished operation, if it can still be written."""
        try:
            files.sweep(operation.folder)
            operation.header.status, operation.header.pid = "running", os.getpid()
            prepare(operation)
            operation.sync()
            operation.publish()
        except OSError:
            return False
        return True

    def close(self, operation: Operation) -> None:
        """Publish the header, or drop an operation that changed nothing."""
        if not (operation.effects or operation.header.undoes or operation.history().has_effect):
            self._delete(operation.folder)
            return
        # On a full disk the header stays "running", which undo takes just as well.
        with contextlib.suppress(OSError):
            operation.sync()
            operation.publish()
        self._prune(operation)

    def purge(self) -> int:
        operations = [each for each in self.operations() if not is_under_way(each)]
        for operation in operations:
            self._delete(operation.folder)
            if os.path.lexists(operation.folder):
                raise OmxError(f"{operation.folder} could not be deleted.")
        return len(operations)

    def _folder_of(self, top: Path) -> Path:
        return self.home / hashlib.sha256(os.fsencode(top)).hexdigest()[:16]

    def _make(self, folder: Path) -> None:
        is_fallback = folder.parent.name == FALLBACK
        if is_fallback and not files.is_direct(folder):
            raise OSError(0, "it is a symbolic link", str(folder.parent))
        for each in (*files.missing_parents(folder), folder):
            each.mkdir(0o700, exist_ok=True)
        if is_fallback and not os.path.lexists(folder.parent / ".gitignore"):
            files.replace(folder.parent / ".gitignore", b"*\n")

    def _load(self, folder: Path) -> Operation | None:
        try:
            operation = Operation.load(folder)
            status = os.lstat(folder)
        except FileNotFoundError:
            return None
        except Unreadable as cause:
            self.problems.append(f"{folder / 'operation.json'} was skipped: {cause}.")
            return None
        # An undo writes wherever its operation says, so one that came with a clone must never count.
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_ino == operation.header.inode
        is_private = os.name == "nt" or not status.st_mode & 0o077
        return operation if folder.parent.name != FALLBACK or (is_ours and is_private) else None

    def _delete(self, folder: Path) -> None:
        """The header goes first, so that a half-deleted operation is none."""
        if folder.parent.name == FALLBACK and not files.is_direct(folder / "operation.json"):
            return
        files.discard(folder / "operation.json")
        files.discard(folder)
        if folder.parent.name == FALLBACK and files.names(folder.parent) in ([], [".gitignore"]):
            files.discard(folder.parent)

    def _prune(self, newest: Operation) -> None:
        settings, now = self.runtime.settings, self.runtime.clock.now()
        places = [self.home / name for name in files.names(self.home)] + self.fallbacks
        folders = {place / name for place in places for name in files.names(place) if _ID.fullmatch(name)}
        room = settings.journal_megabytes * 2**20
        for folder in sorted(folders, key=lambda folder: folder.name, reverse=True):
            operation = self._load(folder)
            room -= operation.header.size if operation else 0
            started = moment(operation.header.started_at) if operation else None
            is_old = now - (started or files.modified(folder)) > settings.journal_days * 86400
            if folder != newest.folder and (
                is_old or (operation and room < 0 and not is_under_way(operation))
            ):
                self._delete(folder)


def is_under_way(operation: Operation) -> bool:
    """Whether another omx is still at work on it."""
    header = operation.header
    return header.status == "running" and header.pid != os.getpid() and processes.is_running(header.pid)
