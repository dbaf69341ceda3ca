"""Whose modes a request is about. This is the one place that decides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.observe.teams.config import Team, team_name
from omx.plan.request import Caller, Request


@dataclass(frozen=True)
class Scope:
    kind: Literal["session", "team", "ownerless", "workspace", "nothing"]
    name: str | None = None  # of the session or the team
    how: Literal["known", "inferred", "freshest", "chosen", "default"] = "known"

    @property
    def session(self) -> str | None:
        return self.name if self.kind == "session" else None

    @property
    def is_one_team(self) -> bool:
        """Whether it was asked for by name, and so is that team and nothing else."""
        return self.kind == "team" and self.how == "known"


class Candidate(NamedTuple):
    """A session, or a team without one, that the caller may mean."""

    kind: Literal["session", "team"]
    name: str
    found: tuple[tuple[Snapshot, Record | Team], ...]

    @property
    def is_stale(self) -> bool:
        return all(snapshot.is_stale(item) for snapshot, item in self.found)


def stated_scope(request: Request, caller: Caller) -> Scope | None:
    """The scope that the flags and the caller's environment settle, if they do."""
    if request.team is not None:
        return Scope("team", request.team)
    if request.all:
        return Scope("workspace")
    if request.ownerless:
        return Scope("ownerless")
    if caller.session:
        return Scope("session", caller.session)
    if caller.is_worker:
        return Scope("nothing")
    return Scope("workspace") if request.force else None


def candidates(snapshots: Sequence[Snapshot]) -> list[Candidate]:
    pooled: dict[tuple[Literal["session", "team"], str], list[tuple[Snapshot, Record | Team]]] = {}
    for snapshot in snapshots:
        for record in snapshot.records:
            if record.active and record.owner:
                pooled.setdefault(("session", record.owner), []).append((snapshot, record))
        for team in snapshot.teams:
            if team.owners:
                pooled.setdefault(("session", team.owners[0]), []).append((snapshot, team))
            elif team.is_recorded and not team.read_error and not _binds_caller(snapshot, team):
                pooled.setdefault(("team", team.name), []).append((snapshot, team))
    return [Candidate(kind, name, tuple(found)) for (kind, name), found in pooled.items()]


def sessions_with(snapshots: Sequence[Snapshot], modes: Sequence[str]) -> list[Candidate]:
    """The sessions that have any record of these modes or, if none is named, a paused one."""
    found = [
        (snapshot, record)
        for snapshot in snapshots
        for record in snapshot.records
        if (
            any(snapshot.adapter.mode_named.get(name) is record.mode for name in modes)
            if modes
            else record.paused
        )
    ]
    return by_session(found)


def by_session(found: Sequence[tuple[Snapshot, Record]]) -> list[Candidate]:
    sessions: dict[str, list[tuple[Snapshot, Record]]] = {}
    for snapshot, record in found:
        if record.owner:
            sessions.setdefault(record.owner, []).append((snapshot, record))
    return [Candidate("session", name, tuple(records)) for name, records in sessions.items()]


def infer_scope(choices: Sequence[Candidate]) -> Scope | None:
    """The only candidate, or the only one that is not stale. None means that someone has to choose."""
    if not choices:
        return Scope("ownerless", how="default")
    if len(choices) == 1:
        return Scope(choices[0].kind, choices[0].name, "inferred")
    fresh = [choice for choice in choices if not choice.is_stale]
    return Scope(fresh[0].kind, fresh[0].name, "freshest") if len(fresh) == 1 else None


def teams_in(snapshot: Snapshot, scope: Scope, caller: Caller) -> list[Team]:
    if caller.is_worker or scope.kind == "nothing":
        return []
    if scope.kind == "workspace":
        return snapshot.teams
    named = [team for team in snapshot.teams if scope.kind == "team" and team.name == scope.name]
    if scope.is_one_team:  # two roots can each have a team of that name
        return [team for team in named if caller.session in team.owners] or named
    stated = _teams_of_ownerless_records(snapshot) if scope.kind == "ownerless" else set()

    def is_in(team: Team) -> bool:
        if team.owners:
            return scope.session in team.owners
        # An unreadable team may be anybody's.
        return team in named or team.name in stated or (not team.read_error and _binds_caller(snapshot, team))

    return [team for team in snapshot.teams if is_in(team)]


def records_in(snapshot: Snapshot, scope: Scope, teams: Sequence[Team]) -> list[Record]:
    """`teams` are those in the scope. A team's ownerless mode record goes with it."""
    adapter, keys = snapshot.adapter, {team.key for team in teams}
    if scope.kind in ("workspace", "nothing"):
        return snapshot.records if scope.kind == "workspace" else []
    if scope.is_one_team:
        others = {team.key for team in snapshot.teams} - keys
        naming = (record for record in snapshot.records if team_name(adapter, record) == scope.name)
        return [record for record in naming if (record.root.state, scope.name) not in others]
    # An ownerless team that was inferred stands for the ownerless state that it is part of.
    takes_ownerless = scope.kind == "ownerless" or (
        scope.kind == "team" and scope.name in _teams_of_ownerless_records(snapshot)
    )

    def is_in(record: Record) -> bool:
        if record.owner:
            return record.owner == scope.session
        binds_everyone = record.mode is not None and record.mode.binds_everyone
        return takes_ownerless or binds_everyone or (record.root.state, team_name(adapter, record)) in keys

    return [record for record in snapshot.records if is_in(record)]


def concerned(snapshots: Sequence[Snapshot], session: str) -> list[bool]:
    """For each host, whether a session id can be one of its own: it has its state, or shares its client."""
    knowing = [
        snapshot.adapter
        for snapshot in snapshots
        if (name := snapshot.aliases.get(session, session))
        and (
            any(each.owner == name for each in snapshot.records)
            or any(name in each.owners for each in snapshot.teams)
        )
    ]
    return [
        not knowing or each.adapter in knowing or any(map(each.adapter.shares_client_with, knowing))
        for each in snapshots
    ]


def _teams_of_ownerless_records(snapshot: Snapshot) -> set[str | None]:
    return {team_name(snapshot.adapter, each) for each in snapshot.records if each.active and not each.owner}


def _binds_caller(snapshot: Snapshot, team: Team) -> bool:
    layout = snapshot.adapter.teams.tmux
    return bool(layout and layout.ownerless_binds_everyone) or team.key in snapshot.led_by_caller
