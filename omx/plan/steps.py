"""A plan is a list of tasks, and a task is a few steps from this closed set."""

from pathlib import Path
from typing import NamedTuple

from omx.adapter.base import Values
from omx.adapter.modes import Claims, Entries
from omx.observe.records import Record
from omx.observe.roots import Root
from omx.observe.teams.config import Team
from omx.observe.teams.workers import Workers


class Edit(NamedTuple):
    """Keys to set and to drop. `{now}` in a value stands for the time of the write."""

    set: Values
    drop: tuple[str, ...] = ()


class EndRecord(NamedTuple):
    """Edit a record, or remove it, if it is still the run that was planned for. Its side files go first."""

    record: Record
    edit: Edit | None
    side_files: tuple[Path, ...] = ()
    strict: bool = False  # a changed run is a failure, and not just somebody else's business


class EndEntries(NamedTuple):
    """End one session's entries in a record that several share: those of `names`, or else all."""

    record: Record
    entries: Entries
    names: frozenset[str] | None
    ids: frozenset[str | None]  # every id that an entry of this session may carry


class Patch(NamedTuple):
    root: Root
    path: Path
    edit: Edit


class Write(NamedTuple):
    root: Root
    path: Path
    content: bytes


class Preserve(NamedTuple):
    """Copy a file to where it outlives the journal."""

    root: Root
    path: Path
    source: Path


class Remove(NamedTuple):
    root: Root
    path: Path
    only_if_empty: bool = False


class StopWorkers(NamedTuple):
    workers: Workers
    grace: float = 0
    notice: str = ""  # typed into each worker's pane, if there is a grace period
    interrupt: bool = True
    requests: tuple[Write, ...] = ()
    withdrawn: tuple[Remove, ...] = ()  # requests that would stop the next worker of the same name


class ReleaseClaims(NamedTuple):
    root: Root
    claims: Claims


class StripOverlay(NamedTuple):
    root: Root
    name: Path
    path: Path  # differs from `name` if that is a symbolic link
    markers: tuple[tuple[str, str], ...]


class RemoveWorktree(NamedTuple):
    checkout: Path
    path: Path


class Refuse(NamedTuple):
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


class NativeOutcome(NamedTuple):
    """What is known about a native team's members. omx itself sends them nothing."""

    name: str
    members: tuple[str, ...]
    signaled: tuple[str, ...]
    responded: tuple[str, ...]
    unresponsive: tuple[str, ...]
    cleanup: str | None


class Task(NamedTuple):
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
    can_resume: bool = False
    manual: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    natives: tuple[NativeOutcome, ...] = ()
    is_linked: bool = False  # whether its mode ends because another does

    @property
    def host(self) -> str:
        return self.key[0]

    @property
    def session(self) -> str | None:
        return self.key[1]

    @property
    def subject(self) -> str:
        return self.key[2]
