"""Defines what `omx status` returns."""

from dataclasses import dataclass, field
from typing import Literal

from omx.report.results import Active, Document, LoopStatus, RunnerStatus


@dataclass
class ClientSessionStatus:
    """Describes a session as its client lists it."""

    client: str
    title: str
    session: str
    name: str | None
    project: str
    pid: int | None
    state: str
    loops: list[LoopStatus]
    background_shells: list[str]
    task: str | None
    command: str

    @property
    def goes_on(self) -> bool:
        return self.state in ("busy", "unknown") or bool(self.loops)


@dataclass
class ModeStatus:
    mode: str
    state: Literal["active", "paused"]
    phase: str | None
    iteration: int | None
    age_seconds: int
    stale: bool
    links: list[str]
    task: str | None
    warning: str | None
    file: str
    command: str
    details: list[str] = field(default_factory=list)


@dataclass
class SessionStatus:
    session: str | None
    modes: list[ModeStatus]
    state: str | None = None  # None if no client says


@dataclass
class WorkerStatus:
    team: str
    name: str
    pid: int
    pane: str | None


@dataclass
class TeamStatus:
    name: str
    session: str | None
    workers: list[WorkerStatus]
    stale: bool
    task: str | None
    folder: str
    command: str
    hidden: str | None = None  # why omx may not see all of its workers


@dataclass
class UnreadableFile:
    problem: str
    command: str | None


@dataclass
class HostStatus:
    host: str
    title: str
    roots: list[str]
    sessions: list[SessionStatus]
    teams: list[TeamStatus]
    orphans: list[WorkerStatus]
    orphans_command: str
    unreadable: list[UnreadableFile]

    @property
    def is_idle(self) -> bool:
        return not (self.sessions or self.teams or self.orphans or self.unreadable)


@dataclass
class Status(Document):
    hosts: list[HostStatus]
    notes: list[str] = field(default_factory=list)
    format: int = 1
    elsewhere: list[Active] = field(default_factory=list)  # in the projects below, and in linked worktrees
    agents: list[ClientSessionStatus] = field(default_factory=list)
    complete: bool = True  # False if omx could not look everywhere; the notes say why
    runners: list[RunnerStatus] = field(default_factory=list)
