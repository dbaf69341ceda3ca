"""Whether a tmux session is a team's own."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from omx.adapter.teams import TmuxTeams
from omx.observe import fields
from omx.observe.teams.config import Team
from omx.observe.teams.processes import Evidence
from omx.system import git
from omx.system.tmux import Pane
from omx.text import fill


def sessions_of(panes: Iterable[Pane]) -> list[list[Pane]]:
    sessions: dict[tuple[Path, str], list[Pane]] = defaultdict(list)
    for pane in panes:
        sessions[pane.socket, pane.session_id].append(pane)
    return list(sessions.values())


def session_names(layout: TmuxTeams, team: Team) -> list[str]:
    """What the team's own tmux session may be called."""
    recorded = team.tmux_session or ""
    given = [recorded] if recorded.startswith(layout.session_prefixes) else []
    return [fill(layout.own_session, {"team": team.name}), *given] if layout.own_session else given


def own_session(evidence: Evidence, team: Team) -> tuple[dict[object, Pane], list[str]]:
    """The panes of the team's own tmux session, and a line for each session that only has its name."""
    names = session_names(evidence.layout, team)
    own: dict[object, Pane] = {}
    doubts = []
    for panes in sessions_of(pane for pane in evidence.panes_for(team) if pane.session in names):
        if doubt := next(filter(None, (_doubt(evidence, team, pane) for pane in panes)), None):
            name, command = panes[0].session, kill_command(panes[0])
            doubts.append(f"tmux session {name} was left, as {doubt}. To end it: {command}")
        else:
            own |= {pane.identity: pane for pane in panes}
    return own, doubts


def _doubt(evidence: Evidence, team: Team, pane: Pane) -> str | None:
    inside = evidence.inside(pane)
    if evidence.is_untouchable(pane):
        # A host that makes a session for its team records an empty shell in it as the leader.
        is_made = fields.first(team.data, evidence.layout.owns_session) is True
        is_empty = len(inside) == 1 and inside[0].is_prompt
        if evidence.holds_caller(pane) or not (is_made and is_empty):
            return "it holds the leader or this terminal"
    if evidence.is_shown_twice(pane):
        return "it shares a window with another session"
    if evidence.serves_another(pane, team):
        return "its panes work for another team"
    for process in inside[:1]:
        named = process.env.get(evidence.layout.root_variable)
        if named and evidence.root_holding(named) != team.root:
            return "its panes work for another project"
        if not named and process.cwd and _is_elsewhere(evidence, team, process.cwd):
            return "its panes work in another project"
    return None


def _is_elsewhere(evidence: Evidence, team: Team, folder: Path) -> bool:
    host_roots = evidence.host_roots
    if root := host_roots.root_at(folder):
        return root != team.root and root.base != team.root.base
    checkout, home = git.checkout_of(folder), host_roots.project.home
    if checkout and checkout != home:
        return git.primary_of(checkout) != git.primary_of(host_roots.project.top)
    above = (each for each in (folder, *folder.parents) if each != home)
    return any(os.path.isdir(each / host_roots.adapter.roots.folder) for each in above)


def kill_command(pane: Pane) -> str:
    # Quoted by hand, since zsh expands a bare `=name`.
    target = "'=" + pane.session.replace("'", "'\\''") + "'"
    return f"tmux -S {shlex.quote(str(pane.socket))} kill-session -t {target}"
