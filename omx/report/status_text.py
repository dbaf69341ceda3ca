"""A status as lines of text."""

from collections.abc import Iterator

from omx.commands.status import HostStatus, ModeStatus, Status
from omx.report.text import Line
from omx.text import duration


def status_lines(status: Status) -> Iterator[Line]:
    busy = [host for host in status.hosts if not host.is_idle]
    for host in busy:
        yield from _host_lines(host)
    if not busy:
        yield "plain", "Nothing is active here."
    yield from (("faint", f"· {note}") for note in status.notes)


def _host_lines(host: HostStatus) -> Iterator[Line]:
    for session in host.sessions:
        yield "heading", f"{host.title}, {f'session {session.session}' if session.session else 'no session'}"
        for mode in session.modes:
            yield from _mode_lines(mode)
    for team in host.teams:
        yield (
            "heading",
            f"{host.title}, team {team.name}" + (f" of session {team.session}" if team.session else ""),
        )
        for worker in team.workers:
            yield (
                "good",
                f"  ● {worker.name}: pid {worker.pid}" + (f", pane {worker.pane}" if worker.pane else ""),
            )
        if not team.workers:
            yield "plain", f"  no living workers{', stale' if team.stale else ''}"
        yield "faint", f"    end:  {team.command}"
    if host.orphans:
        yield "heading", f"{host.title}, orphaned workers"
        yield from (
            ("warning", f"  ● {each.name} of team {each.team}: pid {each.pid}") for each in host.orphans
        )
        yield "faint", f"    end:  {host.orphans_command}"
    if host.unreadable:
        yield "heading", f"{host.title}, unreadable"
    for file in host.unreadable:
        yield "bad", f"  ✗ {file.problem}"
        if file.command:
            yield "faint", f"    end:  {file.command}"


def _mode_lines(mode: ModeStatus) -> Iterator[Line]:
    facts = [
        mode.state,
        mode.phase and f"phase {mode.phase}",
        mode.iteration is not None and f"iteration {mode.iteration}",
        f"{duration(mode.age_seconds)} ago",
        mode.stale and "stale",
        mode.links and f"linked to {' and '.join(mode.links)}",
    ]
    text = f"{mode.mode}: {', '.join(str(fact) for fact in facts if fact)}"
    yield ("good", f"  ● {text}") if mode.state == "active" else ("plain", f"  ○ {text}")
    if mode.warning:
        yield "warning", f"    ! {mode.warning}"
    if mode.task:
        yield "plain", f"    task: {mode.task}"
    yield "faint", f"    file: {mode.file}"
    yield "faint", f"    end:  {mode.command}"
