"""What a path holds at one moment, in a form that can be compared and stored."""

import hashlib
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from omx.system import files

Kind = Literal["nothing", "file", "folder", "link", "pipe", "special", "unknown"]


@dataclass(frozen=True, slots=True)
class Version:
    kind: Kind
    content: str = ""  # a file's digest, or a link's target
    mode: int = field(default=0o600, compare=False)
    mtime_ns: int | None = field(default=None, compare=False)
    copy: str | None = field(default=None, compare=False)  # the saved bytes, relative to the operation

    def as_dict(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("kind", "content", "mode", "mtime_ns", "copy")}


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
    content = digest(path) if kind == "file" else os.readlink(path) if kind == "link" else ""
    return Version(kind, content, stat.S_IMODE(status.st_mode), status.st_mtime_ns)


def digest(path: Path) -> str:
    """The SHA-256. A file too large to be state, which may be endless to read, goes by its size and time."""
    if (status := os.stat(path)).st_size > files.SIZE_LIMIT:
        return f"{status.st_size} bytes at {status.st_mtime_ns}"
    running = hashlib.sha256()
    with files.open_regular(path) as file:
        while chunk := file.read(1 << 16):
            running.update(chunk)
    return running.hexdigest()


def fingerprint(path: Path) -> tuple[int, ...] | None:
    """A cheap value that differs once a path was written or replaced."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
