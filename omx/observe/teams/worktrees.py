"""Inspects the worktrees that a team leaves behind. omx only ever reports them."""

import os
from pathlib import Path
from typing import NamedTuple

from omx import command_lines
from omx.adapter.records import is_plain_name
from omx.observe.teams.config import Team
from omx.system import files, git
from omx.text import fill


class Worktree(NamedTuple):
    path: Path
    unsaved: tuple[str, ...] | None  # None if git cannot say
    warning: str | None = None

    @property
    def verdict(self) -> str:
        if self.unsaved is None:
            return "git does not know it as a worktree of this repository, so it was not looked into"
        return " and ".join(self.unsaved) or "nothing unsaved"


def team_worktrees(team: Team) -> list[Worktree]:
    paths: list[Path | None] = []
    if is_plain_name(team.name):
        for pattern in team.layout.worktrees:
            paths += files.matching(team.root.path, fill(pattern, {"team": team.name}))
    for member in team.members:
        paths.append(member.worktree)
    found = [path for path in dict.fromkeys(paths) if path and os.path.isdir(path)]
    if not found:
        return []
    registered = git.worktrees(team.root.base)
    worktrees = []
    for path in found:
        unsaved = git.unsaved(path) if path in registered else None
        if unsaved is None:
            worktrees.append(Worktree(path, None))
        else:
            worktrees.append(_with_hidden_files(path, unsaved, team.layout.worktree_instructions))
    return worktrees


def _with_hidden_files(path: Path, unsaved: list[str], instructions: str) -> Worktree:
    """Add what `git status` does not show. A host hides the instructions that it wrote for its worker."""
    skipped = git.skipped_files(path)
    if set(skipped) - {instructions}:
        unsaved = [*unsaved, "files whose changes git is told to skip"]
    warning = None
    if instructions in skipped:
        git_there = ["git", "-C", str(path)]
        reveal = command_lines.join([*git_there, "update-index", "--no-skip-worktree", "--", instructions])
        restore = command_lines.join([*git_there, "checkout", "--", instructions])
        warning = (
            f"{path / instructions} holds the worker's instructions, and skip-worktree hides that from git. "
            f"To get your own back: {reveal} && {restore}"
        )
    elif git.ignores(path, instructions):
        warning = (
            f"{path / instructions} holds the worker's instructions, and git ignores it. "
            "Delete it before you work there, and its line in .git/info/exclude if the host added one."
        )
    return Worktree(path, tuple(unsaved), warning)
