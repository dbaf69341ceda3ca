"""Finds every root that each host may use for a project, and those of the projects below it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from omx.adapter.host import Adapter
from omx.project.root_rules import Root as Root
from omx.project.root_rules import RootRules
from omx.project.search import Project, Search, search_around
from omx.runtime import Directory, Runtime, working_directory
from omx.system import files, git
from omx.system.command_lines import Commands
from omx.text import unique


class HostRoots(NamedTuple):
    """Holds one host's roots for a project."""

    adapter: Adapter
    project: Project
    roots: tuple[Root, ...]
    preferred: Root  # where the host would start new state; it need not exist
    warnings: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    other_projects: tuple[Path, ...] = ()

    @property
    def own_paths(self) -> list[str]:
        """List where the roots are, except those of other projects."""
        return [str(root.path) for root in self.roots if not root.other_project]

    def owns(self, folder: Path | None) -> bool:
        """Say whether a folder is the project's, and in no submodule or other project below it."""
        if folder is None or _other_project_at(folder, self.other_projects, self.project.cwd):
            return False
        return self.project.holds(folder)

    def contains(self, folder: Path | None) -> bool:
        """Say whether a folder is the project's, or a team's worktree inside one of its roots."""
        return self.root_at(folder) is not None or self.project.holds(folder)

    def root_at(self, folder: Path | None) -> Root | None:
        """Return the root that something working in this folder belongs to."""
        if folder is None:
            return None
        for root in self.roots:
            if root.shared_with == "none" and folder.is_relative_to(root.path):
                return root  # a team's worktree
        if not self.project.holds(folder):
            return None
        above = [root for root in self.roots if folder.is_relative_to(root.base)]
        if not self.owns(folder):
            above = [root for root in above if root.other_project]
        return max(above, key=lambda root: len(root.base.parts), default=None)


class ProjectRoots(NamedTuple):
    """Holds the roots of every host for the project that a command acts on."""

    folder: Path
    hosts: list[HostRoots]  # those that the command is about
    other_hosts: list[HostRoots]  # what is active on these is only named
    bases: list[Path]  # the folders of this project that hold a root
    other_projects: list[Path]  # the checkouts below this one, and its linked worktrees
    search_warning: str | None  # set if the search stopped short, so that some state may not have been seen
    commands: Commands

    @property
    def adapters(self) -> list[Adapter]:
        return [host.adapter for host in self.hosts]

    @property
    def roots(self) -> list[Root]:
        return [root for host in self.hosts for root in host.roots]

    @property
    def state_bases(self) -> list[Path]:
        """List the folders of this project in which an agent may have been started."""
        if not self.hosts:
            return self.bases
        return unique([*self.hosts[0].project.ancestry, *self.bases])

    def has_below(self, folder: Path) -> bool:
        """Say whether a folder is in a linked worktree, or anywhere below the one that omx was called in."""
        return self.other_project_at(folder) is not None or folder.is_relative_to(self.folder)

    def holds(self, folder: Path | None) -> bool:
        """Say whether something that works in this folder works in this project, and in no other."""
        if folder is None or self.other_project_at(folder):
            return False
        projects = {host.project for host in (*self.hosts, *self.other_hosts)}
        return any(project.holds(folder) for project in projects)

    def other_project_at(self, folder: Path) -> Path | None:
        return _other_project_at(folder, self.other_projects, self.folder)


def _other_project_at(folder: Path, others: Sequence[Path], here: Path) -> Path | None:
    """Return the innermost other project around a folder. The main checkout can lie around `here` too."""
    above = [project for project in others if folder.is_relative_to(project)]
    innermost = max(above, key=lambda project: len(project.parts), default=None)
    if innermost and here.is_relative_to(innermost):
        own = git.checkout_of(here)
        if own and folder.is_relative_to(own):
            return None
    return innermost


def find_project(
    runtime: Runtime,
    cwd: Directory,
    hosts: Sequence[Adapter] | None = None,
    *,
    bases: list[Path] | None = None,
) -> ProjectRoots:
    """Find the roots for the project around `cwd`. The command is about `hosts`, by default all of them.

    With `bases`, the folders that may hold a root, omx does not search for any.
    """
    folder = cwd if bases is not None and isinstance(cwd, Path) else working_directory(cwd)
    hosts = runtime.adapters.all if hosts is None else hosts
    others = [host for host in runtime.adapters.all if all(host.name != each.name for each in hosts)]
    search = Search(runtime, folder, bases) if bases is not None else search_around(runtime, folder)
    return ProjectRoots(
        folder=folder,
        hosts=[_host_roots(runtime, adapter, folder, search) for adapter in hosts],
        other_hosts=[_host_roots(runtime, adapter, folder, search) for adapter in others],
        bases=search.bases,
        other_projects=list(search.other_projects),
        search_warning=search.warning,
        commands=Commands(runtime.program, None if cwd is None else str(folder)),
    )


def _host_roots(runtime: Runtime, adapter: Adapter, folder: Path, search: Search) -> HostRoots:
    project = Project.around(runtime, folder, adapter.roots.folder or None)
    if not adapter.roots.folder:
        return HostRoots(adapter, project, (), Root(project.top, project.top, project.top))
    rules = RootRules(runtime, adapter, project)
    candidates = rules.candidates([*project.ancestry, *search.bases])
    roots, errors = _existing(runtime, candidates)
    roots.sort(key=lambda root: root.shared_with == "anyone")

    warnings = rules.warnings
    known = {root.state for root in roots}
    for top, bases in search.other_projects.items():
        other = RootRules(runtime, adapter, Project.around(runtime, top))
        their_roots, their_errors = _existing(runtime, other.candidates(bases))
        warnings += their_errors
        for root in their_roots:
            if root.state not in known and root.shared_with != "anyone":
                known.add(root.state)
                roots.append(root._replace(shared_with="anyone", other_project=top))

    preferred = _preferred(project, candidates) or rules.beside(project.top)
    others = tuple(search.other_projects)
    return HostRoots(adapter, project, tuple(roots), preferred, tuple(warnings), tuple(errors), others)


def _existing(runtime: Runtime, candidates: Sequence[Root]) -> tuple[list[Root], list[str]]:
    """Return the candidates that exist, with their real paths, and an error for each unsafe link."""
    roots: dict[Path, Root] = {}
    errors = []
    for root in candidates:
        if not os.path.isdir(root.path):
            continue
        path = files.real(root.path)
        state = path / root.state.relative_to(root.path)
        if link := _tracked_link(runtime, root):
            errors.append(f"{link} is a symbolic link that git may track, so omx does not follow it.")
        elif files.real(state) != state:
            errors.append(f"{state} is a symbolic link, so omx does not follow it.")
        else:
            roots.setdefault(state, root._replace(path=path, state=state))
    return list(roots.values()), errors


def _tracked_link(runtime: Runtime, root: Root) -> Path | None:
    """Find a link that came with a clone, and so could point anywhere, in the root's name or its parts."""
    for path in (root.path, *root.path.parents):
        if path != root.path and (path == root.base or not path.is_relative_to(root.base)):
            break
        # One in the home folder is the user's own.
        if path.is_symlink() and path.parent != runtime.home and git.may_track(path):
            return path
    return None


def _preferred(project: Project, candidates: Sequence[Root]) -> Root | None:
    """Pick a root that was configured, or else outside git the last shared one."""
    kinds = ("checkouts", "neighbours")
    configured = [root for kind in kinds for root in candidates if root.shared_with == kind]
    shared = [root for root in reversed(candidates) if root.shared_with == "anyone"]
    return next(iter(configured or ([] if project.is_checkout else shared)), None)
