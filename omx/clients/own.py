"""Finds the processes of a client that are the caller's own."""

from collections.abc import Collection
from pathlib import Path

from omx.adapter.client import Client
from omx.runtime import Runtime
from omx.system import files
from omx.system.processes import Process, Table

# Where omx cannot see a session's process, it takes a turn for dead once it has written nothing this long.
HIDDEN_IS_DEAD_AFTER = 15 * 60


def home_of(runtime: Runtime, client: Client) -> Path:
    """Return the folder in which the client keeps the caller's sessions."""
    return files.real(files.expand(client.home, runtime.env))


def home_used_by(process: Process, client: Client) -> Path:
    """Return the folder in which this process of the client keeps its sessions."""
    return files.real((process.cwd or Path()) / files.expand(client.home, process.env))


def own_processes(runtime: Runtime, client: Client, table: Table, programs: Collection[str]) -> list[Process]:
    """Return the processes of these programs that have the caller's HOME or client folder, oldest first."""
    found = []
    for process in table.by_pid.values():
        if process.program.removesuffix(".exe") not in programs or not process.env:
            continue
        has_own_home = files.real(files.expand("~", process.env)) == runtime.home
        if has_own_home or home_used_by(process, client) == home_of(runtime, client):
            found.append(process)
    return sorted(found, key=lambda process: process.started)
