"""Lists the sessions that a caller may mean, and infers the one that is meant where that is safe."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from omx.observe.project_snapshot import ProjectSnapshot
from omx.observe.records import Record
from omx.observe.runners.runner import Runner
from omx.observe.sessions import ClientSession
from omx.observe.snapshot import Snapshot
from omx.observe.teams.config import Team
from omx.plan.halts import may_halt
from omx.plan.request import Request
from omx.plan.runners import may_stop, supervised_records
from omx.plan.scope import Scope, binds_caller

Kind = Literal["session", "team", "runner", "ownerless"]


class HostLoop(NamedTuple):
    """Pairs a record or a team with the snapshot that it is from."""

    snapshot: Snapshot
    item: Record | Team


class Candidate(NamedTuple):
    """Describes a session, or a team or a runner without one, that the caller may mean."""

    kind: Kind
    name: str
    loops: list[HostLoop]
    in_client: ClientSession | None = None  # the same session, as its client lists it
    runner: Runner | None = None  # what runs that session, or supervises its mode

    @property
    def is_gone(self) -> bool:
        if self.runner:
            return False
        if self.in_client:
            return not self.in_client.is_alive
        return all(self.name in snapshot.exited for snapshot, _ in self.loops)

    @property
    def is_stale(self) -> bool:
        if self.runner or (self.in_client and self.in_client.is_alive):
            return False
        return all(snapshot.is_stale(item) for snapshot, item in self.loops)

    @property
    def has_loop(self) -> bool:
        if self.runner and self.runner.is_loop:
            return True
        return bool(self.loops or (self.in_client and self.in_client.session.loops))

    @property
    def has_other_owner(self) -> bool:
        """Say whether it belongs to a living client that the caller does not run in."""
        if self.in_client and self.in_client.is_alive:
            return not self.in_client.is_callers
        if self.runner and not self.loops:
            return not self.runner.holds_caller
        for snapshot, _ in self.loops:
            owner = snapshot.owners.get(self.name)
            if self.kind == "session" and owner and not owner.is_around_caller:
                return True
        return False

    @property
    def rank(self) -> int:
        """Say how likely it is to be meant. The lowest rank is the likeliest."""
        if self.is_gone:
            return 4 if self.is_stale else 3
        if self.is_stale:
            return 2
        return 0 if self.has_loop else 1

    def scope_on(self, host: Snapshot, picked: Scope) -> Scope:
        """Say what this candidate is to one host. A live session is nothing to another client's hosts."""
        if self.kind == "runner":
            is_its_mode = any(loop.snapshot.adapter is host.adapter for loop in self.loops)
            return Scope("ownerless" if is_its_mode else "nothing", how="default")
        if self.in_client is None:
            return picked
        has_state = any(loop.snapshot.adapter is host.adapter for loop in self.loops)
        if not has_state and self.in_client.client.name not in host.clients:
            return Scope("nothing", how="default")
        return Scope("session", host.name_of(self.in_client.id), picked.how)


def cancel_candidates(
    snapshot: ProjectSnapshot, hosts: Sequence[Snapshot], request: Request
) -> list[Candidate]:
    """List who has an active mode or a team on these hosts, and each other session that would be halted."""
    candidates = active_candidates(hosts, request.modes)
    # State that names no session is a loop too, so a session that is only busy has to be able to run it.
    with_ownerless_loop = [
        host for host in hosts if any(record.active and not record.owner for record in host.records)
    ]
    for session in snapshot.sessions_here:
        place = place_of(session, candidates)
        if place is not None:
            candidates[place] = candidates[place]._replace(in_client=session)
            continue
        could_run_it = not with_ownerless_loop or any(
            session.client.name in host.clients for host in with_ownerless_loop
        )
        if may_halt(snapshot, request, session) and (
            session.session.loops or (session.may_be_busy and could_run_it)
        ):
            candidates.append(Candidate("session", session.id, [], session))
    for runner in snapshot.runners_here:
        if may_stop(snapshot, request, runner):
            add_runner(candidates, snapshot, runner)
    return candidates


def add_runner(candidates: list[Candidate], snapshot: ProjectSnapshot, runner: Runner) -> None:
    """Make a runner one candidate with the session that it runs, or whose mode it supervises."""
    supervised = []
    for host in snapshot.hosts:
        supervised += [HostLoop(host, record) for record in supervised_records(host, runner)]
    owners = {loop.item.owner for loop in supervised if isinstance(loop.item, Record)}
    own = [candidate for candidate in candidates if _belongs_to(candidate, runner, owners)]
    for candidate in own:
        candidates.remove(candidate)
    # A runner of several sessions at once is still one candidate, but for those that have modes.
    merged = [candidate for candidate in own if candidate.loops]
    if not merged and owners == {None}:
        merged = [Candidate("runner", str(runner.pid), supervised)]
    for candidate in merged or own[:1] or [Candidate("runner", str(runner.pid), [])]:
        candidates.append(candidate._replace(runner=runner))


def _belongs_to(candidate: Candidate, runner: Runner, supervised_sessions: set[str | None]) -> bool:
    if candidate.runner:
        return False
    if candidate.in_client and runner.runs(candidate.in_client.session.process):
        return True
    return supervised_sessions == {candidate.name}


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


def likeliest(candidates: Sequence[Candidate]) -> Candidate | None:
    """Pick the candidate that outranks all others. None means that the user has to choose."""
    best = min(candidate.rank for candidate in candidates)
    leaders = [candidate for candidate in candidates if candidate.rank == best]
    return leaders[0] if len(leaders) == 1 else None


def place_of(session: ClientSession, candidates: Sequence[Candidate]) -> int | None:
    for place, candidate in enumerate(candidates):
        if any(host.name_of(session.id) == candidate.name for host, _ in candidate.loops):
            return place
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
