"""An adapter: everything that sets one host apart from the others."""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from omx.adapter.base import Fields, Inside, Name, Regex, Table, placeholders
from omx.adapter.modes import Link, Mode
from omx.adapter.roots import Roots
from omx.adapter.skill import Skill
from omx.adapter.teams import Teams
from omx.text import fill

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,256}")


def is_plain_name(name: object) -> bool:
    """Whether a name from a file is safe as one part of a path."""
    return isinstance(name, str) and _PLAIN_NAME.fullmatch(name) is not None


def _has_mode(name: str) -> str:
    if name.count("{mode}") != 1 or "/" in name:
        raise ValueError("must be a file name with {mode} in it once")
    return name


def _is_placed(path: str) -> str:
    if not path.startswith(("{path}", "{state}", "{project}")):
        raise ValueError("must start with {path}, {state} or {project}")
    return path


class Messages(Table):
    nothing: str = "No active {title} modes detected."
    reset: str = "All {title} modes cleared. You are free to start fresh."


class Pointer(Table):
    """A file that names the current session, to which the host applies ownerless records."""

    file: Inside
    field: str
    aliases: Fields = ()
    pid: Fields = ("pid",)
    pid_start: Fields = ("pid_start_ticks",)


class Sessions(Table):
    folder: Inside | None = None
    variables: tuple[str, ...] = ()
    pattern: Regex = _PLAIN_NAME.pattern
    pointer: Pointer | None = None

    def folder_of(self, state: Path, session: str | None) -> Path:
        """Where a session's files are. Without a session, or such folders, that is the state folder."""
        return state / self.folder / session if self.folder and session else state

    def is_valid(self, name: object) -> bool:
        return is_plain_name(name) and re.fullmatch(self.pattern, str(name)) is not None


class WriteBack(Table):
    """Hooks that rewrite a record without the lock, and so can bring it back."""

    seconds: float
    temporary: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    timeout: float = 10


class Records(Table):
    file: Annotated[Inside, AfterValidator(_has_mode)] = "{mode}-state.json"
    format: Literal["json", "front-matter"] = "json"
    active: Literal["field", "exists"] = "field"
    beside_state: bool = False
    report_unknown: bool = True
    nested: str | None = None
    owner: Fields = ("session_id",)
    project: Fields = ("project_path",)
    run: Fields = ("started_at",)
    phase: Fields = ("current_phase", "phase")
    task: Fields = ("task",)
    timestamps: Fields = ("started_at", "updated_at")
    stale_hours: float = 2
    side_files: tuple[Inside, ...] = ()
    bookkeeping: tuple[str, ...] = ()
    replayed_from: tuple[str, ...] = ()
    write_back: WriteBack | None = None


class Lock(Table):
    protocol: Literal["hard-link", "directory", "flock"]
    files: tuple[str, ...]
    path: Annotated[str, placeholders("path", "state", "project", "name_hash"), AfterValidator(_is_placed)]
    owner: dict[str, str | int] = {}  # noqa: RUF012 (pydantic copies defaults)


class Signal(Table):
    """A short-lived file that tells the host's hooks that a session was just cancelled."""

    file: Inside
    seconds: int


class Reset(Table):
    legacy: tuple[Inside, ...] = ()
    keep: tuple[str, ...] = ()


