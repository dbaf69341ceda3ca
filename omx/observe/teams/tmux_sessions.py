"""Decides whether a tmux session is a team's own, so that all its panes are workers."""

import os
from pathlib import Path

from omx.observe import fields
from omx.observe.teams.config import Team
from omx.observe.teams.live import LiveView, by_session, on_server_of
from omx.system import git, tmux
from omx.system.tmux import Pane, PaneIdentity
from omx.text import fill


def session_names(team: Team) -> list[str]:
    """List what the team's own tmux session may be called."""
    names = []
    if team.layout.own_session:
        names.append(fill(team.layout.own_session, {"team": team.name}))
    if team.tmux_session and team.tmux_session.startswith(team.layout.session_prefixes):
        names.append(team.tmux_session)
    return names


def own_session(live: LiveView, team: Team) -> tuple[dict[PaneIdentity, Pane], list[str]]:
    """Return the panes of the team's own tmux session, and a line for each session that only has its name."""
    names = session_names(team)
    named = [pane for pane in on_server_of(team, live.panes) if pane.session in names]
    own: dict[PaneIdentity, Pane] = {}
    warnings = []
    for panes in by_session(named):
        for pane in panes:
            if reason := _why_session_must_stay(live, team, pane):
                command = tmux.kill_session_command(pane)
                warnings.append(f"tmux session {pane.session} was left, as {reason}. To end it: {command}")
                break
        else:
            own |= {pane.identity: pane for pane in panes}
    return own, warnings


def _why_session_must_stay(live: LiveView, team: Team, pane: Pane) -> str | None:
    if live.is_protected(pane) and not _is_placeholder_for_leader(live, team, pane):
        return "it holds the leader or this terminal"
    if live.is_shown_twice(pane):
        return "it shares a window with another session"
    if live.serves_another_team(pane, team):
        return "its panes work for another team"
    inside = live.inside(pane)
    if not inside:
        return None
    if named := inside[0].env.get(live.layout.root_variable):
        return None if live.root_holding(named) == team.root else "its panes work for another project"
    if inside[0].cwd and _is_in_another_project(live, team, inside[0].cwd):
        return "its panes work in another project"
    return None


def _is_placeholder_for_leader(live: LiveView, team: Team, pane: Pane) -> bool:
    """True if this is the empty shell that a host records as the leader in a session that it made."""
    if live.holds_caller(pane) or fields.first(team.data, live.layout.owns_session) is not True:
        return False
    inside = live.inside(pane)
    return len(inside) == 1 and inside[0].is_prompt


def _is_in_another_project(live: LiveView, team: Team, folder: Path) -> bool:
    host_roots = live.host_roots
    if root := host_roots.root_at(folder):
        return root != team.root and root.base != team.root.base
    checkout, home = git.checkout_of(folder), host_roots.project.home
    if checkout and checkout != home:
        return git.primary_of(checkout) != git.primary_of(host_roots.project.top)
    for above in (folder, *folder.parents):
        if above != home and os.path.isdir(above / host_roots.adapter.roots.folder):
            return True
    return False
