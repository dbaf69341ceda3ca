"""Defines what an adapter says about a host's roots, its sessions and its record files."""

import re
from pathlib import Path
from typing import Annotated, Literal

from omx.adapter.base import Fields, Inside, Regex, Table, placeholders, text_rule
from omx.adapter.modes import RecordFormat

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_-]{1,256}")


class _Rule(Table, tag_field="rule"):
    @property
    def rule(self) -> str:
        return str(self.__struct_config__.tag)


class Superproject(_Rule, tag="superproject"):
    """Adds, inside a submodule, the root of the outermost superproject."""


class Marker(_Rule, tag="marker"):
    """Adds the root beside the nearest marker file, which several repositories share."""

    file: Inside
    disabled_by: str | None = None


class Home(_Rule, tag="home"):
    """Adds the root in the home folder, which unrelated projects share."""


class Central(_Rule, tag="central", kw_only=True):
    """Adds the project's root in a central folder, which is `$variable/<name>-<hash>`."""

    variable: str
    settings_files: tuple[str, ...] = ()
    outside_git: Inside


class Variable(_Rule, tag="variable"):
    """Adds the root that an environment variable points into."""

    variable: str
    names: Literal["project", "state", "team"]


class Registry(_Rule, tag="registry"):
    """Adds a root in each of the run folders that a registry lists for this project."""

    folder: str
    files: tuple[Inside, ...]
    project: Fields
    run: Fields


Rule = Superproject | Marker | Home | Central | Variable | Registry


class Roots(Table):
    folder: Inside
    state: Inside | None = None
    also: tuple[Rule, ...] = ()


def is_plain_name(name: object) -> bool:
    """Tell whether a name from a file is safe as one part of a path."""
    return isinstance(name, str) and _PLAIN_NAME.fullmatch(name) is not None


def _has_mode(name: str) -> str:
    if name.count("{mode}") != 1 or "/" in name:
        raise ValueError("must be a file name with {mode} in it once. For any other, give the mode a `file`")
    return name


def _is_placed(path: str) -> str:
    if not path.startswith(("{path}", "{state}", "{project}")):
        raise ValueError("must start with {path}, {state} or {project}")
    return path


class Pointer(Table):
    """Describes a file that names the current session, to which the host applies ownerless records."""

    file: Inside
    field: str
    aliases: Fields = ()
    pid: Fields = ("pid",)
    pid_start: Fields = ("pid_start_ticks",)
    recovery: str | None = None


class Sessions(Table):
    folder: Inside | None = None
    variables: tuple[str, ...] = ()
    pattern: Regex = _PLAIN_NAME.pattern
    pointer: Pointer | None = None

    @property
    def are_the_hosts_own(self) -> bool:
        """Say whether the host names its sessions itself, and records no id of the client's for them."""
        return self.pointer is not None and not self.pointer.aliases

    def folder_of(self, state: Path, session: str | None) -> Path:
        """Return where a session's files are. Without a session, or such folders, it is the state folder."""
        return state / self.folder / session if self.folder and session else state

    def is_valid(self, name: object) -> bool:
        return is_plain_name(name) and re.fullmatch(self.pattern, str(name)) is not None


class WriteBack(Table):
    """Describes hooks that rewrite a record without the lock, and so can bring it back."""

    seconds: float
    temporary: tuple[str, ...] = ()
    scripts: tuple[str, ...] = ()
    timeout: float = 10


class Records(Table):
    file: Annotated[Inside, text_rule(_has_mode)] = "{mode}-state.json"
    format: RecordFormat = "json"
    active: Literal["field", "exists"] = "field"
    beside_state: bool = False
    report_unknown: bool = True
    nested: str | None = None
    owner: Fields = ("session_id",)
    project: Fields = ("project_path",)
    run: Fields = ("started_at",)
    phase: Fields = ("current_phase", "phase")
    task: Fields = ("task",)
    iteration: Fields = ("iteration",)
    timestamps: Fields = ("started_at", "updated_at")
    stale_hours: float = 2
    side_files: tuple[Inside, ...] = ()
    bookkeeping: tuple[str, ...] = ()
    replayed_from: tuple[str, ...] = ()
    write_back: WriteBack | None = None


class Lock(Table):
    protocol: Literal["hard-link", "directory", "flock"]
    files: tuple[str, ...]
    path: Annotated[str, placeholders("path", "state", "project", "name_hash"), text_rule(_is_placed)]
    owner: dict[str, str | int] = {}
