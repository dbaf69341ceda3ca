"""The worktrees that a team leaves behind. omx only ever reports them."""

import os
from pathlib import Path
from typing import NamedTuple

from omx.adapter.host import is_plain_name
from omx.adapter.teams import TmuxTeams
from omx.observe import fields
from omx.observe.teams.config import Team
from omx.system import files, git
from omx.text import fill


class Worktree(NamedTuple):
    path: Path
    unsaved: tuple[str, ...] | None  # None if git cannot say

    @property
    def verdict(self) -> str:
        if self.unsaved is None:
            return "git does not know it as a worktree of this repository, so it was not looked into"
        return " and ".join(self.unsaved) or "nothing unsaved"


def team_worktrees(layout: TmuxTeams, team: Team) -> list[Worktree]:
    patterns = layout.worktrees if is_plain_name(team.name) else ()
    paths = [
        path for each in patterns for path in files.matching(team.root.path, fill(each, {"team": team.name}))
    ]
    named = (
        files.absolute(worker.get("worktree_path")) for worker in fields.objects(team.data.get("workers"))
    )
    found = [path for path in dict.fromkeys([*paths, *named]) if path and os.path.isdir(path)]
    registered = git.worktrees(team.root.base) if found else []
    states = ((path, git.unsaved(path) if path in registered else None) for path in found)
    return [Worktree(path, None if unsaved is None else tuple(unsaved)) for path, unsaved in states]
