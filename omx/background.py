"""Starts and ends the one background watch. What it does is in `omx.watch.service`."""

import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from omx.ending import Follower, Tree, end_processes
from omx.errors import OmxError
from omx.runtime import Runtime
from omx.system import documents, files, kernel_locks, visibility
from omx.system.clock import Clock
from omx.system.platforms import platform
from omx.system.processes import Process, ProcessTable
from omx.text import fits

MODULE = "omx.watch.service"
_START_SECONDS = 10
# Besides these it keeps the variables that move a client's or a host's folder, and so no key or token.
_KEPT = (
    *("HOME", "USER", "LOGNAME", "PATH", "SHELL", "LANG", "LC_*", "TZ", "TMPDIR", "TMUX_TMPDIR", "XDG_*"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "PYTHONPATH", "PYTHONUSERBASE"),
)
_OMXS_FOLDERS = ("XDG_CONFIG_HOME", "XDG_STATE_HOME")


def lock_file(runtime: Runtime) -> Path:
    return Path(kernel_locks.watch_lock(str(runtime.home)))


def is_running(runtime: Runtime) -> bool:
    return bool(kernel_locks.is_watch_running(str(runtime.home)))


def running_watch(runtime: Runtime) -> Process | None:
    if not is_running(runtime):
        return None
    record = documents.peek(lock_file(runtime))
    pid = record.get("pid")
    return ProcessTable().find(pid, record.get("mark")) if isinstance(pid, int) else None


def why_blind(home: Path) -> str | None:
    """Say why a watch that started here would not see the user's agents, if it would not."""
    return visibility.why_in_a_passing_sandbox([home, Path(kernel_locks.watch_lock(str(home)))])


def start(runtime: Runtime, *, wait: bool = True, variables: Mapping[str, str] | None = None) -> None:
    """Start the watch unless it runs. Raises OmxError or OSError."""
    if is_running(runtime):
        return
    if reason := why_blind(runtime.home):
        raise OmxError(reason)
    env, nowhere = kept_variables(runtime, variables or runtime.env), subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", MODULE]
    platform.detach(command, cwd=runtime.home.anchor, env=env, stdin=nowhere, stdout=nowhere, stderr=nowhere)
    if wait and not Clock().wait(_START_SECONDS, lambda: running_watch(runtime)):
        raise OmxError("the background watch did not start")


def revive(runtime: Runtime) -> None:
    """Start a watch that has died, with the folders that it had. This waits for nothing."""
    stored = documents.peek(lock_file(runtime)).get("variables")
    variables = dict(runtime.env)
    if isinstance(stored, dict):
        now = {name: value for name, value in variables.items() if name not in _OMXS_FOLDERS}
        variables = {name: str(value) for name, value in stored.items()} | now
    start(runtime, wait=False, variables=variables)


def stop(runtime: Runtime) -> None:
    """End the watch, and keep a hook from starting it again. Raises OmxError if it lives on."""
    if process := running_watch(runtime):
        end_processes(
            Follower(runtime._replace(clock=Clock()), [Tree([process])], process.table), leaders_save=True
        )
    if is_running(runtime):
        raise OmxError("The background watch could not be ended from here. It ends by itself in a moment.")
    files.discard(lock_file(runtime))


def kept_variables(runtime: Runtime, variables: Mapping[str, str]) -> dict[str, str]:
    adapters = runtime.adapters
    of_folders = {name for client in adapters.clients for name in re.findall(r"\$\{(\w+)", client.home)}
    of_folders.update(getattr(rule, "variable", "") for host in adapters.all for rule in host.roots.also)
    patterns = (*of_folders, *_KEPT, *platform.needed_variables)
    return {name: value for name, value in variables.items() if fits(name, patterns)}
