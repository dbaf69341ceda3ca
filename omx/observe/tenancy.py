"""Which records and teams are this project's, in a root that others use too."""

from collections.abc import Sequence
from pathlib import Path

from omx.observe import fields
from omx.observe.records import Record
from omx.observe.roots import Root, Workspace
from omx.observe.teams import Team
from omx.system import files, git


def project_of(workspace: Workspace, item: Record | Team) -> Path | None:
    names = workspace.adapter.records.project if isinstance(item, Record) else ["leader_cwd"]
    return files.absolute(fields.first(item.data, names))


class Tenancy:
    def __init__(
        self, workspace: Workspace, root: Root, items: Sequence[Record | Team], known: str | None
    ) -> None:
        self.workspace, self.root, self.known = workspace, root, known
        # What names no project is taken to be where the rest of its session's state is.
        self.is_local: dict[str, bool] = {}
        for item in items if root.tenants != "none" else ():
            if project := project_of(workspace, item):
                for session in _sessions(item):
                    self.is_local[session] = self.is_local.get(session) or self._is_here(project)

    def is_ours(self, item: Record | Team) -> bool:
        tenants, sessions = self.root.tenants, _sessions(item)
        if tenants == "none":
            return True
        project, is_callers = project_of(self.workspace, item), self.known in sessions
        if is_callers and not (project and tenants == "checkouts"):
            return True
        if project:
            return self._is_here(project)
        verdicts = [self.is_local[session] for session in sessions if session in self.is_local]
        return any(verdicts) if verdicts else tenants != "anyone"

    def _is_here(self, project: Path) -> bool:
        here = self.workspace.project
        if self.root.tenants == "anyone":
            return here.holds(project) if here.is_checkout else project in here.ancestry
        is_markers_folder = here.top.is_relative_to(project) and git.checkout_of(project) is None
        return here.holds(project) or is_markers_folder


def _sessions(item: Record | Team) -> tuple[str, ...]:
    if isinstance(item, Team):
        return item.owners
    return (item.owner,) if item.owner else ()
