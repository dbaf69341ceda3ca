"""Takes a snapshot of each project in which one of this user's agents works, or a mode is active."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from omx.agents.observe import observe
from omx.clients.driver import Listing
from omx.errors import Problem, sentences
from omx.project.caller import identify_caller
from omx.project.roots import find_project
from omx.project.runners import RunnerListing
from omx.project.search import Project, Search
from omx.project.snapshot import ProjectSnapshot, project_of
from omx.runners.observe import find_runners, headless_processes
from omx.runtime import Runtime
from omx.sessions.observe import Drivers, list_sessions, with_closed_sessions
from omx.system import crash_log
from omx.system.processes import ProcessTable


class MachineSnapshot(NamedTuple):
    projects: list[ProjectSnapshot]
    listed: Listing
    problems: list[Problem]
    runtime: Runtime

    @property
    def errors(self) -> list[str]:
        """Say why agents may be running that are not in this snapshot."""
        return sentences(self.problems, "sessions", "runner", "agent", "project")

    @property
    def notes(self) -> list[str]:
        return [*self.runtime.warnings, *sentences(self.problems, "skipped", "search")]


def observe_machine(
    runtime: Runtime, search: Search, table: ProcessTable, drivers: Drivers | None = None
) -> MachineSnapshot:
    """Read the projects that the clients list, and those that a search has found."""
    listed = list_sessions(runtime, table, drivers)
    problems = list(listed.problems)
    runners = RunnerListing()
    with _as_one_problem(runtime, problems, "the runners"):
        runners = find_runners(runtime, table, headless=headless_processes(listed.sessions))

    problems += runners.hidden
    bases_by_top = {search.start: list(search.bases)}
    bases_by_top |= {top: list(bases) for top, bases in search.other_projects.items() if bases}
    places = [session.folder for session in listed.sessions]
    places += [runner.folder for runner in runners.runners]
    for place in places:
        around = Project.around(runtime, place)
        bases_by_top.setdefault(around.top, []).extend(around.ancestry)

    projects: list[ProjectSnapshot] = []
    tops = list(bases_by_top)
    for top in tops:
        with _as_one_problem(runtime, problems, f"the project {top}"):
            project = find_project(runtime, top, bases=bases_by_top.get(top, []))
            caller = identify_caller(runtime, project.adapters)._replace(inherited={})
            own = runners._replace(runners=[each for each in runners.runners if project.holds(each.folder)])
            known = with_closed_sessions(runtime, listed, project.state_bases)
            projects.append(observe(runtime, project, caller, listed=known, runners=own, table=table))
            if top == search.start:
                tops += _projects_in_shared_roots(projects[-1]) - bases_by_top.keys()

    problems += [problem for snapshot in projects for problem in snapshot.problems]
    for place in places:
        if not os.path.isdir(place):
            cause = f"An agent works in {place}, which has been deleted."
            problems.append(Problem("skipped", str(place), cause))
    if search.warning:
        problems.append(Problem("search", str(search.start), search.warning))
    return MachineSnapshot(projects, listed, problems, runtime)


@contextlib.contextmanager
def _as_one_problem(runtime: Runtime, problems: list[Problem], subject: str) -> Iterator[None]:
    """Note a failure to read one thing, so that it hides no other."""
    try:
        yield
    except Exception as error:
        message = f"omx could not read {subject} ({crash_log.describe(error)})."
        log = crash_log.record_if_unexpected(runtime.state_folder, f"reading {subject}", error)
        problems.append(Problem("project", subject, crash_log.with_pointer(message, log)))


def _projects_in_shared_roots(snapshot: ProjectSnapshot) -> set[Path]:
    """List the folders below this one that have an active record in a shared root."""
    active = [(host, record) for host in snapshot.hosts for record in host.foreign if record.active]
    folders = filter(None, (project_of(host.host_roots, record) for host, record in active))
    return {each for each in folders if each.is_relative_to(snapshot.project.folder) and os.path.isdir(each)}
