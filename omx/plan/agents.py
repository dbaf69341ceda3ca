"""Lists the agents on the machine, one for each line of `omx ps`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from omx.observe.machine import MachineSnapshot
from omx.observe.project_snapshot import ProjectSnapshot
from omx.observe.records import Record
from omx.observe.runners.runner import Runner
from omx.observe.sessions import ClientSession
from omx.plan.candidates import Candidate, HostLoop, active_candidates, add_runner, place_of
from omx.plan.scope import Scope, records_in, teams_in


class Agent(NamedTuple):
    """Describes a session, a team or a runner without one, or the modes of a project that no session owns."""

    snapshot: ProjectSnapshot
    candidate: Candidate

    @property
    def goes_on(self) -> bool:
        """Say whether it is busy or has a loop."""
        in_client = self.candidate.in_client
        return bool(self.candidate.loops or self.candidate.runner) or (
            in_client is not None and in_client.goes_on
        )

    @property
    def runner(self) -> Runner | None:
        """Return what starts it again and again. A lone headless agent has nothing of the kind."""
        runner = self.candidate.runner
        return runner if runner and runner.is_loop else None

    @property
    def folder(self) -> Path:
        if self.runner:
            return self.runner.folder
        if self.candidate.in_client:
            return self.candidate.in_client.session.folder
        return self.snapshot.project.folder

    @property
    def key(self) -> object:
        """Return what tells this agent from the others, from one look to the next."""
        candidate = self.candidate
        if self.runner:
            return self.runner.process
        if candidate.in_client:
            return candidate.in_client.id
        return self.folder, candidate.kind, candidate.name


def list_agents(machine: MachineSnapshot) -> list[Agent]:
    """List each agent once, although a project's snapshot may show those of another that it holds."""
    agents: list[Agent] = []
    seen_sessions: set[str] = set()
    seen_loops: set[object] = set()
    for snapshot in sorted(machine.projects, key=lambda found: -len(found.project.folder.parts)):
        for candidate in _candidates(snapshot):
            loops = set(map(_identity, candidate.loops))
            if candidate.runner:
                loops.add(candidate.runner.process)
            if candidate.in_client:
                is_new = candidate.in_client.id not in seen_sessions
                seen_sessions.add(candidate.in_client.id)
            else:
                is_new = not loops <= seen_loops
            seen_loops.update(loops)
            if is_new:
                agents.append(Agent(snapshot, candidate))
    return agents


def _candidates(snapshot: ProjectSnapshot) -> Iterator[Candidate]:
    candidates = active_candidates(snapshot.hosts)
    for session in snapshot.sessions_here:
        _add_session(candidates, session)
    for runner in snapshot.runners_here:
        add_runner(candidates, snapshot, runner)
    yield from candidates

    ownerless = []
    for host in snapshot.hosts:
        teams = teams_in(host, Scope("ownerless"))
        ownerless += [HostLoop(host, team) for team in teams]
        ownerless += [
            HostLoop(host, record) for record in records_in(host, Scope("ownerless"), teams) if record.active
        ]
    supervised = {_identity(loop) for candidate in candidates for loop in candidate.loops}
    ownerless = [loop for loop in ownerless if _identity(loop) not in supervised]
    if ownerless:
        yield Candidate("ownerless", "", ownerless)


def _add_session(candidates: list[Candidate], session: ClientSession) -> None:
    place = place_of(session, candidates)
    if place is None:
        candidates.append(Candidate("session", session.id, [], session))
    else:
        candidates[place] = candidates[place]._replace(in_client=session)


def _identity(loop: HostLoop) -> object:
    return (loop.item.path, loop.item.owner) if isinstance(loop.item, Record) else loop.item.key
