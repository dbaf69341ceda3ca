"""Stores holds: the processes whose next headless agent the background watch is to end."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from omx import schema
from omx.errors import Unreadable
from omx.project import hints
from omx.results.cancel import HeldStatus
from omx.runtime import Runtime
from omx.system import documents, files, job_control, programs
from omx.system.command_lines import Commands
from omx.system.processes import Process, is_running
from omx.text import shorten, some_of

HOLD_SECONDS = 6 * 3600
PROGRAMS_GAP = 600  # a program's agents add up while no more seconds than this lie between two


class Suspect(schema.Value):
    pid: int
    mark: str
    name: str
    folder: str
    is_prompt: bool = False
    last_input: float | None = None  # of a prompt's terminal

    @classmethod
    def of(cls, process: Process) -> "Suspect":
        name = shorten(programs.name_of(process), 64)
        is_prompt = job_control.is_interactive_shell(process, process.table)
        return cls(process.pid, process.mark, name, str(process.cwd), is_prompt)

    def with_last_input(self, process: Process) -> "Suspect":
        return (
            self.replace(last_input=job_control.await_input(process.terminal())) if self.is_prompt else self
        )


class Hold(schema.Value):
    name: str  # the id of its operation, if it has one
    project: str | None  # None stands for every project
    suspects: tuple[Suspect, ...]
    until: float
    operation: str | None = None  # its folder in the journal
    reason: str | None = None  # set if the suspect is a program past a limit, which itself lives on
    clients: tuple[str, ...] | None = None  # those whose agents it is about, or None for all
    format: int = 1

    @property
    def alive(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if is_running(suspect.pid, suspect.mark)]

    def sentence(self, program: str) -> str:
        names = some_of([f"{suspect.name} (pid {suspect.pid})" for suspect in self.alive], 5)
        if self.reason:
            text = f"omx holds {names}, and ends each agent that it starts."
        else:
            text = f"omx holds {names}. If that is a loop between two agents, it ends with the next one."
        return f"{text} To let go: {program} undo {self.name}" if self.operation else text


def _file_of(runtime: Runtime, name: str, suffix: str = ".json") -> Path:
    return runtime.state_folder / "holds" / f"{name}{suffix}"


def read_holds(runtime: Runtime) -> Iterator[Hold]:
    folder = runtime.state_folder / "holds"
    for path in (folder / name for name in files.names(folder) if name.endswith(".json")):
        with contextlib.suppress(OSError, Unreadable, ValueError):
            hold = schema.check(Hold, documents.read_document(path))
            if hold.format == 1:
                prolonged = files.modified(path) + PROGRAMS_GAP if hold.reason else 0
                yield hold.replace(until=max(hold.until, prolonged))


def holds_in(runtime: Runtime, is_here: Callable[[Path], bool]) -> list[Hold]:
    """List the holds that are in force on something that works in these folders."""
    current = [hold for hold in read_holds(runtime) if hold.until > runtime.clock.now()]
    return [hold for hold in current if any(is_here(Path(suspect.folder)) for suspect in hold.alive)]


def save_hold(runtime: Runtime, hold: Hold) -> None:
    files.save(_file_of(runtime, hold.name), msgspec.json.encode(hold))


def prolong(runtime: Runtime, hold: Hold) -> None:
    """Keep a program held for another gap. A write could bring back a hold that was just undone."""
    os.utime(_file_of(runtime, hold.name))


def armed_mark(runtime: Runtime, name: str) -> Path:
    """Return the file with which the watch says that it has taken a hold on."""
    return _file_of(runtime, name, ".armed")


def has_hold(runtime: Runtime, name: str) -> bool:
    return os.path.exists(_file_of(runtime, name))


def release_hold(runtime: Runtime, name: str) -> None:
    files.discard(_file_of(runtime, name))
    files.discard(armed_mark(runtime, name))


def held_status(suspect: Suspect, commands: Commands) -> HeldStatus:
    return HeldStatus(suspect.pid, suspect.name, suspect.folder, hints.stop_process(commands, suspect.pid))
