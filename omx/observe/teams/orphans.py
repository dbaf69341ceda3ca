"""Finds workers and tmux sessions whose team no longer has a record."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from omx.observe.teams import proof
from omx.observe.teams.config import Team, TeamKey
from omx.observe.teams.live import Label, LiveView, by_session
from omx.observe.teams.tmux_sessions import session_names
from omx.observe.teams.workers import Worker, Workers, make_worker
from omx.system import files, tmux
from omx.system.processes import Process
from omx.system.tmux import Pane
from omx.text import shorten


class Orphan(NamedTuple):
    team: str
    worker: Worker

    @property
    def pid(self) -> int:
        return self.worker.main[0].pid


class UnrecordedSession(NamedTuple):
    """Describes a tmux session that is named like a team's, though no record gives it."""

    pane: Pane
    workers: Workers | None  # None unless every pane is proven to be a worker of this project
    namesakes: frozenset[TeamKey]  # the recorded teams that it may yet belong to, going by its name

    @property
    def kill_command(self) -> str:
        return tmux.kill_session_command(self.pane)

    @property
    def remark(self) -> str:
        facts = "has no team's record"
        if self.workers is None:
            facts += ", and not all of its panes are proven workers of this project"
        return f"tmux session {self.pane.session} {facts}. To end it: {self.kill_command}"


class Leftovers(NamedTuple):
    orphans: tuple[Orphan, ...] = ()
    sessions: tuple[UnrecordedSession, ...] = ()


def find_leftovers(live: LiveView, teams: Sequence[Team], taken: set[Process]) -> Leftovers:
    """Find the orphans, and the tmux sessions that no team has recorded.

    `teams` has every team in the roots, other projects' too, and `taken` has their workers' processes.
    """
    orphaned = {}
    for process, label in live.labels.items():
        if process not in taken and _works_here(live, process, label) and not _has_record(live, teams, label):
            orphaned[process] = label

    by_worker: dict[tuple[str, str], list[Process]] = defaultdict(list)
    for process, label in orphaned.items():
        by_worker[label.team, label.worker or f"process {process.pid}"].append(process)
    orphans = []
    for (team, name), found in by_worker.items():
        orphans.append(Orphan(shorten(team, 64), make_worker(live, shorten(name, 64), found)))
    return Leftovers(tuple(orphans), tuple(_unrecorded_sessions(live, teams, taken, set(orphaned))))


def _has_record(live: LiveView, teams: Sequence[Team], label: Label) -> bool:
    if label.is_argument:  # An argument names neither the host nor the root.
        return any(team.name == label.team for team in (*teams, *live.other_hosts.teams))
    return any(map(label.is_for, teams))


def _works_here(live: LiveView, process: Process, label: Label) -> bool:
    """True if a process works for this project, even if its root has since been deleted."""
    if label.root and label.root.shared_with == "none":
        return True
    if label.root is None and (named := process.env.get(live.layout.root_variable)):
        return not os.path.exists(named) and live.host_roots.owns(files.absolute(named))
    return live.host_roots.owns(process.cwd)


def _unrecorded_sessions(
    live: LiveView, teams: Sequence[Team], taken: set[Process], orphaned: set[Process]
) -> list[UnrecordedSession]:
    prefixes = live.layout.session_prefixes
    sessions = []
    for panes in by_session(pane for pane in live.panes if pane.session.startswith(prefixes)):
        name, recorded = panes[0].session, [*teams, *live.other_hosts.teams]
        if any(name == team.tmux_session or name in session_names(team) for team in recorded):
            continue
        if any(taken.intersection(live.inside(pane)) for pane in panes):
            continue
        workers = None
        if all(_is_an_orphans_pane(live, pane, teams, orphaned) for pane in panes):
            found = [make_worker(live, pane.id, live.inside(pane), pane) for pane in panes]
            workers = Workers(tuple(found), session=panes[0])
        sessions.append(UnrecordedSession(panes[0], workers, _namesakes(name, prefixes, recorded)))
    return sessions


def _is_an_orphans_pane(live: LiveView, pane: Pane, teams: Sequence[Team], orphaned: set[Process]) -> bool:
    if live.is_shown_twice(pane) or live.is_protected(pane):
        return False
    labelled = [process for process in live.inside(pane) if process in live.labels]
    if labelled:
        is_theirs = labelled[0].pid == pane.pid or proof.runs_nothing_else(live, pane, labelled)
        return is_theirs and orphaned.issuperset(labelled)
    for root in live.host_roots.roots:
        if root.shared_with == "none" and (name := proof.team_in_start_command(live.layout, pane, root)):
            return not _has_record(live, teams, Label(name, None, root))
    return False


def _namesakes(session: str, prefixes: Sequence[str], teams: Sequence[Team]) -> frozenset[TeamKey]:
    keys = set()
    for team in teams:
        if any(f"{session}-".startswith(f"{prefix}{team.name}-") for prefix in prefixes):
            keys.add(team.key)
    return frozenset(keys)
