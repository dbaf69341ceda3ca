"""A host's modes: how each one ends, and which others it takes along."""

from typing import Annotated, Literal

from omx.adapter.base import Fields, Inside, Name, Table, Values, placeholders


class Claims(Table):
    """A mode that holds every session while a marker exists, and hands out tasks from SQLite."""

    marker: Inside
    summary: Inside
    database: Inside
    tasks_table: str
    run_table: str

    @property
    def database_files(self) -> list[str]:
        return [f"{self.database}{ending}" for ending in ("", "-wal", "-shm")]


class Workbench(Table):
    """A mode whose runs each have a folder of their own in the root, and git worktrees."""

    folders: tuple[Inside, ...]
    topic: Fields
    status_file: Inside
    running: Values
    stopped: Values
    scratch: tuple[Inside, ...] = ()
    worktrees: Inside | None = None


class Entries(Table):
    """A file that lists what runs in each session, and is removed once its last entry has ended."""

    field: str
    name: str
    set: Values


class Stages(Table):
    """A list of stages, of which the report names the unfinished."""

    field: str
    finished: tuple[str, ...]
    position: str


class Exemption(Table):
    """Runs that only the host can close."""

    match: Values
    message: str


class Mode(Table):
    name: Name
    treatment: Literal["pause", "terminalize", "mark", "remove"]
    aliases: tuple[Name, ...] = ()
    order: Literal["first", "listed", "last"] = "listed"
    message: Annotated[str, placeholders("mode", "phase")] = "{mode} cancelled."
    details: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    preserved: tuple[str, ...] = ()
    set: Values = {}  # noqa: RUF012 (pydantic copies defaults)
    drop: tuple[str, ...] = ()
    side_files: tuple[Inside, ...] = ()
    even_inactive: bool = False
    audit: bool = False
    binds_everyone: bool = False
    resume: Values | None = None
    team: Literal["native", "tmux"] | None = None
    integrity: Literal["staged-workflow"] | None = None
    exemption: Exemption | None = None
    stages: Stages | None = None
    claims: Claims | None = None
    workbench: Workbench | None = None
    entries: Entries | None = None

    @property
    def rank(self) -> int:
        return ("first", "listed", "last").index(self.order)


class Link(Table):
    """Ending `parent` ends `child` after it, if either states the link and neither denies it."""

    parent: Name
    child: Name
    parent_flag: str | None = None
    child_flag: str | None = None
    parent_names: str | None = None
    implied: bool = False
    implied_by: Fields = ()
    through: Name | None = None
    mutual: bool = False
    refuse_alone: str | None = None
    set: Values = {}  # noqa: RUF012
