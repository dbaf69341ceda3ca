"""tmux, on this user's own sockets. Targets are ids, since tmux matches names by prefix."""

import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from omx.system import files
from omx.system.processes import SHELLS, Process

_FIELDS = (
    "pid",
    "session_id",
    "session_name",
    "pane_id",
    "pane_pid",
    "pane_dead",
    "pane_in_mode",
    "pane_synchronized",
    "pane_current_command",
    "pane_start_command",
)


class Pane(NamedTuple):
    socket: Path
    server: int
    session_id: str
    session: str
    id: str
    pid: int
    dead: bool
    scrolling: bool
    synchronized: bool
    program: str
    start_command: str
    extra: Mapping[str, str]

    @property
    def identity(self) -> tuple[Path, int, str, int]:
        """What stays the same while this is the same pane. Its id alone is reused by the next server."""
        return self.socket, self.server, self.id, self.pid

    def may_be_read_by(self, candidates: Iterable[Process]) -> bool:
        """False if a shell is in the foreground, unless it is one of these, running a script."""
        return self.program not in SHELLS or any(each.program == self.program for each in candidates)


def socket_of(env: Mapping[str, str]) -> Path | None:
    """The socket of the server that a process with this environment runs in."""
    return files.absolute(env.get("TMUX", "").rsplit(",", 2)[0])


def default_socket(env: Mapping[str, str]) -> Path | None:
    if sys.platform == "win32":
        return None
    return files.real(Path(env.get("TMUX_TMPDIR") or "/tmp", f"tmux-{os.getuid()}", "default"))


def panes(socket: Path, extra: Sequence[str] = ()) -> list[Pane]:
    """Every pane, once for each session that shows it, with these pane options or session variables."""
    fence = os.urandom(8).hex()  # a name or a command may hold any other separator
    row = fence.join(f"#{{{name}}}" for name in (*_FIELDS, *extra))
    found = []
    for line in (_run(socket, "list-panes", "-a", "-F", f"{row}{fence}.") or "").split(f"{fence}.\n"):
        values = line.split(fence)
        if len(values) == len(_FIELDS) + len(extra) and re.fullmatch(r"%\d+", values[3]):
            server, session_id, session, pane, pid, dead, mode, synchronized, program, start, *rest = values
            place = (socket, int(server), session_id, session, pane, int(pid))
            flags = (dead == "1", mode not in ("", "0"), synchronized == "1")
            found.append(Pane(*place, *flags, program, start, dict(zip(extra, rest, strict=True))))
    return found


def send_keys(pane: Pane, *keys: str) -> bool:
    if pane.scrolling:
        _run(pane.socket, "send-keys", "-t", pane.id, "-X", "cancel")
    return _run(pane.socket, "send-keys", "-t", pane.id, *keys) is not None


def kill_pane(pane: Pane) -> None:
    _run(pane.socket, "kill-pane", "-t", pane.id)


def _run(socket: Path, *arguments: str) -> str | None:
    """tmux's output, or None if it failed, is not installed or the socket is not this user's."""
    if sys.platform == "win32":
        return None
    try:
        status = os.stat(socket)
        if not stat.S_ISSOCK(status.st_mode) or status.st_uid != os.getuid():
            return None
        done = subprocess.run(
            ["tmux", "-u", "-S", socket, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=2
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(done.stdout) if done.returncode == 0 else None
