"""A team's living workers: the panes and processes that are proven to be its own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from omx.observe.teams.config import Member, Team
from omx.observe.teams.processes import Evidence
from omx.observe.teams.sessions import own_session
from omx.system import processes
from omx.system.processes import Process
from omx.system.tmux import Pane
from omx.text import fill, shorten


class Worker(NamedTuple):
    name: str
    heads: tuple[Process, ...]  # it has exited when these have
    family: tuple[Process, ...]  # everything that has to go with it
    pane: Pane | None = None


class Crew(NamedTuple):
    workers: tuple[Worker, ...] = ()
    session: Pane | None = None  # a pane of the tmux session that is the team's own
    unproven: tuple[str, ...] = ()
    leaders: tuple[Process, ...] = ()

    @property
    def living(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.heads]


def make_worker(evidence: Evidence, name: str, proven: Iterable[Process], pane: Pane | None = None) -> Worker:
    """A worker from its proven processes. A shell at its prompt is what a worker leaves, not a worker."""
    own = [each for each in proven if each.pid not in evidence.protected]
    inside = evidence.inside(pane) if pane else []
    family = [
        each
        for each in evidence.table.with_descendants([*own, *inside])
        if each.pid not in evidence.protected
    ]
    busy = {each.pid: each for each in own if (each in inside and not each.is_prompt) or pane is None}
    heads = [each for each in busy.values() if each.parent not in busy]
    if pane:  # what an exited process left behind in the terminal is not waited for
        tree = evidence.table.with_descendants(inside[:1])
        heads = [] if processes.is_at_prompt(tree) else [each for each in heads if each in tree]
    return Worker(name, tuple(heads), tuple(family), pane)


def find_crew(evidence: Evidence, team: Team, noted: Sequence[tuple[int, str]] = ()) -> Crew:
    """`noted` has the pids and start marks that an earlier look at this team proved."""
    members = {member.name: member for member in team.members}
    proven = _proven_processes(evidence, team)
    name_of = {each.pid: name for name, own in proven.items() for each in own}
    session, unproven = own_session(evidence, team)
    workers: list[Worker] = []
    for pane in {pane.identity: pane for pane in evidence.panes_for(team)}.values():
        inside = evidence.inside(pane)
        listed = next((member for member in team.members if member.pane == pane.id), None)
        names = list(dict.fromkeys(name_of[each.pid] for each in inside if each.pid in name_of))
        if pane.identity not in session and evidence.is_untouchable(pane):
            continue
        own = [each for each in inside if each.pid in name_of]
        if len(names) == 1 and (
            pane.pid in name_of or listed or _is_given_over(evidence, pane, own, members.get(names[0]))
        ):
            workers.append(make_worker(evidence, names[0], proven.pop(names[0], inside), pane))
        elif pane.identity in session or _is_labelled(evidence, team, pane, listed):
            workers.append(make_worker(evidence, listed.name if listed else pane.id, inside, pane))
        elif listed:
            unproven.append(
                f"Pane {pane.id} is listed for {listed.name}, but nothing proves it. It was left."
            )

    taken = {each for worker in workers for each in worker.family}
    for name, own in proven.items():
        if rest := [each for each in own if each not in taken]:
            workers.append(make_worker(evidence, name, rest))
            taken.update(workers[-1].family)
    if left := [
        each for pid, mark in noted if (each := _recorded(evidence, pid, mark)) and each not in taken
    ]:
        workers.append(Worker("what workers left behind", (), make_worker(evidence, "", left).family))
    for member in team.members:
        process = evidence.table.by_pid.get(member.pid or 0)
        if process and not member.pane and process not in taken:
            unproven.append(
                f"Process {process.pid} is listed for {member.name}, but nothing proves it. It was left."
            )
    workers.sort(key=lambda worker: worker.name)
    return Crew(
        tuple(workers), next(iter(session.values()), None), tuple(unproven), tuple(evidence.leaders_of(team))
    )


def _is_given_over(evidence: Evidence, pane: Pane, own: Sequence[Process], member: Member | None) -> bool:
    """Whether an unlisted pane is the worker's, and not the user's, from whose shell it was started."""
    if member is None or member.pane or (member.pid and not member.heartbeat):
        return False
    family = evidence.table.with_descendants(own)
    launchers = (each for each in evidence.inside(pane) if each not in family)
    return (
        pane.may_be_read_by(own)
        and all(set(own) & set(evidence.table.with_descendants([each])) for each in launchers)
        and (member.heartbeat is None or pane.session.startswith(evidence.layout.session_prefixes))
    )


def _proven_processes(evidence: Evidence, team: Team) -> dict[str, list[Process]]:
    proven: dict[str, list[Process]] = defaultdict(list)
    for member in team.members:
        proven[member.name] += filter(None, (_recorded(evidence, *launch) for launch in member.launches))
        process = evidence.table.by_pid.get(member.pid or 0)
        if process and _beats_for(evidence, team, member, process):
            proven[member.name].append(process)
    listed = {member.pid: member.name for member in team.members if member.pid}
    is_shared = team.root.shared_with != "none" and not team.is_recorded
    for pid, claim in evidence.claims.items():
        process = evidence.table.by_pid[pid]
        if claim.team != team.name or claim.root != team.root:
            continue
        if not is_shared or evidence.host_roots.project.holds(process.cwd):
            proven[shorten(claim.worker or listed.get(pid) or f"process {pid}", 64)].append(process)
    return {name: own for name, own in proven.items() if own}


def _recorded(evidence: Evidence, pid: int, mark: str) -> Process | None:
    process = evidence.table.by_pid.get(pid)
    is_same = process and pid not in evidence.protected and processes.started_at(process.started, mark)
    return process if is_same else None


def _beats_for(evidence: Evidence, team: Team, member: Member, process: Process) -> bool:
    """A heartbeat has no start time. Its pid counts if it is older than the beat and names the team here."""
    if (
        member.heartbeat is None
        or process.started > member.heartbeat + 1
        or process.pid in evidence.protected
    ):
        return False
    sessions = [f"{prefix}{team.name}-{member.name}" for prefix in evidence.layout.session_prefixes]
    names_team = any(team.name in re.split(r"[/\\=.]", word) for word in process.argv[1:]) or any(
        process in evidence.inside(pane) for pane in evidence.panes if pane.session in sessions
    )
    is_here = evidence.host_roots.root_at(process.cwd) == team.root
    is_here = is_here or any(evidence.root_holding(word) == team.root for word in process.argv[1:])
    return names_team and is_here


def _is_labelled(evidence: Evidence, team: Team, pane: Pane, listed: Member | None) -> bool:
    """Whether the pane's start command or tag names this team and this root."""
    layout = evidence.layout
    if evidence.serves_another(pane, team):
        return False
    sets = r"""(?:^"?|[ '"]){}=['"]?{}"""
    says_team = (sets.format(name, re.escape(f"{team.name}/")) for name in layout.worker_variables)
    says_root = sets.format(layout.root_variable, re.escape(str(team.root.state)) + r"""(?:[/ '"]|$)""")
    if any(re.search(says, pane.start_command) for says in says_team):
        return re.search(says_root, pane.start_command) is not None
    if layout.pane_tag and listed and listed.pid == pane.pid:
        is_here = all(
            evidence.host_roots.root_at(each.cwd) == team.root for each in evidence.inside(pane)[:1]
        )
        return is_here and pane.extra[layout.pane_tag[0]] == fill(layout.pane_tag[1], {"team": team.name})
    return False
