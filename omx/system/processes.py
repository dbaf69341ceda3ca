"""This user's processes. psutil is imported on first use, as many runs never need it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import psutil

SHELLS = frozenset({"ash", "bash", "csh", "dash", "fish", "ksh", "nu", "sh", "tcsh", "zsh"})
_WINDOWS_EPOCH = 62_135_596_800  # seconds from the year 1, where .NET counts from, to 1970


@dataclass(frozen=True)
class Process:
    """A process as it was seen. Its handle is never fooled by a later one with the same pid."""

    pid: int
    started: float
    parent: int = field(compare=False)
    argv: tuple[str, ...] = field(compare=False)
    cwd: Path | None = field(compare=False)
    env: Mapping[str, str] = field(compare=False, repr=False)
    handle: psutil.Process = field(compare=False, repr=False)

    @property
    def program(self) -> str:
        return os.path.basename(self.argv[0]).lstrip("-") if self.argv else ""

    @property
    def is_prompt(self) -> bool:
        """Whether this is a shell that reads its commands from the terminal."""
        return self.program in SHELLS and all(word.startswith("-") for word in self.argv[1:])

    def alive(self) -> bool:
        import psutil

        try:
            return self.handle.is_running() and self.handle.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def environment(self) -> Mapping[str, str]:
        """All of it, where `env` has only the variables that were asked for."""
        import psutil

        try:
            return self.handle.environ()
        except psutil.Error:
            return {}

    def send(self, signal: Literal["interrupt", "terminate", "kill"]) -> None:
        """Signal the process, if it is still the one that was seen."""
        from signal import SIGINT

        import psutil

        with contextlib.suppress(psutil.Error):
            if signal == "kill":
                self.handle.kill()
            elif signal == "terminate":
                self.handle.terminate()
            elif sys.platform != "win32":
                self.handle.send_signal(SIGINT)


class Table:
    """The living processes of this user at one moment, with the environment variables asked for."""

    def __init__(self, variables: Collection[str] = ()) -> None:
        import psutil

        self.by_pid: dict[int, Process] = {}
        self._children: dict[int, list[Process]] = defaultdict(list)
        me = psutil.Process()
        user = _user(me)
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                handle = psutil.Process(pid)
                with handle.oneshot():
                    if _user(handle) == user and handle.status() != psutil.STATUS_ZOMBIE:
                        process = self.by_pid[pid] = _describe(handle, variables)
                        self._children[process.parent].append(process)
        self.own_line = frozenset({me.pid, *(parent.pid for parent in me.parents())})

    def family(self, heads: Iterable[Process]) -> list[Process]:
        """These processes and their descendants, parents first."""
        found = {process.pid: process for process in heads}
        queue = list(found)
        for pid in queue:
            for child in self._children.get(pid, ()):
                if child.pid not in found:
                    found[child.pid] = child
                    queue.append(child.pid)
        return list(found.values())

    def in_terminal_of(self, leader: Process) -> list[Process]:
        """A terminal's first process and all that it started, even if their parents are gone."""
        members = [leader]
        for process in self.by_pid.values():
            with contextlib.suppress(OSError):
                if os.getsid(process.pid) == leader.pid:
                    members.append(process)
        return self.family(members)


def is_at_prompt(tree: Sequence[Process]) -> bool:
    """Whether a terminal's processes, parents first, are only shells that end in one at its prompt."""
    return bool(tree) and tree[-1].is_prompt and all(each.program in SHELLS for each in tree)


def _user(handle: psutil.Process) -> object:
    return handle.username() if sys.platform == "win32" else handle.uids()[:2]


def _describe(handle: psutil.Process, variables: Collection[str]) -> Process:
    seen = handle.as_dict(["cmdline"])
    if seen["cmdline"]:  # a kernel thread has none, nor anything else
        seen |= handle.as_dict(["cwd", "environ"] if variables else ["cwd"])
    env = seen.get("environ") or {}
    return Process(
        pid=handle.pid,
        started=handle.create_time(),
        parent=handle.ppid(),
        argv=tuple(seen["cmdline"] or ()),
        cwd=Path(seen["cwd"]) if seen.get("cwd") else None,
        env={name: env[name] for name in variables if env.get(name)},
        handle=handle,
    )


@functools.cache
def own_start_mark(pid: int, *, tagged: bool) -> str:
    """`pid` is this process's, which a fork changes."""
    import psutil

    return start_mark(psutil.Process(pid).create_time(), tagged=tagged)


def start_mark(started: float, *, tagged: bool = False) -> str:
    """A start time as hosts write it beside a pid, bare or with its platform."""
    import psutil

    if sys.platform == "win32":
        return f"{'win32' if tagged else 'ticks'}:{round((started + _WINDOWS_EPOCH) * 1e7)}"
    if sys.platform == "darwin":
        return f"darwin:{int(started)}:{round(started % 1 * 1e6)}" if tagged else str(int(started) * 1000)
    ticks = round((started - psutil.boot_time()) * os.sysconf("SC_CLK_TCK"))
    return f"linux:{ticks}" if tagged else str(ticks)


def started_at(started: float, mark: object) -> bool:
    """Whether a recorded start mark, in any of its forms, is this start time."""
    parts = str(mark).split(":")
    ours = start_mark(started).rpartition(":")[2]
    if parts[0] == "darwin":
        return parts[1:2] == [str(int(started))]
    if sys.platform == "win32":  # psutil's float is coarser than the recorded 100 ns
        return parts[-1][:-7] == ours[:-7]
    return parts[-1] == ours


def is_running(pid: int, mark: object = None) -> bool:
    """Whether the pid is alive, and still the process that started at `mark` if one is given."""
    import psutil

    try:
        handle = psutil.Process(pid)
        if handle.status() == psutil.STATUS_ZOMBIE:
            return False
        return mark is None or started_at(handle.create_time(), mark)
    except psutil.AccessDenied:
        return True
    except (psutil.Error, ValueError, OverflowError):
        return False
