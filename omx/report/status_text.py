"""Words a status as lines of text."""

from collections.abc import Iterator

from omx.report.cancel_text import active_lines
from omx.report.lines import LONGEST_LIST, Line, capped, count_rest
from omx.report.results import RunnerStatus
from omx.report.status_results import ClientSessionStatus, HostStatus, ModeStatus, Status, TeamStatus
from omx.text import duration


def status_lines(status: Status) -> Iterator[Line]:
    for runner in status.runners[:LONGEST_LIST]:
        yield from _runner_lines(runner)
    yield from count_rest(len(status.runners))
    for agent in status.agents[:LONGEST_LIST]:
        yield from _agent_lines(agent)
    yield from count_rest(len(status.agents))
    for host in status.hosts:
        yield from _host_lines(host)
    yield from active_lines(status.elsewhere, "Active")
    if not _has_anything_active(status):
        if status.complete:
            yield "plain", "Nothing is active here."
        else:
            yield "plain", "omx found nothing active, but could not look everywhere."
    yield from capped("faint", "· ", status.notes)


def _has_anything_active(status: Status) -> bool:
    if status.elsewhere or status.runners:
        return True
    return any(agent.goes_on for agent in status.agents) or not all(host.is_idle for host in status.hosts)


def _runner_lines(runner: RunnerStatus) -> Iterator[Line]:
    yield "heading", f"{runner.title} (pid {runner.pid}), running for {duration(runner.age_seconds)}"
    if runner.kind != "agent":
        agents = ", ".join(map(str, runner.agents))
        yield "good", f"  ● runner, with agent {agents}" if agents else "  ● runner, with no agent just now"
    yield "plain", f"    runs: {runner.command_line}"
    yield "faint", f"    end:  {runner.command}"


def _agent_lines(agent: ClientSessionStatus) -> Iterator[Line]:
    name = f" {agent.name!r}" if agent.name else ""
    yield "heading", f"{agent.title}, session {agent.session}{name}: {agent.state}"
    yield from capped("good", "  ● ", [loop.description for loop in agent.loops])
    yield from capped("plain", "  ○ background shell: ", agent.background_shells)
    if agent.task:
        yield "plain", f"    task: {agent.task}"
    if agent.goes_on:
        yield "faint", f"    end:  {agent.command}"


def _host_lines(host: HostStatus) -> Iterator[Line]:
    for session in host.sessions[:LONGEST_LIST]:
        whose = f"session {session.session}" if session.session else "no session"
        state = f": {session.state}" if session.state else ""
        yield "heading", f"{host.title}, {whose}{state}"
        for mode in session.modes:
            yield from _mode_lines(mode)
    yield from count_rest(len(host.sessions))

    for team in host.teams[:LONGEST_LIST]:
        yield from _team_lines(host.title, team)
    yield from count_rest(len(host.teams))

    if host.orphans:
        yield "heading", f"{host.title}, orphaned workers"
        texts = [f"{orphan.name} of team {orphan.team}: pid {orphan.pid}" for orphan in host.orphans]
        yield from capped("warning", "  ● ", texts)
        yield "faint", f"    end:  {host.orphans_command}"

    if host.unreadable:
        yield "heading", f"{host.title}, unreadable"
    for file in host.unreadable[:LONGEST_LIST]:
        yield "bad", f"  ✗ {file.problem}"
        if file.command:
            yield "faint", f"    end:  {file.command}"
    yield from count_rest(len(host.unreadable), "  ")


def _team_lines(title: str, team: TeamStatus) -> Iterator[Line]:
    whose = f" of session {team.session}" if team.session else ""
    yield "heading", f"{title}, team {team.name}{whose}"
    for worker in team.workers:
        pane = f", pane {worker.pane}" if worker.pane else ""
        yield "good", f"  ● {worker.name}: pid {worker.pid}{pane}"
    if team.hidden:
        yield "warning", f"  ! its workers may be running: {team.hidden}"
    elif not team.workers:
        yield "plain", f"  no living workers{', stale' if team.stale else ''}"
    yield "faint", f"    end:  {team.command}"


def _mode_lines(mode: ModeStatus) -> Iterator[Line]:
    facts: list[str] = [mode.state]
    if mode.phase:
        facts.append(f"phase {mode.phase}")
    if mode.iteration is not None:
        facts.append(f"iteration {mode.iteration}")
    facts += [detail for detail in mode.details if detail not in facts]
    facts.append(f"{duration(mode.age_seconds)} ago")
    if mode.stale:
        facts.append("stale")
    if mode.links:
        facts.append(f"linked to {' and '.join(mode.links)}")

    if mode.state == "active":
        yield "good", f"  ● {mode.mode}: {', '.join(facts)}"
    else:
        yield "plain", f"  ○ {mode.mode}: {', '.join(facts)}"
    if mode.warning:
        yield "warning", f"    ! {mode.warning}"
    if mode.task:
        yield "plain", f"    task: {mode.task}"
    yield "faint", f"    file: {mode.file}"
    yield "faint", f"    end:  {mode.command}"
