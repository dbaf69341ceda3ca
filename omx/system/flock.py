"""Takes flock(2) locks, which the kernel releases when their holder dies."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from omx.errors import OmxError
from omx.system import files, ownership, processes
from omx.system.clock import Clock


@contextlib.contextmanager
def hold(path: Path, clock: Clock, patience: float) -> Iterator[None]:
    """Lock a file or a folder. Raises OmxError naming the holder after `patience` seconds."""
    descriptor = _open(path)
    if descriptor is None:
        yield
        return
    try:
        if not clock.wait(patience, lambda: _try(descriptor) is not False, every=0.005):
            raise OmxError(f"{path} is held by {_name_holders(path)}")
        yield
    finally:
        os.close(descriptor)


def is_held(folder: Path) -> bool | None:
    """Check whether a process holds `flock` on a folder. Returns None where there are no such locks."""
    if sys.platform == "win32":
        return None
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return False
    try:
        is_taken = _try(descriptor, shared=True)
    finally:
        os.close(descriptor)
    return None if is_taken is None else not is_taken


def _open(path: Path) -> int | None:
    if sys.platform == "win32":
        return None
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    if path.is_dir():
        return os.open(path, flags | os.O_RDONLY)
    try:
        return ownership.open_private(path, flags | os.O_RDWR)
    except OSError as error:
        if files.is_disk_full(error):  # The file is not there, so nobody holds it.
            return None
        raise


def _try(descriptor: int, *, shared: bool = False) -> bool | None:
    """Say whether the lock was taken. Returns None on a network file system that has no such locks."""
    import fcntl

    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _name_holders(path: Path) -> str:
    """Name the process that took the lock, or else those that have the file open, as its children do."""
    import psutil

    pids = []
    # psutil knows nothing of locks. Linux lists each as "1: FLOCK ADVISORY WRITE pid major:minor:inode ...".
    with contextlib.suppress(OSError):
        inode = f":{os.stat(path).st_ino}"
        for fields in map(str.split, Path("/proc/locks").read_text(encoding="ascii").splitlines()):
            if fields[1] == "FLOCK" and fields[5].endswith(inode) and processes.is_running(int(fields[4])):
                pids.append(int(fields[4]))
    if not pids:
        for process in psutil.process_iter(["open_files"]):
            open_paths = [file.path for file in process.info["open_files"] or ()]
            if process.pid != os.getpid() and str(path) in open_paths:
                pids.append(process.pid)
    if not pids:
        return "a process that omx cannot see from here"
    return f"process {', '.join(map(str, pids))}"
