"""Defines what a snapshot knows about a runner. `omx.runners` finds it out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from omx.adapter.host import RunnerRule
from omx.errors import Problem
from omx.system import programs
from omx.system.known_programs import REPEATERS
from omx.system.processes import Process
from omx.text import shorten

Kind = Literal[
    "program",  # an adapter names it
    "script",  # a repeater, or a shell that is not interactive
    "prompt",  # the user's shell has an agent as its foreground job, perhaps in a loop
    "agent",  # a headless agent below any other parent
    "parent",  # such a parent, once the user has given its pid
]


class Runner(NamedTuple):
    kind: Kind
    process: Process  # the one that stands for it
    folder: Path
    loop: tuple[Process, ...] = ()  # these would start another agent, so they end first; topmost first
    agents: tuple[Process, ...] = ()
    prompt: Process | None = None  # the user's shell, which is interrupted and lives on
    parent: Process | None = None  # it may be an editor or a server, so it is only named
    program: Process | None = None  # the one that an adapter names, which ends with all that it started
    may_be_restarted: bool = False
    holds_caller: bool = False  # omx runs inside it, and so cannot end it
    client: str | None = None  # that of its agent
    host: str | None = None
    rule: RunnerRule | None = None
    name: str | None = None  # what the adapter calls it

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def is_loop(self) -> bool:
        """Whether it may go on after its present agent. A lone agent is just a busy session."""
        return self.kind != "agent"

    @property
    def is_proven_loop(self) -> bool:
        """Whether it is what repeats the agent, so that its own parent is of no interest."""
        return self.kind in ("program", "parent")

    @property
    def listed_under(self) -> str:
        """Return what stands for its host in a task or a report. A plain shell loop has no host."""
        return self.host or self.client or "runner"

    @property
    def mode(self) -> str | None:
        return self.rule.mode if self.rule else None

    @property
    def started(self) -> float:
        """When it began. A user's shell is older than its command line, of which only the agent shows."""
        return self.agents[0].started if self.kind == "prompt" and self.agents else self.process.started

    def runs(self, client: Process | None) -> bool:
        """Whether this process, which a client's driver gives for a session, is the runner's agent."""
        parents = {process.pid for process in (*self.loop, *self.agents)}
        return client is not None and (client in self.agents or client.parent in parents)

    @property
    def title(self) -> str:
        if self.name:
            return self.name
        name = shorten(programs.name_of(self.process), 64)
        if self.kind == "prompt":
            return f"the command line typed into {name}"
        if self.kind == "agent":
            return f"headless {name}"
        if self.kind == "script" and name not in REPEATERS and self.process.source.script is None:
            return f"a {name} command line"
        return name

    @property
    def command_line(self) -> str:
        shown = self.agents[0] if self.kind == "prompt" and self.agents else self.process
        return shorten(" ".join([shown.program, *shown.argv[1:]]))

    def has_pid(self, pid: int) -> bool:
        return any(each and each.pid == pid for each in (self.process, self.prompt, *self.loop, *self.agents))


class RunnerListing(NamedTuple):
    runners: Sequence[Runner] = ()
    daemons: Sequence[Runner] = ()  # they serve other projects too, so they are only named
    hidden: Sequence[Problem] = ()  # omx cannot check the pid in their record, or inspect them
    why_hidden: str | None = None  # set if all that happened in the project was out of omx's sight
