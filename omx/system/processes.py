"""Lists and signals the processes on this machine. psutil is imported on first use, as many runs need none.

`visibility` says whether a process that is not found here can be taken for gone.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from omx.system.start_marks import is_mark_of, start_mark

if TYPE_CHECKING:
    import psutil

Signal = Literal["interrupt", "terminate", "kill", "freeze", "thaw"]
Marks = tuple[tuple[int, str], ...]  # processes, each as its pid and start mark

SHELLS = frozenset({"ash", "bash", "csh", "dash", "fish", "ksh", "nu", "sh", "tcsh", "zsh"})
_SETTLED_SECONDS = 5  # by then a process has become the program that it will stay, under its final title


@dataclass(frozen=True)
class Process:
    """Describes a process as it was seen. A later process with the same pid is never taken for it.

    Its folder and environment are read on first use, since most processes are of no interest.
    """

    pid: int
    started: float
    parent: int = field(compare=False)
    name: str = field(compare=False)  # as the kernel has it
    argv: tuple[str, ...] = field(compare=False)
    user: int | str = field(compare=False)
    handle: psutil.Process = field(compare=False, repr=False)

    @property
    def program(self) -> str:
        """Return the file name in argv[0], without the dash that marks a login shell."""
        if not self.argv:
            return ""
        return os.path.basename(self.argv[0]).lstrip("-")

    @property
    def is_prompt(self) -> bool:
        """True if this is a shell that was given no script or command to run."""
        return self.program in SHELLS and all(word.startswith("-") for word in self.argv[1:])

    @property
    def mark(self) -> str:
        return start_mark(self.started)

    @functools.cached_property
    def cwd(self) -> Path | None:
        import psutil

        try:
            folder = self.handle.cwd()
        except (psutil.Error, OSError):
            return None
        return Path(folder) if folder else None

    @property
    def env(self) -> Mapping[str, str]:
        """Return the variables that it started with, or none if omx may not read them."""
        return self._environment or {}

    @property
    def is_opaque(self) -> bool:
        """True if the system refuses to show its environment."""
        return bool(self.argv) and self._environment is None

    @functools.cached_property
    def _environment(self) -> Mapping[str, str] | None:
        import psutil

        try:
            return self.handle.environ()
        except psutil.AccessDenied:
            return None
        except (psutil.Error, OSError):
            return {}

    def alive(self) -> bool:
        import psutil

        try:
            return self.handle.is_running() and self.handle.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def is_suspended(self) -> bool:
        import psutil

        try:
            return self.handle.status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return False

    def terminal(self) -> str | None:
        """Return the path of its terminal, if it has one."""
        import psutil

        if sys.platform == "win32":
            return None
        # psutil lists the terminals only once, and would miss one that was opened since.
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules["psutil._psposix"].get_terminal_map.cache_clear()
        try:
            return self.handle.terminal()
        except psutil.Error:
            return None

    def open_files(self) -> list[Path] | None:
        """List the files that it has open, or return None if omx may not see them."""
        import psutil

        try:
            return [Path(file.path) for file in self.handle.open_files()]
        except psutil.NoSuchProcess:
            return []
        except (psutil.Error, OSError):
            return None

    def send(self, what: Signal) -> None:
        """Signal the process, if it is still the one that was seen."""
        import psutil

        with contextlib.suppress(psutil.Error):
            if what == "kill":
                self.handle.kill()
            elif what == "terminate":
                self.handle.terminate()
            elif what == "freeze":
                self.handle.suspend()
            elif what == "thaw":
                self.handle.resume()
            elif sys.platform != "win32":
                self.handle.send_signal(signal.SIGINT)


class _Scan(NamedTuple):
    by_pid: dict[int, Process]
    children: dict[int, list[Process]]
    other_users: list[psutil.Process]


class Table:
    """Holds the living processes of this user at one moment, which is when the table is first read.

    Making a table costs nothing, so a snapshot can hand the same one to every observer.
    """

    def __init__(self) -> None:
        self._earlier: _Scan | None = None

    def updated(self) -> Table:
        """Return a table that reads only the young processes, and takes the others over from this one.

        It costs a small part of a new table. It is good for watching, and no ground for a signal.
        """
        table = Table()
        table._earlier, table.own_line = self._scan, self.own_line
        return table

    @property
    def by_pid(self) -> dict[int, Process]:
        return self._scan.by_pid

    @property
    def has_been_read(self) -> bool:
        return "_scan" in vars(self)

    @functools.cached_property
    def own_line(self) -> frozenset[int]:
        """Return the pids of omx and its ancestors, which are never signalled."""
        import psutil

        pids = {os.getpid(), os.getppid()}
        with contextlib.suppress(psutil.Error):
            pids.update(parent.pid for parent in psutil.Process().parents())
        return frozenset(pids)

    @functools.cached_property
    def of_other_users(self) -> list[Process]:
        """Return the processes that omx may report, but never touches."""
        described = map(_describe, self._scan.other_users)
        return [process for process in described if process]

    def running(self, is_wanted: Callable[[str], bool]) -> list[Process]:
        """Return the processes whose argv[0] is wanted. A glance saves the full read where there is none."""
        if self._earlier is None and not self.has_been_read and not any(map(is_wanted, self._first_words)):
            return []
        return [process for process in self.by_pid.values() if process.argv and is_wanted(process.argv[0])]

    def children_of(self, process: Process) -> list[Process]:
        return self._scan.children.get(process.pid, [])

    def ancestors_of(self, process: Process) -> list[Process]:
        """Return its parent, that one's parent and so on, for as long as they are this user's."""
        found: list[Process] = []
        while (parent := self.by_pid.get(process.parent)) and parent not in found:
            found.append(parent)
            process = parent
        return found

    def with_descendants(self, tops: Iterable[Process]) -> list[Process]:
        """Return these processes and their descendants, parents first."""
        found = {process.pid: process for process in tops}
        queue = list(found.values())
        for process in queue:
            for child in self.children_of(process):
                if child.pid not in found:
                    found[child.pid] = child
                    queue.append(child)
        return queue

    def in_terminal_of(self, first: Process) -> list[Process]:
        """Return a terminal's first process and all that it started, even if their parents are gone."""
        members = [first]
        for process in self.by_pid.values():
            with contextlib.suppress(OSError):
                if os.getsid(process.pid) == first.pid:
                    members.append(process)
        return self.with_descendants(members)

    def find(self, pid: int, mark: object) -> Process | None:
        """Return the process with this pid, if it started at this mark."""
        process = self.by_pid.get(pid)
        if process and is_mark_of(process.started, mark):
            return process
        return None

    @functools.cached_property
    def _first_words(self) -> set[str]:
        import psutil

        words: set[str] = set()
        for pid in psutil.pids() if can_be_listed() else ():
            with contextlib.suppress(psutil.Error, OSError):
                words.update(psutil.Process(pid).cmdline()[:1])
        return words

    @functools.cached_property
    def _scan(self) -> _Scan:
        import psutil

        scan = _Scan({}, defaultdict(list), [])
        if not can_be_listed():
            return scan
        own_user = _user_ids(psutil.Process())
        for pid in self._take_over(psutil.pids(), scan):
            with contextlib.suppress(psutil.Error, OSError):
                handle = psutil.Process(pid)
                with handle.oneshot():
                    if _user_ids(handle) != own_user:
                        scan.other_users.append(handle)
                    elif process := _describe(handle):
                        scan.by_pid[pid] = process
                        scan.children[process.parent].append(process)
        return scan

    def _take_over(self, pids: list[int], scan: _Scan) -> list[int]:
        """Put what the earlier table has of these pids into the scan, and return those left to be read."""
        earlier, self._earlier = self._earlier, None
        if earlier is None:
            return pids
        left = set(pids)
        settled_before = time.time() - _SETTLED_SECONDS
        for pid, process in earlier.by_pid.items():
            if pid in left and process.started < settled_before:
                scan.by_pid[pid] = process
                scan.children[process.parent].append(process)
        scan.other_users.extend(handle for handle in earlier.other_users if handle.pid in left)
        return sorted(left.difference(scan.by_pid, (handle.pid for handle in scan.other_users)))


