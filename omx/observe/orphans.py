"""Workers and tmux sessions whose team no longer has a record."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from omx.adapter.schema import is_plain_name
from omx.observe.crews import Crew, Worker, kill_hint, make_worker, session_names
from omx.observe.evidence import Claim, Evidence
from omx.observe.roots import find_workspaces
from omx.observe.teams import Team, read_teams
from omx.system import files
from omx.system.processes import Process
from omx.system.tmux import Pane
from omx.text import fill, shorten


class Orphan(NamedTuple):
    team: str
    worker: Worker


class Leftovers(NamedTuple):
    orphans: tuple[Orphan, ...] = ()
    sessions: tuple[Crew, ...] = ()  # shown to work in this workspace
    doubts: tuple[str, ...] = ()  # the sessions that are not


def find_leftovers(evidence: Evidence, teams: Sequence[Team], crews: Sequence[Crew]) -> Leftovers:
    """`teams` has every recorded team in the roots, other projects' too."""
    others = _OtherRecords(evidence)
    recorded, names = {team.key for team in teams}, {team.name for team in teams}
    taken = {each for crew in crews for worker in crew.workers for each in worker.family}
    sessions, doubts = _stray_sessions(evidence, teams, taken, others)
    found: dict[tuple[str, str], list[Process]] = defaultdict(list)
    for pid, claim in evidence.claims.items():
        process = evidence.table.by_pid[pid]
        is_unrecorded = claim.root is None or (claim.root.state, claim.team) not in recorded
        if not is_unrecorded or process in taken or not _is_here(evidence, process, claim):
            continue
        if not (claim.by_argument and (claim.team in names or others.have(claim.team, process))):
            found[claim.team, claim.worker or f"process {pid}"].append(process)
    orphans = (
        Orphan(team, make_worker(evidence, shorten(name, 64), own)) for (team, name), own in found.items()
    )
    return Leftovers(tuple(orphans), tuple(sessions), tuple(doubts))


def _is_here(evidence: Evidence, process: Process, claim: Claim) -> bool:
    """Whether a process works for this workspace, even if its root has since been deleted."""
    workspace = evidence.workspace
    if claim.root and claim.root.tenants == "none":
        return True
    if claim.root is None and (named := process.env.get(evidence.layout.root_variable)):
        return not os.path.exists(named) and workspace.project.holds(files.absolute(named))
    return workspace.project.holds(process.cwd)


def _stray_sessions(
    evidence: Evidence, teams: Sequence[Team], taken: set[Process], others: "_OtherRecords"
) -> tuple[list[Crew], list[str]]:
    layout = evidence.layout
    spoken_for = {name for team in teams for name in (*session_names(evidence, team), team.tmux_session)}
    sessions: dict[tuple[Path, str], list[Pane]] = defaultdict(list)
    for pane in evidence.panes:
        if pane.session.startswith(layout.session_prefixes) and pane.session not in spoken_for:
            sessions[pane.socket, pane.session_id].append(pane)
    crews, doubts = [], []
    for panes in sessions.values():
        session = panes[0].session
        if others.have_session(session) or any(
            each in taken for pane in panes for each in evidence.inside(pane)
        ):
            continue
        if all(_works_here(evidence, pane) for pane in panes):
            workers = (make_worker(evidence, pane.id, evidence.inside(pane), pane) for pane in panes)
            crews.append(Crew(tuple(workers), panes[0]))
        else:
            doubts.append(
                f"tmux session {session} is not shown to work in this project. {kill_hint(panes[0])}"
            )
    return crews, doubts


def _works_here(evidence: Evidence, pane: Pane) -> bool:
    inside = evidence.inside(pane)
    is_shared = sum(other.identity == pane.identity for other in evidence.panes) > 1
    if not inside or is_shared or evidence.is_untouchable(pane):
        return False
    if claiming := [each for each in inside if each.pid in evidence.claims]:
        return all(_is_here(evidence, each, evidence.claims[each.pid]) for each in claiming)
    if named := inside[0].env.get(evidence.layout.root_variable):
        root = evidence.root_holding(named)
        return root is not None and root.tenants == "none"
    return bool(evidence.workspace.root_at(inside[0].cwd)) or evidence.workspace.project.holds(inside[0].cwd)


class _OtherRecords:
    """The teams that other hosts and the clients have recorded. Their workers look just like ours."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence

    def have(self, team: str, process: Process) -> bool:
        site = self.evidence.site
        env = {**site.env, **process.environment()}
        for adapter in site.catalog.all:
            tmux, native = adapter.teams.tmux, adapter.teams.native
            if tmux and any(env.get(name) for name in tmux.worker_variables):
                return True
            folders = [files.expand(native.configs, each) for each in (site.env, env)] if native else []
            if is_plain_name(team) and any(os.path.isdir(folder / team) for folder in folders):
                return True
        return any(team == name for name, _ in self._recorded)

    def have_session(self, session: str) -> bool:
        return any(session in sessions for _, sessions in self._recorded)

    @cached_property
    def _recorded(self) -> list[tuple[str, tuple[str | None, ...]]]:
        """Each team's name, and the names that its tmux session may have."""
        site, this = self.evidence.site, self.evidence.workspace.adapter
        adapters = [each for each in site.catalog.all if each.teams.tmux and each.name != this.name]
        return [
            (team.name, (fill(layout.own_session, {"team": team.name}), team.tmux_session))
            for workspace in find_workspaces(site, adapters)
            if (layout := workspace.adapter.teams.tmux)
            for root in workspace.roots
            for team in read_teams(site, workspace.adapter, layout, root, (), {})
        ]
