"""Takes a snapshot of a whole project: each host's state, as one caller sees it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from omx.command_lines import Commands
from omx.observe.caller import Caller, check_session_variables, choose_hosts, hosts_accepting, identify_caller
from omx.observe.roots import HostRoots, ProjectRoots, find_project
from omx.observe.snapshot import Snapshot, TeamRun, observe_host, share_out_leftovers
from omx.observe.teams.orphans import Leftovers
from omx.observe.unread_hosts import UnreadHost, unread_hosts
from omx.runtime import Directory, Runtime


class ProjectSnapshot(NamedTuple):
    project: ProjectRoots
    caller: Caller
    hosts: list[Snapshot]  # of the hosts that the command is about
    other_hosts: list[Snapshot]
    warnings: list[str]
    unread_hosts: list[UnreadHost]

    @property
    def is_complete(self) -> bool:
        """Say whether omx could look everywhere. Only then may a report give an all-clear."""
        return self.project.search_warning is None and not self.unread_hosts

    @property
    def commands(self) -> Commands:
        return self.project.commands


def observe(
    runtime: Runtime,
    project: ProjectRoots,
    caller: Caller,
    *,
    with_orphans: bool = False,
    known_teams: Mapping[str, Sequence[TeamRun]] | None = None,
) -> ProjectSnapshot:
    """Read the project. `known_teams` has, for each host, what an earlier snapshot proved about its teams."""
    hosts = []
    for host in project.hosts:
        teams = (known_teams or {}).get(host.adapter.name, ())
        hosts.append(_observe_for_caller(runtime, host, caller, with_orphans, teams))
    share_out_leftovers(hosts)

    other_hosts = []
    for host in project.other_hosts:
        if host.roots:
            snapshot = observe_host(runtime, host, None)
            snapshot.leftovers = Leftovers()  # the same processes may fit the command's own hosts
            other_hosts.append(snapshot)
    warnings, unread = _warnings(runtime, project), unread_hosts(runtime, project)
    return ProjectSnapshot(project, caller, hosts, other_hosts, warnings, unread)


def observe_for_session(
    runtime: Runtime, host: str | None, session: str | None, cwd: Directory
) -> ProjectSnapshot:
    """Take a snapshot for a command whose only options are `--host`, `--session` and `-C`."""
    hosts = hosts_accepting(choose_hosts(runtime, host), session)
    caller = identify_caller(runtime, hosts, session)
    check_session_variables(runtime, hosts, caller)
    return observe(runtime, find_project(runtime, cwd, hosts), caller)


def hosts_with_state(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Pick the hosts that a report is about: those that have state here, or else those that once had."""
    if len(snapshots) == 1:
        return list(snapshots)
    with_state = [snapshot for snapshot in snapshots if snapshot.has_state]
    return with_state or [snapshot for snapshot in snapshots if _has_own_state_folder(snapshot)]


def _has_own_state_folder(snapshot: Snapshot) -> bool:
    return any(root.state != root.path and root.shared_with != "anyone" for root in snapshot.host_roots.roots)


def _observe_for_caller(
    runtime: Runtime, host: HostRoots, caller: Caller, with_orphans: bool, teams: Sequence[TeamRun]
) -> Snapshot:
    first = caller.first_session_for(host.adapter.name)
    snapshot = observe_host(runtime, host, first, thorough=with_orphans, noted=teams)
    if caller.named_session is not None or snapshot.known_session not in snapshot.leader_sessions:
        return snapshot
    # A worker inherits its leader's variables, so its own session is the first that is not the leader's.
    own = None
    for name in caller.sessions_for(host.adapter.name):
        if snapshot.aliases.get(name, name) not in snapshot.leader_sessions:
            own = name
            break
    return observe_host(runtime, host, own, thorough=with_orphans, noted=teams)


def _warnings(runtime: Runtime, project: ProjectRoots) -> list[str]:
    warnings = list(runtime.warnings)
    for error in runtime.adapters.problems.values():
        warnings.append(f"An adapter was not loaded: {error}")
    for host in project.hosts:
        warnings += host.warnings
    if project.search_warning:
        warnings.append(project.search_warning)
    return list(dict.fromkeys(warnings))
