"""The ways in which hosts lock a file. Each is a context manager that waits, then names the holder."""

import contextlib
import glob
import json
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from omx.errors import OmxError, Unreadable
from omx.system import documents, files, processes
from omx.system.clock import Clock
from omx.text import fill, timestamp

Owner = Mapping[str, str | int]
_OWNERLESS_LIMIT = 30  # seconds after which hosts give up on a lock folder that never got an owner


@contextlib.contextmanager
def hard_link(path: Path, owner: Owner, clock: Clock, patience: float) -> Iterator[None]:
    """A complete owner record, linked to the lock's name. An unfinished one would never be reclaimed."""
    mine = _record(owner, clock)
    holder = "a process that it does not name. If none is running, delete the lock"

    def take(ready: Path) -> bool:
        nonlocal holder
        with contextlib.suppress(FileExistsError):
            os.link(ready, path)
            return True
        theirs = documents.peek(path)
        pid, mark = (_field(theirs, owner, kind) for kind in (("{pid}",), ("{start}", "{tagged_start}")))
        if isinstance(pid, int):
            holder = f"process {pid}"
            if not processes.is_running(pid, mark):
                _reclaim(path, theirs)
                return not os.path.lexists(path) and take(ready)
        return False

    try:
        with files.staged(path.parent, mine) as ready:
            if not clock.wait(patience, lambda: take(ready), every=0.005):
                raise OmxError(f"{path} is held by {holder}")
        yield
    finally:
        with contextlib.suppress(OSError, Unreadable):
            if files.read(path) == mine:
                os.unlink(path)


def _reclaim(path: Path, dead: documents.Data) -> None:
    aside = files.temporary(path.parent)
    with contextlib.suppress(FileNotFoundError, FileExistsError):
        if documents.peek(path) == dead:
            os.rename(path, aside)
            if documents.peek(aside) != dead:  # a living owner got in between: hand it back
                os.link(aside, path)
    files.discard(aside)


@contextlib.contextmanager
def directory(path: Path, owner: Owner, clock: Clock, patience: float) -> Iterator[None]:
    """A folder that holds `owner.json`, or, where `owner` is empty, a file named after a token."""
    token = f"{os.getpid()}-{int(clock.now() * 1000)}-{os.urandom(12).hex()}"
    name, mine = ("owner.json", _record(owner, clock)) if owner else (f"owner-{token}", token.encode())
    holder = "a process that it does not name"

    def take() -> bool:
        nonlocal holder
        if os.path.lexists(path):
            pid = _folder_owner(path, owner)
            holder = f"process {pid}" if pid else holder
            receipts = list(path.parent.glob(f"{glob.escape(path.name)}.released-*"))
            if not _is_forsaken(path, pid, clock, is_released=bool(receipts)):
                return False
            _drop_folder(path)
            for receipt in receipts:
                files.discard(receipt)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
            return True
        return False

    with files.staged(path.parent, mine) as ready:
        if not clock.wait(patience, take):
            raise OmxError(f"{path} is held by {holder}")
        try:
            os.rename(ready, path / name)
            yield
        finally:
            if not _drop_folder(path):  # a rename can need space, where deleting does not
                files.discard(path)


def _folder_owner(path: Path, owner: Owner) -> int | None:
    if owner:
        pid = _field(documents.peek(path / "owner.json"), owner, ("{pid}",))
        return pid if isinstance(pid, int) else None
    tokens = (name.split("-") for name in files.names(path) if name.startswith("owner-"))
    return next((int(token[1]) for token in tokens if token[1].isdecimal()), None)


def _is_forsaken(path: Path, pid: int | None, clock: Clock, *, is_released: bool) -> bool:
    if pid is not None:
        return not processes.is_running(pid)
    # A token's owner lets go by emptying the folder and leaving a receipt beside it. An omx that was
    # killed just after making the folder left its owner file there.
    if not files.names(path) and (is_released or files.abandoned(path.parent)):
        return True
    return os.path.lexists(path) and clock.now() - files.modified(path) > _OWNERLESS_LIMIT


def _drop_folder(path: Path) -> bool:
    """In one step, so that the lock is never there without its owner."""
    aside = files.temporary(path.parent)
    try:
        os.rename(path, aside)
    except OSError:
        return False
    files.discard(aside)
    return True


@contextlib.contextmanager
def flock(path: Path, owner: Owner, clock: Clock, patience: float) -> Iterator[None]:
    """flock(2) on a file or a folder. The kernel releases it when its holder dies."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    def take() -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:  # some network file systems have no such locks, so nobody holds one
            pass
        return True

    is_folder = path.is_dir()
    flags = os.O_RDONLY if is_folder else os.O_RDWR | os.O_CREAT
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
    try:
        if not clock.wait(patience, take, every=0.005):
            raise OmxError(f"{path} is held by another {'omx' if is_folder else 'process'}")
        yield
    finally:
        os.close(descriptor)


def _record(owner: Owner, clock: Clock) -> bytes:
    now = clock.now()
    numbers: dict[object, int] = {"{pid}": os.getpid(), "{now_ms}": int(now * 1000)}
    texts = {"now": timestamp(now), "nonce": str(uuid.uuid4())}
    for name in ("start", "tagged_start"):
        if f"{{{name}}}" in owner.values():
            texts[name] = processes.own_start_mark(os.getpid(), tagged=name == "tagged_start")
    record = {
        key: numbers.get(value) or (fill(value, texts) if isinstance(value, str) else value)
        for key, value in owner.items()
    }
    return json.dumps(record).encode()


def _field(record: documents.Data, owner: Owner, placeholders: tuple[str, ...]) -> object:
    """What another owner's record holds where ours has one of these placeholders."""
    return next((record.get(key) for key, value in owner.items() if value in placeholders), None)


PROTOCOLS = {"hard-link": hard_link, "directory": directory, "flock": flock}
