"""Chooses the ways to halt a session that are open now."""

import contextlib
import functools
from collections.abc import Sequence

from omx.clients import escape, marker
from omx.clients.claude_code import exit_routes, gate_route, keys_route, outcome, plugin_route, registry
from omx.clients.claude_code.loops import ListedLoop
from omx.clients.claude_code.run import Run
from omx.clients.protocol import Halted, Route, RouteFailed
from omx.system import documents

_GATE_SECONDS = 3  # a running session takes about 1.2 s to notice a new hook
_GATE_SECONDS_AS_LAST_ROUTE = 10


def routes(run: Run, listed: Sequence[ListedLoop]) -> list[Route]:
    open_routes = _without_hooks(run, listed)
    if not gate_route.why_hooks_are_off(run):
        seconds = _GATE_SECONDS if open_routes else _GATE_SECONDS_AS_LAST_ROUTE
        if run.has_plugin:
            open_routes.insert(0, Route("plugin", lambda: plugin_route.halt(run, listed)))
        elif gate_route.is_installed(run):
            open_routes.insert(0, Route("hook", lambda: gate_route.halt(run, listed, seconds)))
    return [route._replace(attempt=functools.partial(_attempt, run, route)) for route in open_routes]


def _attempt(run: Run, route: Route) -> Halted:
    with run.files.one_at_a_time(run.runtime.clock):
        halted = route.attempt()
    with contextlib.suppress(OSError):
        marker.prune(run.files.marker.path.parent, run.runtime.clock.now(), _living_sessions(run))
    return halted


def _living_sessions(run: Run) -> set[str]:
    paths = registry.entry_paths(run.places.home)
    return {str(documents.peek(path).get("sessionId")) for path in paths}


def _without_hooks(run: Run, listed: Sequence[ListedLoop]) -> list[Route]:
    process, entry = run.process, run.entry
    if process is None:
        return []
    if entry.job_id:
        return [Route("claude stop", lambda: exit_routes.stop_job(run, process, listed))]
    if entry.is_headless:
        return [Route("SIGTERM", lambda: exit_routes.end_headless(run, process, listed))]
    if not entry.is_idle and escape.find_pane(process):
        return [Route("Escape", lambda: keys_route.halt(run, process, listed))]
    if entry.is_idle:
        has_pane = escape.find_pane(process) is not None
        return [Route("no turn to stop", lambda: _while_idle(run, listed), serves_when_busy=has_pane)]
    return []


def _while_idle(run: Run, listed: Sequence[ListedLoop]) -> Halted:
    outcome.end_teammates(run)
    if not outcome.stays_idle(run):
        raise RouteFailed("it has started a turn")
    return outcome.while_idle(run, listed)


def manual_step(run: Run) -> str:
    entry, program = run.entry, run.runtime.program
    if entry.job_id:
        return f"Run: claude stop {entry.job_id}"
    if run.process is None:
        return "Run the same command in a terminal outside this sandbox or container."
    if entry.is_headless:
        return "Press Ctrl+C where it runs."
    if run.process.is_suspended():
        return "It is suspended. Bring it back with `fg` in its terminal, and cancel again."
    step = "End its loops in the session." if entry.is_idle else "Press Escape in its terminal."
    if reason := gate_route.why_hooks_are_off(run):
        return f"{step} omx cannot reach it, because {reason}."
    if not gate_route.is_installed(run):
        return f"{step} Or run `{program} setup`, which reaches a running session, and cancel again."
    return step