def running_scripts(file_names: Collection[str]) -> list[Process]:
    """List the processes that have one of these files as an argument. It takes a third of a table's time."""
    import psutil

    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            handle = psutil.Process(pid)
            is_wanted = any(os.path.basename(word) in file_names for word in handle.cmdline())
            if is_wanted and (process := _describe(handle)):
                found.append(process)
    return found


def working_in(is_wanted: Callable[[Path], bool]) -> list[Process]:
    """List the processes whose working directory is wanted. It takes a small part of a table's time."""
    import psutil

    found = []
    verdicts: dict[str, bool] = {"": False}
    for pid in psutil.pids() if can_be_listed() else ():
        with contextlib.suppress(psutil.Error, OSError):
            handle = psutil.Process(pid)
            folder = handle.cwd()
            if folder not in verdicts:
                verdicts[folder] = is_wanted(Path(folder))
            if verdicts[folder] and (process := _describe(handle)):
                found.append(process)
    return found


def can_be_listed() -> bool:
    """True if the listed pids are the ones that signals reach.

    They are not in a PID namespace that has kept the /proc of the one outside, or has none.
    """
    return sys.platform != "linux" or os.path.realpath("/proc/self") == f"/proc/{os.getpid()}"


def marks_of(found: Iterable[Process]) -> Marks:
    return tuple((process.pid, process.mark) for process in found)


def is_at_prompt(tree: Sequence[Process]) -> bool:
    """True if a terminal's processes, parents first, are only shells that end in one at its prompt."""
    return bool(tree) and tree[-1].is_prompt and all(process.program in SHELLS for process in tree)


def _user_ids(handle: psutil.Process) -> tuple[int | str, ...]:
    """Return the real and the effective user."""
    if sys.platform == "win32":
        return (handle.username(),)
    return handle.uids()[:2]


def _describe(handle: psutil.Process) -> Process | None:
    """Read a process, unless it has exited. A zombie has."""
    import psutil

    argv: list[str] = []
    try:
        if handle.status() == psutil.STATUS_ZOMBIE:
            return None
        with contextlib.suppress(psutil.AccessDenied):
            argv = handle.cmdline()
        return Process(
            pid=handle.pid,
            started=handle.create_time(),
            parent=handle.ppid(),
            name=handle.name(),
            argv=tuple(argv),
            user=_user_ids(handle)[0],
            handle=handle,
        )
    except (psutil.Error, OSError):
        return None


def is_running(pid: int, mark: object = None) -> bool:
    """True if omx sees the pid alive, and still the process that started at `mark` if one is given."""
    import psutil

    if not can_be_listed():
        return False
    try:
        handle = psutil.Process(pid)
        if handle.status() == psutil.STATUS_ZOMBIE:
            return False
        return mark is None or is_mark_of(handle.create_time(), mark)
    except psutil.AccessDenied:
        return True
    except (psutil.Error, ValueError, OverflowError):
        return False
