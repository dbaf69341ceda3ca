"""Workers and tmux sessions whose team no longer has a record."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omx.observe.teams.config import Team, TeamKey
from omx.observe.teams.processes import Claim, Evidence
from omx.observe.teams.sessions import kill_command, session_names, sessions_of
from omx.observe.teams.workers import Crew, Worker, make_worker
from omx.system import files
from omx.system.processes import Process
from omx.system.tmux import Pane
from omx.text import shorten


class Orphan(NamedTuple):
    team: str
    worker: Worker

    @property
    def pid(self) -> int:
        return self.worker.heads[0].pid


class Stray(NamedTuple):
    """A tmux session that is named like a team's, though no record gives it."""

    pane: Pane
    crew: Crew | None  # None unless it is shown to work in this workspace
    namesakes: frozenset[TeamKey]  # the recorded teams that it may yet belong to, going by its name

    @property
    def remark(self) -> str:
        state = "has no team's record" if self.crew else "is not shown to work in this project"
        return f"tmux session {self.pane.session} {state}. To end it: {kill_command(self.pane)}"


class Leftovers(NamedTuple):
    orphans: tuple[Orphan, ...] = ()
    strays: tuple[Stray, ...] = ()


def find_leftovers(evidence: Evidence, teams: Sequence[Team], crews: Sequence[Crew]) -> Leftovers:
    """`teams` has every recorded team in the roots, other projects' too."""
    taken = {each for crew in crews for worker in crew.workers for each in worker.family}
    return Leftovers(tuple(_orphans(evidence, teams, taken)), tuple(_strays(evidence, teams, taken)))


def _orphans(evidence: Evidence, teams: Sequence[Team], taken: set[Process]) -> Iterator[Orphan]:
    def is_recorded(claim: Claim) -> bool:
        if claim.by_argument:  # which says nothing of the host or the root
            return any(team.name == claim.team for team in (*teams, *evidence.neighbours.teams))
        return any((team.root, team.name) == (claim.root, claim.team) for team in teams)

    found: dict[tuple[str, str], list[Process]] = defaultdict(list)
    for pid, claim in evidence.claims.items():
        process = evidence.table.by_pid[pid]
        if process not in taken and _is_here(evidence, process, claim) and not is_recorded(claim):
            found[claim.team, claim.worker or f"process {pid}"].append(process)
    for (team, name), own in found.items():
        yield Orphan(shorten(team, 64), make_worker(evidence, shorten(name, 64), own))


def _is_here(evidence: Evidence, process: Process, claim: Claim) -> bool:
    """Whether a process works for this workspace, even if its root has since been deleted."""
    host_roots = evidence.host_roots
    if claim.root and claim.root.shared_with == "none":
        return True
    if claim.root is None and (named := process.env.get(evidence.layout.root_variable)):
        return not os.path.exists(named) and host_roots.project.holds(files.absolute(named))
    return host_roots.project.holds(process.cwd)


def _strays(evidence: Evidence, teams: Sequence[Team], taken: set[Process]) -> Iterator[Stray]:
    prefixes = evidence.layout.session_prefixes
    for panes in sessions_of(pane for pane in evidence.panes if pane.session.startswith(prefixes)):
        name, recorded = panes[0].session, (*teams, *evidence.neighbours.teams)
        if any(name in (*session_names(evidence.layout, team), team.tmux_session) for team in recorded):
            continue
        if any(each in taken for pane in panes for each in evidence.inside(pane)):
            continue
        alike = (
            team for team in recorded for each in prefixes if f"{name}-".startswith(f"{each}{team.name}-")
        )
        workers = (make_worker(evidence, pane.id, evidence.inside(pane), pane) for pane in panes)
        crew = Crew(tuple(workers), panes[0]) if all(_works_here(evidence, pane) for pane in panes) else None
        yield Stray(panes[0], crew, frozenset(team.key for team in alike))


def _works_here(evidence: Evidence, pane: Pane) -> bool:
    inside = evidence.inside(pane)
    if not inside or evidence.is_shown_twice(pane) or evidence.is_untouchable(pane):
        return False
    if claiming := [each for each in inside if each.pid in evidence.claims]:
        return all(_is_here(evidence, each, evidence.claims[each.pid]) for each in claiming)
    if named := inside[0].env.get(evidence.layout.root_variable):
        root = evidence.root_holding(named)
        return root is not None and root.shared_with == "none"
    return evidence.host_roots.contains(inside[0].cwd)
