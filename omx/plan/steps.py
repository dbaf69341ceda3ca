"""A plan is a list of tasks, and a task is a few steps from this closed set."""

from dataclasses import dataclass
from pathlib import Path

from omx.adapter.base import Values
from omx.adapter.modes import Claims, Entries
from omx.observe.crews import Crew
from omx.observe.records import Record
from omx.observe.roots import Root
from omx.observe.teams import Team


@dataclass(frozen=True)
class Edit:
    """Keys to set and to drop. `{now}` in a value stands for the time of the write."""

    set: Values
    drop: tuple[str, ...] = ()


@dataclass(frozen=True)
class EndRecord:
    """Edit a record, or remove it, if it is still the run that was planned for. Its side files go first."""

    record: Record
    edit: Edit | None
    side_files: tuple[Path, ...] = ()
    strict: bool = False  # a changed run is a failure, and not just somebody else's business


@dataclass(frozen=True)
class EndEntries:
    """End one session's entries in a record that several share: those of `names`, or else all."""

    record: Record
    entries: Entries
    names: frozenset[str] | None
    ids: frozenset[str | None]  # every id that an entry of this session may carry


@dataclass(frozen=True)
class Patch:
    root: Root
    path: Path
    edit: Edit


@dataclass(frozen=True)
class Write:
    root: Root
    path: Path
    content: bytes


@dataclass(frozen=True)
class Preserve:
    """Copy a file to where it outlives the journal."""

    root: Root
    path: Path
    source: Path


@dataclass(frozen=True)
class Remove:
    root: Root
    path: Path
    only_if_empty: bool = False


@dataclass(frozen=True)
class StopWorkers:
    crew: Crew
    grace: float = 0
    interrupt: bool = True
    requests: tuple[Write, ...] = ()
    withdrawn: tuple[Remove, ...] = ()  # requests that would stop the next worker of the same name


@dataclass(frozen=True)
class ReleaseClaims:
    root: Root
    claims: Claims


@dataclass(frozen=True)
class StripOverlay:
    root: Root
    name: Path
    path: Path  # differs from `name` if that is a symbolic link
    markers: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class RemoveWorktree:
    checkout: Path
    path: Path


@dataclass(frozen=True)
class Refuse:
    why: str


Step = (
    EndRecord
    | EndEntries
    | Patch
    | Write
    | Preserve
    | Remove
    | StopWorkers
    | ReleaseClaims
    | StripOverlay
    | RemoveWorktree
    | Refuse
)
Key = tuple[str, str | None, str]  # host, session, subject


@dataclass(frozen=True)
class NativeOutcome:
    """What is known about a native team's members. omx itself sends them nothing."""

    name: str
    members: tuple[str, ...]
    signaled: tuple[str, ...]
    responded: tuple[str, ...]
    unresponsive: tuple[str, ...]
    cleanup: str | None


@dataclass(frozen=True)
class Task:
    """Steps that run in order, and only once the tasks in `needs` have succeeded."""

    key: Key
    reason: str
    steps: tuple[Step, ...]
    needs: tuple[Key, ...] = ()
    goes_first: bool = False
    mode: str | None = None
    team: Team | None = None
    # How undo treats its changes. Those of a team stay once its workers were ended; a host's
    # bookkeeping is skipped, and does not block an undo, if the host has written it again.
    of_team: str | None = None
    is_bookkeeping: bool = False
    is_signal: bool = False
    # What the report says once it is done.
    message: str | None = None
    details: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    manual: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    natives: tuple[NativeOutcome, ...] = ()
