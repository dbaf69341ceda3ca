"""The part of a report that is about teams."""

from collections.abc import Sequence

from omx.apply.run import Outcome
from omx.observe.teams.worktrees import team_worktrees
from omx.plan.context import Context
from omx.report.results import KeptWorktree, Report, TeamReport


def add_teams(report: Report, context: Context, outcomes: Sequence[Outcome]) -> None:
    host, layout = context.adapter.name, context.adapter.teams.tmux
    for outcome in outcomes:
        for native in outcome.task.natives if outcome.status != "left" else ():
            team = TeamReport(host, native.name, "native", list(native.signaled), outcome.status == "done")
            team.members, team.responded = list(native.members), list(native.responded)
            team.unresponsive, team.manual_cleanup = list(native.unresponsive), native.cleanup is not None
            report.teams.append(team)
        if (stopped := outcome.stopped) and (found := outcome.task.team) and layout:
            is_cleared = all(each.status == "done" for each in outcomes if each.task.team == found)
            team = TeamReport(host, found.name, "tmux", list(stopped.signaled), is_cleared)
            team.graceful_exits, team.force_killed = list(stopped.graceful), list(stopped.forced)
            team.tmux_session_destroyed = stopped.session_destroyed
            team.manual_cleanup = bool(outcome.manual or outcome.task.manual or not is_cleared)
            for worktree in team_worktrees(layout, found):
                unsaved = None if worktree.unsaved is None else list(worktree.unsaved)
                team.worktrees.append(KeptWorktree(str(worktree.path), unsaved))
                line = f"Kept {worktree.path}: {worktree.verdict}"
                (report.notes if unsaved == [] else report.manual_steps).append(line)
            report.teams.append(team)
