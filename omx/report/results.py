"""What a cancel reports. `to_dict` gives the document that `--json` prints."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal


@dataclass
class Document:
    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Action:
    host: str
    session: str | None
    mode: str | None
    status: Literal["done", "failed", "left"]
    message: str | None  # None for a file that was only tidied away
    reason: str
    details: list[str]
    notes: list[str]
    paths: list[str]


@dataclass
class KeptWorktree:
    path: str
    unsaved: list[str] | None  # None if git cannot say


@dataclass
class TeamReport:
    host: str
    name: str
    kind: Literal["tmux", "native"]
    signaled: list[str]
    state_cleared: bool
    graceful_exits: list[str] = field(default_factory=list)
    force_killed: list[str] = field(default_factory=list)
    tmux_session_destroyed: bool = False
    worktrees: list[KeptWorktree] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    responded: list[str] = field(default_factory=list)
    unresponsive: list[str] = field(default_factory=list)
    manual_cleanup: bool = False


@dataclass
class Active:
    """Something that the host would carry on with."""

    host: str
    session: str | None
    what: str
    file: str | None
    command: str


@dataclass
class Choice:
    session: str | None
    team: str | None
    hosts: list[str]
    modes: list[str]
    age_seconds: int
    stale: bool
    task: str | None
    command: str


@dataclass
class Report(Document):
    cancelled: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    dependencies_cleared: bool = True
    legacy_cleanup_run: bool = False
    manual_steps_required: bool = False
    summary: str = ""
    format: int = 1
    exit_code: int = 0
    dry_run: bool = False
    host: str | None = None  # None unless it is exactly one
    hosts: dict[str, str] = field(default_factory=dict)  # name: title
    scope: Literal["session", "team", "ownerless", "workspace", "nothing"] | None = None
    session: str | None = None
    team: str | None = None
    session_source: Literal["known", "inferred", "chosen"] | None = None
    heading: str = ""
    roots: list[str] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    teams: list[TeamReport] = field(default_factory=list)
    still_active: list[Active] = field(default_factory=list)
    manual_steps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    closing: list[str] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    operation: str | None = None
    undo_command: str | None = None
