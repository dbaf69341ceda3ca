"""The runs that a cancel is to end.

They are picked once, from the first snapshot. Every later round, and a rerun after a crash, plans for
these same runs, so a run that starts meanwhile is never ended by mistake.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from omx.adapter.base import Values
from omx.adapter.host import Adapter
from omx.adapter.modes import Link
from omx.observe.records import Record
from omx.observe.snapshot import Snapshot, TeamRun
from omx.plan.links import SessionMode, in_order, links_between, with_linked
from omx.plan.request import Caller, Commands, Request
from omx.plan.scope import Scope, records_in, teams_in


@dataclass(frozen=True)
class Run:
    path: Path
    owner: str | None
    id: str | None

    @classmethod
    def of(cls, record: Record) -> "Run":
        return cls(record.path, record.owner, record.run)


@dataclass(frozen=True)
class Target:
    """One mode of one session."""

    owner: str | None
    name: str
    reason: str
    runs: tuple[Run, ...]
    teams: tuple[TeamRun, ...] = ()
    after: tuple[str, ...] = ()
    stamp: Values = field(default_factory=dict)
    refusal: str | None = None


@dataclass(frozen=True)
class Selection:
    host: str
    scope: Scope
    targets: tuple[Target, ...]

    @property
    def teams(self) -> list[TeamRun]:
        return [team for target in self.targets for team in target.teams]

    @property
    def runs(self) -> set[object]:
        records = (run for target in self.targets for run in target.runs)
        return {*records, *((team.key, team.id) for team in self.teams)}

    def joined(self, later: "Selection", adapter: Adapter) -> "Selection":
        """This intent, which was interrupted, with what the same request means now."""
        targets = {(target.owner, target.name): target for target in self.targets}
        for new in later.targets:
            old = targets.get((new.owner, new.name), new)
            teams = {team.key: team for team in new.teams}
            for team in old.teams:
                if teams.setdefault(team.key, team).id == team.id:
                    known = dict.fromkeys([*team.processes, *teams[team.key].processes])
                    teams[team.key] = replace(team, processes=tuple(known))
            runs = tuple(dict.fromkeys([*old.runs, *new.runs]))
            targets[new.owner, new.name] = replace(
                old, runs=runs, teams=tuple(teams.values()), refusal=new.refusal
            )
        last = {mode.name for mode in adapter.modes if mode.order == "last"}
        return replace(self, targets=tuple(sorted(targets.values(), key=lambda each: each.name in last)))


def select(
    snapshot: Snapshot, scope: Scope, request: Request, caller: Caller, commands: Commands
) -> Selection:
    adapter = snapshot.adapter
    teams = teams_in(snapshot, scope, caller)
    sessions: dict[str | None, dict[str, SessionMode]] = defaultdict(lambda: defaultdict(SessionMode))
    is_wide = scope.kind == "workspace"
    for record in records_in(snapshot, scope, teams):
        sessions[record.owner if is_wide else scope.session][record.name].records.append(record)
    for team in teams:
        owner = next(iter(team.owners), None) if is_wide else scope.session
        sessions[owner][next(mode.name for mode in adapter.modes if mode.team == "tmux")].teams.append(team)
    picker = _Picker(snapshot, request, caller, commands)
    targets = (
        target for owner, session_modes in sessions.items() for target in picker.targets(owner, session_modes)
    )
    return Selection(adapter.name, scope, tuple(targets))


def is_due(record: Record, request: Request) -> bool:
    """Whether there is anything to do to a record that is asked for."""
    mode = record.mode
    if record.live or (mode and mode.even_inactive):
        return True
    return request.resets and not (mode and mode.audit)


def named_modes(adapter: Adapter, request: Request) -> set[str]:
    return {adapter.mode_named[name].name for name in request.modes if name in adapter.mode_named}


class _Picker(NamedTuple):
    snapshot: Snapshot
    request: Request
    caller: Caller
    commands: Commands

    def targets(self, owner: str | None, session_modes: Mapping[str, SessionMode]) -> Iterator[Target]:
        adapter, request = self.snapshot.adapter, self.request
        named = named_modes(adapter, request) if request.modes else set(session_modes)
        links = [] if request.clear else links_between(adapter, session_modes)
        due = {
            name: [each for each in held.records if is_due(each, request)]
            for name, held in session_modes.items()
        }
        wanted = {name for name in with_linked(named, links) if name in session_modes}
        wanted = {name for name in wanted if due[name] or session_modes[name].teams}
        first, last = ({mode.name for mode in adapter.modes if mode.order == at} for at in ("first", "last"))
        if wanted and not request.clear:
            wanted |= {name for name in last if due.get(name)}

        done: list[str] = []
        for name in in_order(adapter, wanted, links):
            inbound = [link for link in links if link.child == name]
            parents = {link.parent for link in inbound} | {link.through for link in inbound}
            yield Target(
                owner=owner,
                name=name,
                reason=self._reason(
                    name, name in named, [link.parent for link in inbound if link.parent in wanted]
                ),
                runs=tuple(map(Run.of, due[name])),
                teams=tuple(
                    TeamRun.of(team, self.snapshot.crews[team.key]) for team in session_modes[name].teams
                ),
                after=tuple(each for each in done if each in first or each in parents or name in last),
                stamp={
                    key: value for link in inbound if link.parent in wanted for key, value in link.set.items()
                },
                refusal=self._refusal(
                    owner, name, [link for link in inbound if link.parent not in wanted], session_modes
                ),
            )
            done.append(name)

    def _reason(self, name: str, is_named: bool, parents: list[str]) -> str:
        if parents:
            return f"linked to {' and '.join(parents)}"
        if is_named:
            return "named" if self.request.modes else "in the scope"
        return "goes with the other modes"

    def _refusal(
        self, owner: str | None, name: str, spared: list[Link], session_modes: Mapping[str, SessionMode]
    ) -> str | None:
        adapter = self.snapshot.adapter
        if self.caller.is_worker and name in adapter.mode_named and adapter.mode_named[name].team:
            return "A team's worker does not stop a team. Its leader can, and so can any other terminal."
        for link in spared:
            if link.refuse_alone and session_modes[link.parent].is_live and not self.request.resets:
                both = self.commands.cancel(adapter.name, owner, link.parent)
                return f"{link.refuse_alone} To cancel both: {both}"
        return None
