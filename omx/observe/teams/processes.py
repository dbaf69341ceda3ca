"""Which living processes say that they are a team's workers, and which must never be touched."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from omx.adapter.teams import TmuxTeams
from omx.observe import fields
from omx.observe.roots import HostRoots, Root
from omx.observe.teams.config import Team
from omx.observe.teams.other_hosts import Neighbours
from omx.runtime import Runtime
from omx.system import files, processes, tmux
from omx.system.processes import Process
from omx.system.tmux import Pane


class Claim(NamedTuple):
    """What a process says about itself."""

    team: str
    worker: str | None
    root: Root | None  # None if it works for another workspace
    by_argument: bool = False


class Evidence:
    """One look at the user's processes and panes."""

    def __init__(
        self,
        runtime: Runtime,
        host_roots: HostRoots,
        layout: TmuxTeams,
        teams: Sequence[Team],
        spared: Sequence[tuple[int, str]],
    ) -> None:
        self.runtime, self.host_roots, self.layout = runtime, host_roots, layout
        self._inside: dict[object, list[Process]] = {}
        self.neighbours = Neighbours(runtime, host_roots)
        self.table = processes.Table()
        claims = {pid: claim for pid, each in self.table.by_pid.items() if (claim := self._claim(each))}
        sockets = [tmux.socket_of(runtime.env), tmux.default_socket(runtime.env), *map(self.socket_of, teams)]
        sockets += [tmux.socket_of(self.table.by_pid[pid].env) for pid, claim in claims.items() if claim.root]
        extra = [*layout.worker_variables, *(layout.pane_tag[:1] if layout.pane_tag else ())]
        self.panes = [
            pane for socket in dict.fromkeys(sockets) if socket for pane in tmux.panes(socket, extra)
        ]

        self.leader_panes = {pane.identity for team in teams for pane in self._leader_panes(team, claims)}
        # A leader stays one after its team's record has gone.
        leaders = {pid for pid, mark in spared if processes.is_running(pid, mark)}
        self.leader_panes |= {pane.identity for pane in self.panes if pane.pid in leaders}
        servers = {pid for pid, each in self.table.by_pid.items() if each.program.startswith("tmux")}
        self.protected = {*self.table.own_line, *servers, *(identity[-1] for identity in self.leader_panes)}
        for pid in self._handed_down():
            claims.pop(pid, None)
        self.claims = {
            pid: claim
            for pid, claim in claims.items()
            if not self._only_inherited(self.table.by_pid[pid], claim)
        }

    def socket_of(self, team: Team) -> Path | None:
        return files.absolute(fields.first(team.data, self.layout.socket))

    def panes_for(self, team: Team) -> list[Pane]:
        """The panes of the server that the host recorded, or of every known one if it recorded none."""
        socket = self.socket_of(team)
        server = fields.whole_number(fields.first(team.data, self.layout.server_pid))
        return [
            pane for pane in self.panes if socket in (None, pane.socket) and server in (None, pane.server)
        ]

    def inside(self, pane: Pane) -> list[Process]:
        """A pane's processes, its own first. Finding them asks every process, so it is done once."""
        if pane.identity not in self._inside:
            head = None if pane.dead else self.table.by_pid.get(pane.pid)
            self._inside[pane.identity] = self.table.in_terminal_of(head) if head else []
        return self._inside[pane.identity]

    def holds_caller(self, pane: Pane) -> bool:
        is_callers = (tmux.socket_of(self.runtime.env), self.runtime.env.get("TMUX_PANE")) == (
            pane.socket,
            pane.id,
        )
        return is_callers or pane.pid in self.table.own_line

    def is_untouchable(self, pane: Pane) -> bool:
        """A leader's pane, a HUD, the caller's own, or another user's."""
        is_foreign = not pane.dead and pane.pid not in self.table.by_pid and processes.is_running(pane.pid)
        return pane.identity in self.leader_panes or self.holds_caller(pane) or is_foreign

    def is_shown_twice(self, pane: Pane) -> bool:
        """Whether its window is linked into another session too."""
        return sum(other.identity == pane.identity for other in self.panes) > 1

    def serves_another(self, pane: Pane, team: Team) -> bool:
        claims = (self.claims[each.pid] for each in self.inside(pane) if each.pid in self.claims)
        return any((claim.team, claim.root) != (team.name, team.root) for claim in claims)

    def leaders_of(self, team: Team) -> list[Process]:
        panes = (pane for pane in self.panes_for(team) if pane.identity in self.leader_panes)
        return [head for pane in panes for head in self.inside(pane)[:1]]

    def _leader_panes(self, team: Team, claims: dict[int, Claim]) -> Iterator[Pane]:
        ids = (team.leader_pane, fields.first_text(team.data, ["hud_pane_id"]))
        for pane in self.panes_for(team):
            # The record of a team that is long gone must not shield another team's worker, whose
            # pane has since been given the same id.
            claim = claims.get(pane.pid)
            if pane.id in ids and (claim is None or claim.team == team.name or claim.root != team.root):
                yield pane

    def _claim(self, process: Process) -> Claim | None:
        for variable in self.layout.worker_variables:
            if value := process.env.get(variable):
                team, _, worker = value.partition("/")
                return Claim(team, worker or None, self._root_of(process))
        named = argument_value(process.argv, self.layout.argument) if self.layout.argument else None
        if not named or (self.host_roots.contains(process.cwd) and self.neighbours.employ(process, named)):
            return None
        return Claim(named, None, self._root_of(process), by_argument=True)

    def _root_of(self, process: Process) -> Root | None:
        if named := process.env.get(self.layout.root_variable):
            return self.root_holding(os.path.join(process.cwd or "", named))
        return self.host_roots.root_at(process.cwd)

    def root_holding(self, path: str) -> Root | None:
        if place := files.absolute(path):
            for root in self.host_roots.roots:
                if place == root.path or place.is_relative_to(root.state):
                    return root
        return None

    def _handed_down(self) -> Iterator[int]:
        """The processes that have a worker's variable only as their session gives it to each new pane."""
        founders: set[tuple[Path, str]] = set()
        for pane in sorted(self.panes, key=lambda pane: int(pane.id[1:])):
            given = {name: pane.extra[name] for name in self.layout.worker_variables if pane.extra[name]}
            if given and (pane.socket, pane.session_id) in founders:
                yield from (each.pid for each in self.inside(pane) if given.items() <= each.env.items())
            founders.add((pane.socket, pane.session_id))

    def _only_inherited(self, process: Process, claim: Claim) -> bool:
        """Whether the claim says nothing, as everything below a tmux server or a leader has it."""
        if claim.by_argument or process.pid in self.protected:
            return process.pid in self.protected
        values = [process.env.get(name) for name in self.layout.worker_variables]
        seen = {process.pid}
        while (parent := self.table.by_pid.get(process.parent)) and parent.pid not in seen:
            if [parent.env.get(name) for name in self.layout.worker_variables] != values:
                break
            if parent.pid in self.protected:
                return True
            seen.add(parent.pid)
            process = parent
        return False


def argument_value(argv: Sequence[str], option: str) -> str | None:
    """The value of `option NAME` or `option=NAME`, unless the program is another omx looking for it."""
    for index, word in enumerate(argv):
        if word == "orphans":
            break
        if word == option:
            return next(iter(argv[index + 1 : index + 2]), None)
        if word.startswith(f"{option}="):
            return word.removeprefix(f"{option}=")
    return None
