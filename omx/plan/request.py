"""What the caller asked for, and how to write such a request as a command."""

import shlex
from typing import NamedTuple


class Request(NamedTuple):
    modes: tuple[str, ...] = ()
    team: str | None = None
    ownerless: bool = False
    force: bool = False
    all: bool = False
    clear: bool = False  # remove just these modes' files, in one session and without their links
    grace: float = 0
    responded: tuple[str, ...] = ()
    unresponsive: tuple[str, ...] = ()

    @property
    def resets(self) -> bool:
        return self.force or self.all or self.clear


class Caller(NamedTuple):
    """Who is asking, as one host sees it."""

    session: str | None = None
    is_worker: bool = False


class Commands(NamedTuple):
    """Writes command lines that work when pasted where omx was called."""

    program: str = "omx"
    directory: str | None = None

    def line(self, *words: str) -> str:
        return shlex.join([self.program, *words, *(("-C", self.directory) if self.directory else ())])

    def cancel(self, host: str, owner: str | None, *words: str) -> str:
        whose = ("--session", owner) if owner else ("--ownerless",)
        return self.line("cancel", *words, "--host", host, *whose)

    def cancel_team(self, host: str, team: str, *words: str) -> str:
        return self.line("cancel", *words, "--host", host, "--team", team)
