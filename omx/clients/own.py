"""Finds the processes of a client that are the caller's own."""

from collections.abc import Collection
from pathlib import Path

from omx.adapter.client import Client
from omx.runtime import Runtime
from omx.system import files
from omx.system.processes import Process, Table


def home_of(runtime: Runtime, client: Client) -> Path:
    """Return the folder in which the client keeps the caller's sessions."""
    return files.real(files.expand(client.home, runtime.env))


def own_processes(runtime: Runtime, client: Client, table: Table, programs: Collection[str]) -> list[Process]:
    """Return the processes of these programs that use the same folder as the caller, the oldest first."""
    home = home_of(runtime, client)
    found = []
    for process in table.by_pid.values():
        if process.program.removesuffix(".exe") not in programs or not process.env or process.cwd is None:
            continue
        if files.real(process.cwd / files.expand(client.home, process.env)) == home:
            found.append(process)
    return sorted(found, key=lambda process: process.started)
