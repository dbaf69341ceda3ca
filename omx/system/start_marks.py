"""Writes and compares start marks: the start times that hosts record beside a pid, since pids are reused."""

import functools
import os
import sys

_WINDOWS_EPOCH = 62_135_596_800  # seconds from the year 1, where .NET counts from, to 1970


@functools.cache
def own_start_mark(pid: int, *, tagged: bool) -> str:
    """Return the start mark of omx itself. It takes the pid as the cache's key, since a fork changes it."""
    import psutil

    return start_mark(psutil.Process(pid).create_time(), tagged=tagged)


def start_mark(started: float, *, tagged: bool = False) -> str:
    """Format a start time as hosts write it beside a pid, bare or with its platform."""
    import psutil

    if sys.platform == "win32":
        return f"{'win32' if tagged else 'ticks'}:{round((started + _WINDOWS_EPOCH) * 1e7)}"
    if sys.platform == "darwin":
        return f"darwin:{int(started)}:{round(started % 1 * 1e6)}" if tagged else str(int(started) * 1000)
    ticks = round((started - psutil.boot_time()) * os.sysconf("SC_CLK_TCK"))
    return f"linux:{ticks}" if tagged else str(ticks)


def is_mark_of(started: float, mark: object) -> bool:
    """True if a recorded start mark, in any of its forms, is this start time."""
    parts = str(mark).split(":")
    ours = start_mark(started).rpartition(":")[2]
    if parts[0] == "darwin":
        return parts[1:2] == [str(int(started))]
    if sys.platform == "win32":  # psutil's float is coarser than the recorded 100 ns
        return parts[-1][:-7] == ours[:-7]
    return parts[-1] == ours
