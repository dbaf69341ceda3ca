"""How a host records its teams, and how its workers can be recognised."""

from typing import Annotated

from pydantic import Field

from omx.adapter.base import Fields, Inside, Table, placeholders


class Bridge(Table):
    """Workers that poll files and leave heartbeats."""

    folder: Inside
    suffix: str
    request: str


class Backup(Table):
    """A file in a worker's folder that holds the user's own text, and where it is kept for good."""

    file: Inside
    keep_as: Inside


class Overlay(Table):
    file: Inside
    markers: tuple[tuple[str, str], ...]


class TmuxTeams(Table):
    folder: Inside = "team"
    configs: Annotated[tuple[Inside, ...], Field(min_length=1)]
    owner: Fields = ()
    ownerless_binds_everyone: bool = False
    worker_variables: Annotated[tuple[str, ...], Field(min_length=1)]
    root_variable: str
    argument: str | None = None
    own_session: Annotated[str, placeholders("team"), Field(pattern=r".\{team\}")] | None = None
    session_prefixes: tuple[
        Annotated[str, Field(min_length=4)], ...
    ] = ()  # a short one would fit the user's own
    socket: Fields = ()
    server_pid: Fields = ()
    owns_session: Fields = ()
    pane_tag: tuple[str, str] | None = None
    launch_records: Inside | None = None
    request: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    worktrees: tuple[Inside, ...] = ()
    remnants: tuple[Inside, ...] = ()
    backup: Backup | None = None
    bridge: Bridge | None = None
    overlay: Overlay | None = None


class NativeTeams(Table):
    """Teams that the client runs, which only their lead can ask to stop."""

    configs: str
    tasks: str
    implicit_name: str
    members: Fields
    size: Fields
    lead_names: tuple[str, ...]
    answer_wait: int
    second_wait: int


class Teams(Table):
    name: Fields = ("team_name",)
    tmux: TmuxTeams | None = None
    native: NativeTeams | None = None
