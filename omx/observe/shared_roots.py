"""Which records and teams are this project's, in a root that others use too."""

from collections.abc import Sequence
from pathlib import Path

from omx.observe import fields
from omx.observe.records import Record
from omx.observe.roots import HostRoots, Root
from omx.observe.teams.config import Team
from omx.system import files, git


def project_of(host_roots: HostRoots, item: Record | Team) -> Path | None:
    names = host_roots.adapter.records.project if isinstance(item, Record) else ["leader_cwd"]
    return files.absolute(fields.first(item.data, names))


class SharedRoot:
    def __init__(
        self, host_roots: HostRoots, root: Root, items: Sequence[Record | Team], known: str | None
    ) -> None:
        self.host_roots, self.root, self.known = host_roots, root, known
        # What names no project is taken to be where the rest of its session's state is.
        self.is_local: dict[str, bool] = {}
        for item in items if root.shared_with != "none" else ():
            if project := project_of(host_roots, item):
                for session in _sessions(item):
                    self.is_local[session] = self.is_local.get(session) or self._is_here(project)

    def is_ours(self, item: Record | Team) -> bool:
        shared_with, sessions = self.root.shared_with, _sessions(item)
        if shared_with == "none":
            return True
        project, is_callers = project_of(self.host_roots, item), self.known in sessions
        if is_callers and not (project and shared_with == "checkouts"):
            return True
        if project:
            return self._is_here(project)
        verdicts = [self.is_local[session] for session in sessions if session in self.is_local]
        return any(verdicts) if verdicts else shared_with != "anyone"

    def _is_here(self, project: Path) -> bool:
        here = self.host_roots.project
        if self.root.shared_with == "anyone":
            return here.holds(project) if here.is_checkout else project in here.ancestry
        is_markers_folder = here.top.is_relative_to(project) and git.checkout_of(project) is None
        return here.holds(project) or is_markers_folder


def _sessions(item: Record | Team) -> tuple[str, ...]:
    if isinstance(item, Team):
        return item.owners
    return (item.owner,) if item.owner else ()
