"""Reads what a path holds at one moment, in a form that can be compared and stored."""

import hashlib
import os
import stat
from pathlib import Path

from omx.journal.formats import Kind, Version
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
    content = ""
    if kind == "file":
        content = digest(path, status)
    elif kind == "link":
        content = os.readlink(path)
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
