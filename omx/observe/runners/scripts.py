"""Reads a running shell's script, to prove that it loops over an agent even while none is running."""

import contextlib
import os
from pathlib import Path

from omx.errors import Unreadable
from omx.observe.runners.agents import Agents
from omx.system import files, programs
from omx.system.processes import Process, Table
from omx.system.shell_scripts import Command, loops_in, waits_for_input

_CHANGES_FOLDER = ("cd", "pushd")


def loops_over(shell: Process, child: Process) -> bool:
    """Whether a loop in the shell's script is what runs this child."""
    return any(_runs(loop, child) for loop in loops_in(_script_of(shell)))


def client_looped_over(shell: Process, table: Table, agents: Agents) -> str | None:
    """Return the client that the loop which this shell is inside starts headless, in the shell's folder.

    That the script has such a loop is not enough. All that the shell runs now must be part of it too.
    """
    script, running = _script_of(shell), _commands_below(shell, table)
    for loop in loops_in(script):
        client = next(filter(None, map(agents.started_by, loop)), None)
        if client is None or any(command[0] in _CHANGES_FOLDER for command in loop):
            continue
        if running and all(_runs(loop, child) for child in running):
            return client
        # A shell with no child is between two commands, unless it waits for its user or for a job.
        if not running and not waits_for_input(script):
            return client
    return None


def _commands_below(shell: Process, table: Table) -> list[Process]:
    """Return the programs that a shell has started, itself or in its subshells."""
    found: list[Process] = []
    for child in table.children_of(shell):
        if child.argv == shell.argv:
            found += _commands_below(child, table)
        elif child.argv:  # a process has none while it starts or exits
            found.append(child)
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


def _script_of(shell: Process) -> str:
    source = programs.shell_source(shell)
    if source.file is None:
        return source.text or ""
    # A script's path is relative to where the shell started, which its first PWD gives.
    for folder in (shell.env.get("PWD"), shell.cwd):
        with contextlib.suppress(OSError, Unreadable, ValueError):
            return os.fsdecode(files.read(Path(folder or "/", source.file)))
    return ""
