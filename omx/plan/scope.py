"""Whose modes a request is about. This is the one place that decides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.observe.teams import Team, team_name
from omx.plan.request import Caller, Request


@dataclass(frozen=True)
class Scope:
    kind: Literal["session", "team", "ownerless", "workspace"]
    name: str | None = None  # of the session or the team
    how: Literal["known", "inferred", "freshest", "chosen", "default"] = "known"

    @property
    def session(self) -> str | None:
        return self.name if self.kind == "session" else None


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
        return Scope("ownerless", how="default")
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
            elif team.is_recorded and not team.problem and not _binds_caller(snapshot, team):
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
    if caller.is_worker:
        return []
    if scope.kind == "workspace":
        return snapshot.teams
    ownerless = {
        team_name(snapshot.adapter, each) for each in snapshot.records if each.active and not each.owner
    }

    def is_in(team: Team) -> bool:
        if scope.kind == "team" and (team.name == scope.name or scope.how == "known"):
            return team.name == scope.name
        if team.owners:
            return scope.session in team.owners
        if scope.kind == "ownerless" and team.name in ownerless:
            return True
        return not team.problem and _binds_caller(snapshot, team)  # an unreadable one may be anybody's

    return [team for team in snapshot.teams if is_in(team)]


def records_in(snapshot: Snapshot, scope: Scope, teams: Sequence[Team]) -> list[Record]:
    """`teams` are those in the scope. A team's ownerless mode record goes with it."""
    if scope.kind == "workspace":
        return snapshot.records
    names = {team.name for team in teams}

    def is_in(record: Record) -> bool:
        named = team_name(snapshot.adapter, record)
        if scope.kind == "team" and (named == scope.name or scope.how == "known"):
            return named == scope.name
        if record.owner:
            return record.owner == scope.session
        return scope.kind == "ownerless" or named in names or bool(record.mode and record.mode.binds_everyone)

    return [record for record in snapshot.records if is_in(record)]


def _binds_caller(snapshot: Snapshot, team: Team) -> bool:
    layout = snapshot.adapter.teams.tmux
    return bool(layout and layout.ownerless_binds_everyone) or team.key in snapshot.led_by_caller
