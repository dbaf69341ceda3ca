"""Does the file system's part of a change, for the store: it stages a file, or walks a folder."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from omx.journal.formats import Version
from omx.system import files, ownership


def contents(folder: Path) -> Iterable[Path]:
    """List all that a real folder holds, each folder after what is in it. A file or a link holds nothing."""
    found = [folder]
    for path in found:
        if os.path.isdir(path) and not os.path.islink(path):
            for name in sorted(os.listdir(path)):
                found.append(path / name)
    return list(reversed(found[1:]))


@contextlib.contextmanager
def prepared(path: Path, after: Version, content: bytes | Path | None) -> Iterator[Callable[[], None]]:
    """Do the slow part of a change, and yield the call that makes it.

    `content` is a file's new bytes, or the journal's copy to restore. An edit keeps the owner and the mode.
    """
    if content is None:
        yield lambda: _put_without_content(path, after)
        return
    if isinstance(content, bytes) and path.is_file():
        status = os.stat(path)
        after = replace(after, mode=status.st_mode & 0o7777, uid=status.st_uid, gid=status.st_gid)
    with contextlib.ExitStack() as stack:
        try:
            ready = stack.enter_context(files.staged(path.parent, content, after.mode))
        except OSError as error:
            if not (files.is_disk_full(error) and isinstance(content, bytes) and path.is_file()):
                raise
            ready = None
        if ready:
            _restore_owner(ready, after)
            if after.mtime_ns is not None:
                os.utime(ready, ns=(after.mtime_ns, after.mtime_ns))
            yield lambda: os.replace(ready, path)
        elif isinstance(content, bytes):
            yield lambda: files.overwrite(path, content)


def _put_without_content(path: Path, after: Version) -> None:
    """Remove what is at a path, and put a folder, a link, a pipe or nothing in its place."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            os.rmdir(path)
        else:
            os.unlink(path)
    if after.kind == "folder":
        os.mkdir(path, after.mode | 0o700)
    elif after.kind == "link":
        os.symlink(after.content, path)
    elif after.kind == "pipe":
        os.mkfifo(path, after.mode)
    else:
        return
    ownership.inherit(path, path.parent)
    _restore_owner(path, after)
    if after.kind == "folder":
        # The umask may have taken rights away. The folder is back either way.
        with contextlib.suppress(OSError):
            os.chmod(path, after.mode | 0o700)


def _restore_owner(path: Path, version: Version) -> None:
    if version.uid is not None and version.gid is not None:
        ownership.give(path, (version.uid, version.gid))
