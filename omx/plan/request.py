"""Describes what the caller of a cancel asked for."""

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
    dry_run: bool = False
    undoable: bool = True
    from_user: bool = False  # the caller runs inside the session, but speaks for its user

    @property
    def resets(self) -> bool:
        return self.force or self.all or self.clear
