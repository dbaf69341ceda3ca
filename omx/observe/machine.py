"""Takes a snapshot of each project in which one of this user's agents works, or a mode is active."""

import os
from pathlib import Path
from typing import NamedTuple

from omx.observe.caller import identify_caller
from omx.observe.project import Project
from omx.observe.project_snapshot import ProjectSnapshot, headless_processes, observe
from omx.observe.roots import project_with_bases
from omx.observe.runners.find import find_runners
from omx.observe.runners.runner import RunnerListing
from omx.observe.schedules import with_closed_sessions
from omx.observe.search import Search
from omx.observe.sessions import ClientSessions, list_sessions
from omx.observe.shared_roots import project_of
from omx.runtime import Runtime
from omx.system.processes import Table


class MachineSnapshot(NamedTuple):
    projects: list[ProjectSnapshot]
    listed: ClientSessions
    warnings: list[str]


def observe_machine(runtime: Runtime, folder: Path) -> MachineSnapshot:
    """Read the projects that the clients list, and those that a search finds in and below `folder`."""
    table = Table()
    listed = list_sessions(runtime, lambda session, place: True, table)
    runners = find_runners(runtime, table, headless=headless_processes(listed.sessions))
    deadline = runtime.clock.elapsed() + runtime.settings.search_seconds
    start = Project.around(runtime, folder).search_start
    search = Search(runtime, start).run(runtime.adapters.all, deadline)

    bases_by_top = {start: list(search.bases)}
    for top, bases in search.other_projects.items():
        if bases:
            bases_by_top[top] = list(bases)
    places = [found.session.folder for found in listed.sessions]
    for place in (*places, *(runner.folder for runner in runners.runners)):
        project = Project.around(runtime, place)
        bases_by_top.setdefault(project.top, []).extend(project.ancestry)

    projects = {
        top: _observe_project(runtime, top, bases, listed, runners) for top, bases in bases_by_top.items()
    }
    for top in _projects_in_shared_roots(projects[start]) - projects.keys():
        projects[top] = _observe_project(runtime, top, [], listed, runners)

    warnings = [error for _, error in listed.errors]
    for snapshot in projects.values():
        warnings += snapshot.warnings
    if search.warning:
        warnings.append(search.warning)
    return MachineSnapshot(list(projects.values()), listed, list(dict.fromkeys(warnings)))


def _observe_project(
    runtime: Runtime, top: Path, bases: list[Path], listed: ClientSessions, runners: RunnerListing
) -> ProjectSnapshot:
    project = project_with_bases(runtime, top, bases)
    caller = identify_caller(runtime, project.adapters)._replace(inherited={})
    own = runners._replace(runners=[runner for runner in runners.runners if project.holds(runner.folder)])
    listed = with_closed_sessions(runtime, listed, project.state_bases)
    return observe(runtime, project, caller, listed=listed, runners=own)


def _projects_in_shared_roots(snapshot: ProjectSnapshot) -> set[Path]:
    """List the folders below this one that have an active record in a shared root."""
    folders = set()
    for host in snapshot.hosts:
        for record in host.foreign:
            folder = project_of(host.host_roots, record) if record.active else None
            if folder and folder.is_relative_to(snapshot.project.folder) and os.path.isdir(folder):
                folders.add(folder)
    return folders
