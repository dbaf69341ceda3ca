"""Lists the sessions that a caller may mean, and infers the one that is meant where that is safe."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.observe.teams.config import Team
from omx.plan.scope import Scope, binds_caller

Kind = Literal["session", "team"]


class HostLoop(NamedTuple):
    """Pairs a record or a team with the snapshot that it is from."""

    snapshot: Snapshot
    item: Record | Team


class Candidate(NamedTuple):
    """Describes a session, or a team without one, that the caller may mean."""

    kind: Kind
    name: str
    loops: list[HostLoop]

    @property
    def is_stale(self) -> bool:
        return all(snapshot.is_stale(item) for snapshot, item in self.loops)

    @property
    def has_other_owner(self) -> bool:
        """Say whether it belongs to a living client that the caller does not run in."""
        for snapshot, _ in self.loops:
            owner = snapshot.owners.get(self.name)
            if self.kind == "session" and owner and not owner.is_around_caller:
                return True
        return False


def active_candidates(snapshots: Sequence[Snapshot], modes: Sequence[str] = ()) -> list[Candidate]:
    """List who has an active mode or a team. If `modes` are named, only those count."""
    loops = []
    for snapshot in snapshots:
        named = snapshot.adapter.modes_called(modes)
        for record in snapshot.records:
            if record.active and (not modes or record.mode in named):
                loops.append(HostLoop(snapshot, record))
        if not modes or any(mode.team == "tmux" for mode in named):
            loops += [HostLoop(snapshot, team) for team in snapshot.teams]
    return group_by_session(loops)


def ended_candidates(snapshots: Sequence[Snapshot], modes: Sequence[str]) -> list[Candidate]:
    """List the sessions that have any record of these modes or, if none is named, a paused one."""
    loops = []
    for snapshot in snapshots:
        named = snapshot.adapter.modes_called(modes)
        for record in snapshot.records:
            if record.mode in named or (not modes and record.paused):
                loops.append(HostLoop(snapshot, record))
    return group_by_session(loops)


def group_by_session(loops: Iterable[HostLoop]) -> list[Candidate]:
    """Pool the loops of all hosts by their session. What binds every session is nobody's, and is left out."""
    candidates: dict[tuple[Kind, str], Candidate] = {}
    for loop in loops:
        if key := _candidate_key(loop):
            candidates.setdefault(key, Candidate(*key, [])).loops.append(loop)
    return list(candidates.values())


def infer_scope(candidates: Sequence[Candidate]) -> Scope | None:
    """Pick the only candidate, or the only one that is not stale. None means that the user has to choose."""
    if not candidates:
        return Scope("ownerless", how="default")
    if len(candidates) == 1:
        return Scope(candidates[0].kind, candidates[0].name, "inferred")
    fresh = [candidate for candidate in candidates if not candidate.is_stale]
    if len(fresh) == 1:
        return Scope(fresh[0].kind, fresh[0].name, "freshest")
    return None


def _candidate_key(loop: HostLoop) -> tuple[Kind, str] | None:
    snapshot, item = loop
    if isinstance(item, Record):
        return ("session", item.owner) if item.owner else None
    if item.owners:
        return "session", item.owners[0]
    if item.is_recorded and not item.read_error and not binds_caller(snapshot, item):
        return "team", item.name
    return None
