"""Reads a running shell's script, to prove that it loops over an agent even while none is running."""

import contextlib
import os
from pathlib import Path

from omx.errors import Unreadable
from omx.observe.runners.agents import Agents
from omx.system import files, jobs, programs
from omx.system.processes import SHELLS, Process, Table
from omx.system.shell_scripts import Command, loops_in

_CHANGES_FOLDER = ("cd", "pushd")


def loops_over(shell: Process, child: Process) -> bool:
    """Whether a loop in the shell's script is what runs this child."""
    return any(_runs(loop, child) for loop in _loops_of(shell))


def client_looped_over(shell: Process, table: Table, agents: Agents) -> str | None:
    """Return the client that the loop which this shell is inside starts headless, in the shell's folder.

    That the script has such a loop is not enough. All that the shell runs now must be part of it too.
    """
    running = _commands_below(shell, table)
    if not running:
        return None
    for loop in _loops_of(shell):
        if any(command[0] in _CHANGES_FOLDER for command in loop):
            continue
        client = next(filter(None, map(agents.started_by, loop)), None)
        if client and all(_runs(loop, child) for child in running):
            return client
    return None


def _commands_below(shell: Process, table: Table) -> list[Process]:
    """Return the programs that a shell has started, itself or in its subshells."""
    found: list[Process] = []
    for child in table.children_of(shell):
        found += _commands_below(child, table) if jobs.is_fork(child, table) else [child]
    return found


def _runs(loop: list[Command], process: Process) -> bool:
    """Whether a command of the loop has this process's program, and its arguments where those are literal."""
    name = programs.name_of(process)
    for command in loop:
        if name == "sleep" and command[0] == name:  # a script sleeps in many places
            if "$" in "".join(command) or "" in command or tuple(command[1:2]) == process.argv[1:2]:
                return True
        elif name != "sleep" and any(os.path.basename(word) == name for word in command):
            return True
    return False


def _loops_of(shell: Process) -> list[list[Command]]:
    if shell.program not in SHELLS:
        return []
    source = programs.shell_source(shell)
    if source.file is None:
        return loops_in(source.text or "")
    # A script's path is relative to where the shell started, which its first PWD gives.
    for folder in (shell.env.get("PWD"), shell.cwd):
        with contextlib.suppress(OSError, Unreadable, ValueError):
            return loops_in(os.fsdecode(files.read(Path(folder or "/", source.file))))
    return []
