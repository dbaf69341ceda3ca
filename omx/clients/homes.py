"""Finds the folders in which a client keeps the caller's sessions, and the processes that use them."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from omx.adapter.client import Client
from omx.runtime import Runtime
from omx.system import files
from omx.system.process_table import Table
from omx.system.processes import Process
from omx.system.programs import is_among


def home_of(runtime: Runtime, client: Client) -> Path:
    """Return the folder in which the client keeps the caller's sessions."""
    return files.real(files.expand(client.home, runtime.env))


def home_used_by(process: Process, client: Client) -> Path:
    """Return the folder in which this process of the client keeps its sessions."""
    env = {**process.env, "HOME": process.home}
    return files.real((process.cwd or Path()) / files.expand(client.home, env))


def own_processes(runtime: Runtime, client: Client, table: Table, programs: Sequence[str]) -> list[Process]:
    """Return the processes of these programs that have the caller's HOME or client folder, oldest first."""
    found = []
    for process in table.running(_test_for(tuple(programs))):
        if not process.env:
            continue
        has_own_home = files.real(process.home) == runtime.home
        if has_own_home or home_used_by(process, client) == home_of(runtime, client):
            found.append(process)
    return sorted(found, key=lambda process: process.started)


@functools.cache
def _test_for(programs: tuple[str, ...]) -> Callable[[str], bool]:
    """Return a test of argv[0] that remembers its answers, since a watch asks about every process often."""
    return functools.lru_cache(maxsize=4096)(functools.partial(is_among, programs=programs))


def all_processes(runtime: Runtime, client: Client, table: Table) -> list[Process]:
    """Return the caller's own processes of a client, under any name that its program has."""
    return own_processes(runtime, client, table, (*client.programs, *client.headless.programs))


def by_home(runtime: Runtime, client: Client, processes: Sequence[Process]) -> dict[Path, list[Process]]:
    """Group a client's processes by the folder that they use. The caller's is first, even if none uses it."""
    groups: dict[Path, list[Process]] = {home_of(runtime, client): []}
    for process in processes:
        groups.setdefault(home_used_by(process, client), []).append(process)
    return groups
