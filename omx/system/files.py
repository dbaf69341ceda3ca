"""Reading files that may be hostile, and replacing files whole."""

import contextlib
import itertools
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from omx.errors import Unreadable
from omx.system import processes

SIZE_LIMIT = 16 * 1024 * 1024
_TEMPORARY = re.compile(r"\.omx-cli-(\d+)-[0-9a-f]{8}\.tmp")
_VARIABLE = re.compile(r"\$\{(\w+):-([^}]*)\}")


def open_regular(path: Path) -> BinaryIO:
    """Open a file for reading, without hanging on a FIFO or a device."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise Unreadable("it is not a regular file")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))


def read(path: Path) -> bytes:
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        if size > SIZE_LIMIT:
            raise Unreadable(f"it is larger than {SIZE_LIMIT >> 20} MiB")
        return file.read(size)


def temporary(folder: Path) -> Path:
    """A fresh name in `folder`, which `sweep` will know if this process is killed."""
    return folder / f".omx-cli-{os.getpid()}-{os.urandom(4).hex()}.tmp"


def abandoned(folder: Path) -> list[Path]:
    """The temporary files in `folder` of an omx that no longer runs."""
    found = (_TEMPORARY.fullmatch(name) for name in names(folder))
    return [folder / match[0] for match in found if match and not processes.is_running(int(match[1]))]


def sweep(folder: Path) -> None:
    for path in abandoned(folder):
        discard(path)


def discard(path: Path) -> None:
    """Delete something of omx's own, if it is there and can be deleted."""
    with contextlib.suppress(OSError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)


@contextlib.contextmanager
def staged(folder: Path, content: bytes | Path, mode: int = 0o600) -> Iterator[Path]:
    """A durable temporary file with these bytes, or a copy of this file, ready to be renamed."""
    path = temporary(folder)
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                with open_regular(content) as source:
                    shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        os.chmod(path, mode)
        yield path
    finally:
        discard(path)


def replace(path: Path, content: bytes, mode: int = 0o600) -> None:
    with staged(path.parent, content, mode) as ready:
        os.replace(ready, path)


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    windows = os.name == "nt"
    if windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def names(folder: Path) -> list[str]:
    """A folder's entries in order, or none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def missing_parents(path: Path) -> list[Path]:
    """The folders that have to be made before `path` can be, outermost first."""
    return list(itertools.takewhile(lambda folder: not os.path.lexists(folder), path.parents))[::-1]


def modified(path: Path) -> float:
    """When a path was last changed, or 0 if it is gone."""
    try:
        return os.lstat(path).st_mtime
    except OSError:
        return 0


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def is_direct(path: Path) -> bool:
    """Whether no folder on the way to `path` is a symbolic link."""
    folder = os.path.dirname(path)
    return os.path.realpath(folder) == folder


def matching(folder: Path, pattern: str) -> list[Path]:
    """What a glob finds in `folder`, but for anything behind a linked folder."""
    return sorted(path for path in folder.glob(pattern) if is_direct(path))


def absolute(value: object) -> Path | None:
    """The place that a value from a file or a process names, if it is an absolute path."""
    try:
        return real(value) if isinstance(value, str) and len(value) < 4096 and os.path.isabs(value) else None
    except (OSError, ValueError):
        return None


def expand(template: str, env: Mapping[str, str]) -> Path:
    """An adapter's path, in which `~` and `${VARIABLE:-default}` work as in a shell."""
    path = Path(_VARIABLE.sub(lambda match: env.get(match[1]) or match[2], template))
    if path.parts[:1] == ("~",) and env.get("HOME") and os.name != "nt":
        return Path(env["HOME"], *path.parts[1:])
    return Path(os.path.expanduser(path))