class Adapter(Table):
    format: Literal[1]
    name: Name
    title: str
    clients: tuple[Name, ...] = ()
    roots: Roots
    modes: Annotated[tuple[Mode, ...], Field(min_length=1)]
    links: tuple[Link, ...] = ()
    locks: tuple[Lock, ...] = ()
    messages: Messages = Field(default_factory=Messages.model_construct)
    sessions: Sessions = Field(default_factory=Sessions.model_construct)
    records: Records = Field(default_factory=Records.model_construct)
    reset: Reset = Field(default_factory=Reset.model_construct)
    teams: Teams = Field(default_factory=Teams.model_construct)
    signal: Signal | None = None
    skill: Skill | None = None

    @cached_property
    def mode_named(self) -> dict[str, Mode]:
        """Each mode, by its name and by its aliases."""
        return {name: mode for mode in self.modes for name in (mode.name, *mode.aliases)}

    def modes_called(self, names: Iterable[str]) -> list[Mode]:
        """Return the modes that have one of these names or aliases, in the adapter's order."""
        wanted = set(names)
        return [mode for mode in self.modes if not wanted.isdisjoint([mode.name, *mode.aliases])]

    @property
    def nothing_message(self) -> str:
        return fill(self.messages.nothing, {"title": self.title})

    @property
    def reset_message(self) -> str:
        return fill(self.messages.reset, {"title": self.title})

    @property
    def client_names(self) -> list[str]:
        """List the clients that the adapter names, and then those that it describes in place."""
        described = [client.name for client in self.skill.clients] if self.skill else []
        return list(dict.fromkeys([*self.clients, *described]))

    def shares_client_with(self, other: "Adapter") -> bool:
        if set(self.client_names) & set(other.client_names):
            return True
        return not set(self.sessions.variables).isdisjoint(other.sessions.variables)

    def file_of(self, mode: str) -> str:
        return self.records.file.replace("{mode}", mode)

    def side_files_of(self, mode: Mode) -> list[str]:
        return [name.replace("{mode}", mode.name) for name in (*self.records.side_files, *mode.side_files)]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        seen: set[str] = set()
        for index, mode in enumerate(self.modes):
            names = {mode.name, *mode.aliases}
            edits = mode.treatment != "remove"
            faults = {
                "name: is used twice": names & seen,
                f"team: needs a [teams.{mode.team}] table": mode.team and not getattr(self.teams, mode.team),
                "treatment: must be 'remove' unless records are JSON with an active field": edits
                and (self.records.format != "json" or self.records.active != "field"),
                "set: must hold active = false, as 'mark' changes nothing else": mode.treatment == "mark"
                and mode.set.get("active") is not False,
                "treatment: must be 'remove' for even_inactive": mode.even_inactive and edits,
                "treatment: must be 'remove' for entries": mode.entries and edits,
                "treatment: must be 'pause' for resume": mode.resume is not None
                and mode.treatment != "pause",
                "treatment: cannot be 'remove' for audit": mode.audit and not edits,
            }
            if fault := next((fault for fault, found in faults.items() if found), None):
                raise ValueError(f"modes.{index}.{fault}")
            seen |= names
        known = {None, *(mode.name for mode in self.modes)}
        for index, link in enumerate(self.links):
            for field in ("parent", "child", "through"):
                if getattr(link, field) not in known:
                    raise ValueError(f"links.{index}.{field}: there is no mode {getattr(link, field)!r}")
        for index, lock in enumerate(self.locks):
            if lock.protocol == "hard-link" and not {"{pid}", "{nonce}"} <= set(lock.owner.values()):
                raise ValueError(f"locks.{index}.owner: needs a '{{pid}}' and a '{{nonce}}' value")
        tools = self.skill and self.skill.tools
        mentions = {"shell_denied_by": self.skill.shell_denied_by} if self.skill else {}
        mentions |= {
            f"tools.{key}": getattr(tools, key)
            for key in ("modes", "overwritten", "marked_by_clear")
            if tools
        }
        for field, mentioned in mentions.items():
            if unknown := set(mentioned or ()) - known:
                raise ValueError(f"skill.{field}: there is no mode {min(unknown)!r}")
        if self.teams.tmux and not any(mode.team == "tmux" for mode in self.modes):
            raise ValueError("teams.tmux: needs a mode with team = 'tmux'")
        for field, is_used in (
            ("signal", self.signal),
            ("skill.fallback", self.skill and self.skill.fallback),
        ):
            if is_used and not self.sessions.folder:
                raise ValueError(f"{field}: needs sessions.folder")
        return self
